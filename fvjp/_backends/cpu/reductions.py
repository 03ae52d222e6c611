"""Reductions in fewer passes, where the data needs no guard against overflow."""

from collections.abc import Callable

import jax.numpy as jnp
from jax import Array

from fvjp._backends.cpu.fusion import shortcut, unshared
from fvjp._core import Shape, is_floating
from fvjp._core.kernel import shapes_channels_last
from fvjp._jax import channels_last
from fvjp._ops.reductions.distances import cdist_backward
from fvjp._ops.reductions.extrema import extreme_backward
from fvjp._ops.reductions.moments import Moments, scaled_moments
from fvjp._ops.reductions.reducing import count, extreme
from fvjp._ops.reductions.sums import average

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


def _as_images_lie(body: Callable[..., Array]) -> Callable[..., Array]:
    """For a reduction of whole images, which XLA would first turn back to PyTorch's layout."""

    def reduction(x: Array, *, dims: Shape) -> Array:
        if x.shape in shapes_channels_last() and dims == tuple(range(2, x.ndim)):
            return body(channels_last(x), dims=tuple(range(1, x.ndim - 1)))
        return body(x, dims=dims)

    return reduction


@shortcut(average, around=_as_images_lie)
def _average_directly(x: Array, *, dims: Shape) -> tuple[Array, Callable[[], Array]]:
    direct = x.sum(dims) / count(x, dims)
    return jnp.isfinite(direct), lambda: direct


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
