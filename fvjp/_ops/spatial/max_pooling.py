"""Max pools. A window's winner is its first maximum or, as in PyTorch, its last NaN."""

import math
from collections.abc import Sequence
from functools import reduce
from typing import Any, Literal

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from fvjp._core import (
    MOST_STEPS,
    Variants,
    default_int,
    is_floating,
    kernel,
    larger,
    op,
    require_at_most,
    rule,
)
from fvjp._ops.spatial.windows import (
    Sizes,
    Slide,
    Table,
    Window,
    as_batch,
    batched_like,
    kernels,
    pool_window,
    read_taps,
    sizes,
)

_MOST_UNROLLED = 32
"""Taps of a window. Each is a term of the program, so more compile too slowly."""


WITH_INDICES: Variants = [
    ({"return_indices": Literal[False]}, Array),
    ({"return_indices": Literal[True]}, tuple[Array, Array]),
    ({}, Any),
]


def _lowest(x: Array) -> Any:
    return -np.inf if is_floating(x.dtype) else np.iinfo(x.dtype).min


def _inside(slide: Slide) -> Table:
    entries = slide.entries()
    return (entries >= 0) & (entries < slide.size)


def _put(g: Array, index: Array, size: int) -> Array:
    """Add each row of `g` into a row of `size` zeros."""

    def put_row(g: Array, index: Array) -> Array:
        return jnp.zeros_like(g, shape=(size,)).at[index].add(g, mode="drop")

    return jax.vmap(jax.vmap(put_row))(g, index)


def winners(place: Array, window: Window) -> Array:
    """From each winner's place in its window to its flat index in its channel."""
    index, place = jnp.zeros_like(place, jnp.int32), place.astype(jnp.int32)
    for dim, slide in enumerate(window, 2):
        taps_after = np.int32(math.prod(kernels(window[dim - 1 :])))
        tap = lax.rem(lax.div(place, taps_after), np.int32(slide.kernel))
        start = lax.broadcasted_iota(jnp.int32, place.shape, dim) * slide.stride - slide.before
        index = index * slide.size + start + tap * slide.dilation
    return index


@kernel(widen=True)
def unpool(g: Array, place: Array, *, window: Window) -> Array:
    rows = (*g.shape[:2], math.prod(g.shape[2:]))
    x = _put(g.reshape(rows), winners(place, window).reshape(rows), math.prod(sizes(window)))
    return x.reshape(*g.shape[:2], *sizes(window))


@kernel
def max_pool_forward(x: Array, *, window: Window) -> tuple[Array, Array]:
    """For small windows: the maxima, and each winner's place in its window, in one byte."""
    reads = list(read_taps(x, window, _lowest(x)))
    y = reduce(larger, reads)
    are_inside = read_taps(jnp.ones(sizes(window), bool), window, False)
    # Earlier maxima rank higher, and above them later NaNs. Padding never wins.
    ranks = [
        ((read == y) & inside) * np.int32(len(reads) - tap)
        + jnp.isnan(read) * np.int32(len(reads) + tap)
        for tap, (read, inside) in enumerate(zip(reads, are_inside))
    ]
    return y, abs(reduce(jnp.maximum, ranks) - len(reads)).astype(jnp.int8)


@rule(widen=False, batch=(0,))
def _max_pool(x: Array, *, window: Window) -> tuple[Array, Array]:
    return max_pool_forward(x, window=window)


@_max_pool.backward
def _(g: tuple[Array, None], y: tuple[Array, Array], x: Array, *, window: Window) -> Array:
    return unpool(g[0], y[1], window=window)


@rule
def _take(x: Array, index: Array) -> Array:
    """Entries of each row of `x`. An index past the end stands for a window of padding alone."""
    return jnp.take_along_axis(x, index, -1, mode="fill", fill_value=_lowest(x))


@_take.backward
def _(g: Array, y: Array, x: Array, index: Array) -> tuple[Array, None]:
    return _put(g, index, x.shape[-1]), None


def max_with_indices(x: Array, tables: Sequence[Table]) -> tuple[Array, Array]:
    """For any windows: `tables` lists, for each dim, the entries of each, repeats allowed."""
    size = math.prod(x.shape[2:])
    counts, widths = zip(*(table.shape for table in tables))
    require_at_most(MOST_STEPS, "the size of a window", math.prod(widths))
    members, flat = lax.stop_gradient(x), jnp.arange(size).reshape(1, 1, *x.shape[2:])
    for dim, table in reversed(list(enumerate(tables, 2))):
        members = members.take(table, dim, fill_value=_lowest(x))
        flat = flat.take(table, dim, fill_value=size)
    members, flat = (
        a.transpose(0, 1, *range(2, a.ndim, 2), *range(3, a.ndim, 2)).reshape(
            *a.shape[:2], math.prod(counts), math.prod(widths)
        )
        for a in (members, flat)
    )
    y, index = max_among(x, members, flat)
    return y.reshape(*x.shape[:2], *counts), index.reshape(*x.shape[:2], *counts)


def max_among(x: Array, members: Array, flat: Array) -> tuple[Array, Array]:
    """Each window's winner and its index, from the values and flat indices of its members.

    Both are laid out as `[batch, channels, window, member]`.
    """
    size = math.prod(x.shape[2:])
    last_nan = jnp.where(jnp.isnan(members), flat, -1).max(-1)
    is_max = members == members.max(-1, keepdims=True)
    first_max = jnp.where(is_max, flat, size).min(-1)
    index = jnp.where(last_nan < 0, first_max, last_nan).astype(default_int())
    return _take(x.reshape(*x.shape[:2], size), index), index


def _pool(
    rank: int,
    input: Array,
    kernel_size: Sizes,
    stride: Sizes | None,
    padding: Sizes,
    dilation: Sizes,
    ceil_mode: bool,
    return_indices: bool,
) -> Any:
    x = as_batch(input, rank)
    if x.dtype == bool:
        raise TypeError("input must hold numbers, not bool")
    window = pool_window(x, kernel_size, stride, padding, dilation, ceil_mode)
    inside = [*map(_inside, window)]
    # A wide dilation can leave a window with padding alone, which has no winner.
    if math.prod(kernels(window)) <= _MOST_UNROLLED and all(taps.any(1).all() for taps in inside):
        y, place = _max_pool(x, window=window)
        index = winners(place, window).astype(default_int())
    else:
        tables = [np.where(taps, s.entries(), s.size) for taps, s in zip(inside, window)]
        y, index = max_with_indices(x, tables)
    y, index = batched_like(y, input, rank), batched_like(index, input, rank)
    return (y, index) if return_indices else y


@op(overflow="estimated", variants=WITH_INDICES)
def max_pool1d(
    input: Array,
    kernel_size: Sizes,
    stride: Sizes | None = None,
    padding: Sizes = 0,
    dilation: Sizes = 1,
    ceil_mode: bool = False,
    return_indices: bool = False,
) -> Any:
    """The maximum of each window of `[batch, channels, length]`.

    The batch may be left out. With `return_indices`, also each winner's flat index in its channel.

    Backward: `g` to the window's first maximum. A NaN wins.
    """
    return _pool(1, input, kernel_size, stride, padding, dilation, ceil_mode, return_indices)


@op(overflow="estimated", variants=WITH_INDICES)
def max_pool2d(
    input: Array,
    kernel_size: Sizes,
    stride: Sizes | None = None,
    padding: Sizes = 0,
    dilation: Sizes = 1,
    ceil_mode: bool = False,
    return_indices: bool = False,
) -> Any:
    """The maximum of each window of `[batch, channels, height, width]`.

    The batch may be left out. With `return_indices`, also each winner's flat index in its channel.

    Backward: `g` to the window's first maximum. A NaN wins.
    """
    return _pool(2, input, kernel_size, stride, padding, dilation, ceil_mode, return_indices)


@op(overflow="estimated", variants=WITH_INDICES)
def max_pool3d(
    input: Array,
    kernel_size: Sizes,
    stride: Sizes | None = None,
    padding: Sizes = 0,
    dilation: Sizes = 1,
    ceil_mode: bool = False,
    return_indices: bool = False,
) -> Any:
    """The maximum of each window of `[batch, channels, depth, height, width]`.

    The batch may be left out. With `return_indices`, also each winner's flat index in its channel.

    Backward: `g` to the window's first maximum. A NaN wins.
    """
    return _pool(3, input, kernel_size, stride, padding, dilation, ceil_mode, return_indices)
