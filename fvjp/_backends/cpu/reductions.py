"""Reductions in fewer passes, where the data needs no guard against overflow."""

import math
from collections.abc import Callable

import jax.numpy as jnp
from jax import Array

from fvjp._backends.cpu.fusion import shortcut, unshared
from fvjp._backends.cpu.native import are_native, loops_in
from fvjp._core import Shape, is_floating, summed
from fvjp._core.kernel import shapes_channels_last
from fvjp._jax import channels_first, channels_last
from fvjp._ops.reductions.distances import cdist_backward
from fvjp._ops.reductions.extrema import extreme_backward
from fvjp._ops.reductions.moments import Moments, scaled_moments
from fvjp._ops.reductions.reducing import count, extreme
from fvjp._ops.reductions.sums import average

_LEAST_SUMMED = 1 << 16
_FEWEST_COLUMNS = 8
"""Entries after the summed dims. With fewer, a loop's vectors would be mostly empty."""

_MEAN_IN_SPREADS = 8
"""A mean up to this many standard deviations costs as many roundings, and needs no correction."""


@extreme.implement("cpu", when=lambda x, **_: is_floating(x.dtype), shards=True)
def _(x: Array, *, dims: Shape, largest: bool) -> tuple[Array, Array]:
    y = x.max(dims, keepdims=True) if largest else x.min(dims, keepdims=True)
    # A NaN weighs more than any number of ties, so one pass counts both.
    nan_weight = 2.0**80
    ties = jnp.where(jnp.isnan(x), nan_weight, (x == y).astype(x.dtype)).sum(dims, keepdims=True)
    has_nan = ties >= nan_weight
    return jnp.where(has_nan, jnp.nan, y), jnp.where(has_nan, jnp.round(ties / nan_weight), ties)


@extreme_backward.implement("cpu", shards=True)
def _(g: Array, x: Array, y: Array, winners: Array) -> Array:
    return extreme_backward.formula(g, x, *unshared("gradient", y, winners))


@summed.implement("cpu", when=lambda x, **_: are_native(x), min_size=_LEAST_SUMMED)
def _(x: Array, *, dims: Shape) -> Array:
    """As the array lies. XLA takes up to 30 times too long over a short dim that is not last."""
    if x.shape not in shapes_channels_last():
        return _summed_as_it_is(x, dims)
    order = 0, *range(2, x.ndim), 1
    moved = tuple(map(order.index, dims))
    return channels_first(
        jnp.expand_dims(_summed_as_it_is(channels_last(x), moved), moved)
    ).squeeze(dims)


def _summed_as_it_is(x: Array, dims: Shape) -> Array:
    long = [dim for dim in dims if x.shape[dim] > 1]
    start, stop = min(long, default=0), max(long, default=x.ndim) + 1
    rows, columns = math.prod(x.shape[start:stop]), math.prod(x.shape[stop:])
    if rows == count(x, dims) and columns >= _FEWEST_COLUMNS and (loops := loops_in("sums")):
        kept = [size for dim, size in enumerate(x.shape) if dim not in dims]
        return loops.column_sums(x.reshape(-1, rows, columns)).reshape(kept)
    return summed.formula(x, dims=dims)


@shortcut(average)
def _average_directly(x: Array, *, dims: Shape) -> tuple[Array, Callable[[], Array]]:
    direct = summed(x, dims=dims) / count(x, dims)
    return jnp.isfinite(direct), lambda: direct.astype(x.dtype)


@shortcut(scaled_moments)
def _moments_unscaled(
    x: Array, *, dims: Shape, centre: bool, floor: float
) -> tuple[Array, Callable[[], Moments]]:
    info = jnp.finfo(x.dtype)
    (x,) = unshared("moments", x)
    mean = x.mean(dims, keepdims=True)
    square = jnp.square(x - unshared("spread", mean)[0] if centre else x).mean(dims, keepdims=True)
    zeros = jnp.zeros_like(square)
    pivot, floored = mean if centre else zeros, square + floor**2
    in_range = (floored > info.tiny / info.eps**2) & (floored < info.max * info.eps)
    holds = in_range & (jnp.square(pivot) <= _MEAN_IN_SPREADS**2 * floored)
    return holds, lambda: Moments(pivot, zeros, zeros + 1, square)


@cdist_backward.implement("cpu", shards=True)
def _(g: Array, y: Array, x1: Array, x2: Array, *, p: float) -> tuple[Array, Array]:
    """Each gradient forms the differences anew, so that they are never stored."""
    first, second = (cdist_backward.formula(g, y, *unshared(use, x1, x2), p=p) for use in "12")
    return first[0], second[1]
