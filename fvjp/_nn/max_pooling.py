"""Max pools. A window's winner is its first maximum or, as in PyTorch, its last NaN."""

import math
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from fvjp._core import Tuned, default_int, is_floating, op, require_floating, rule, widened
from fvjp._nn.windows import (
    Sizes,
    Slide,
    Table,
    Window,
    adaptive_bounds,
    adaptive_counts,
    as_batch,
    batched_like,
    kernels,
    pool_window,
    read_taps,
)

_MOST_UNROLLED = 32
"""Taps, or phases of the strides. Each is a term of the program, so more compile too slowly."""


def _lowest(x: Array) -> Any:
    return -np.inf if is_floating(x.dtype) else np.iinfo(x.dtype).min


def _inside(slide: Slide) -> Table:
    entries = slide.entries()
    return (entries >= 0) & (entries < slide.size)


def _put_by_rows(g: Array, index: Array, *, size: int) -> Array:
    """Add each row of `g` into a row of `size` zeros."""

    def put_row(g: Array, index: Array) -> Array:
        row = jnp.zeros_like(g, shape=(size,))
        return row.at[index].add(g, mode="drop", wrap_negative_indices=False)

    return jax.vmap(jax.vmap(put_row))(g, index)


def _put_at_once(g: Array, index: Array, *, size: int) -> Array:
    """Rows cost two more indices for each entry, which XLA's CPU backend writes out."""
    rows = jnp.arange(math.prod(g.shape[:2]), dtype=index.dtype).reshape(*g.shape[:2], 1)
    index = jnp.where((index >= 0) & (index < size), rows * size + index, -1)
    flat = jnp.zeros_like(g, shape=(rows.size * size,))
    flat = flat.at[index].add(g, mode="drop", wrap_negative_indices=False)
    return flat.reshape(*g.shape[:2], size)


_put = Tuned(
    _put_by_rows, _put_at_once, when=lambda g, index, size: math.prod(g.shape[:2]) * size < 2**31
)


@rule(has_aux=True, widen=False)
def _max_pool(x: Array, *, window: Window) -> tuple[Array, Array]:
    """For small windows. The by-product is each winner's place in its window, in one byte."""
    candidates = read_taps(x, window, _lowest(x))
    # A window of nothing but -inf is won by its first entry, not by the padding before that.
    firsts = np.ix_(*(_inside(slide).argmax(1) for slide in window))
    place = jnp.asarray(np.ravel_multi_index(firsts, [s.kernel for s in window]), jnp.int8)
    best = next(candidates)
    place = jnp.broadcast_to(place, best.shape)
    for tap, candidate in enumerate(candidates, 1):
        wins = (candidate > best) | jnp.isnan(candidate)
        best, place = jnp.where(wins, candidate, best), jnp.where(wins, tap, place)
    return best, place


@_max_pool.backward
def _(g: Array, y: tuple[Array, Array], x: Array, *, window: Window) -> Array:
    index, place = 0, y[1].astype(jnp.int32)
    for dim, slide in enumerate(window, 2):
        tap = place // math.prod(kernels(window[dim - 1 :])) % slide.kernel
        start = jax.lax.broadcasted_iota(jnp.int32, g.shape, dim) * slide.stride - slide.before
        index = index * slide.size + start + tap * slide.dilation
    rows = (*g.shape[:2], math.prod(g.shape[2:]))
    wide = g.astype(widened(g.dtype))
    return _put(wide.reshape(rows), index.reshape(rows), size=math.prod(x.shape[2:])).reshape(
        x.shape
    )


@rule
def _take(x: Array, index: Array) -> Array:
    """Entries of each row of `x`. An index past the end stands for a window of padding alone."""
    return jnp.take_along_axis(x, index, -1, mode="fill", fill_value=_lowest(x))


@_take.backward
def _(g: Array, y: Array, x: Array, index: Array) -> tuple[Array, None]:
    return _put(g, index, size=x.shape[-1]), None


def _max_with_indices(x: Array, tables: Sequence[Table]) -> tuple[Array, Array]:
    """For any windows: `tables` lists, for each dim, the entries of each, repeats allowed."""
    sizes = x.shape[2:]
    counts, kernels = zip(*(table.shape for table in tables))
    members, flat = jax.lax.stop_gradient(x), jnp.arange(math.prod(sizes)).reshape(1, 1, *sizes)
    for dim, table in reversed(list(enumerate(tables, 2))):
        members = members.take(table, dim, fill_value=_lowest(x))
        flat = flat.take(table, dim, fill_value=math.prod(sizes))
    members, flat = (
        a.transpose(0, 1, *range(2, a.ndim, 2), *range(3, a.ndim, 2)).reshape(
            *a.shape[:2], math.prod(counts), math.prod(kernels)
        )
        for a in (members, flat)
    )
    last_nan = jnp.where(jnp.isnan(members), flat, -1).max(-1)
    is_max = members == members.max(-1, keepdims=True)
    first_max = jnp.where(is_max, flat, math.prod(sizes)).min(-1)
    index = jnp.where(last_nan < 0, first_max, last_nan).astype(default_int())
    y = _take(x.reshape(*x.shape[:2], math.prod(sizes)), index)
    return y.reshape(*x.shape[:2], *counts), index.reshape(*x.shape[:2], *counts)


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
    terms = math.prod(max(slide.kernel, slide.stride) for slide in window)
    if terms <= _MOST_UNROLLED and not return_indices:
        return batched_like(_max_pool(x, window=window), input, rank)
    tables = [np.where(_inside(slide), slide.entries(), slide.size) for slide in window]
    y, index = (batched_like(a, input, rank) for a in _max_with_indices(x, tables))
    return (y, index) if return_indices else y


@op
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


@op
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


@op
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


@op
def adaptive_max_pool2d(
    input: Array, output_size: int | Sequence[int | None], return_indices: bool = False
) -> Any:
    """The maximum of each of the windows that `adaptive_avg_pool2d` averages.

    With `return_indices`, also each winner's flat index in its channel.

    Backward: `g` to the window's first maximum. A NaN wins.
    """
    x = as_batch(input, 2)
    require_floating(input=x)
    tables = []
    for size, count in zip(x.shape[2:], adaptive_counts(x, output_size)):
        starts, ends = adaptive_bounds(size, count)
        widest = (ends - starts).max(initial=1)
        tables.append(np.minimum(starts[:, None] + np.arange(widest), ends[:, None] - 1))
    y, index = (batched_like(a, input, 2) for a in _max_with_indices(x, tables))
    return (y, index) if return_indices else y
