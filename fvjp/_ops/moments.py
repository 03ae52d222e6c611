"""The mean and spread of an array, right for a large mean and for huge and tiny entries."""

from collections.abc import Callable
from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from fvjp._core import Shape, private, shortcut
from fvjp._ops.reducing import count, exponent_of, power_of_two

MEAN_IN_SPREADS = 8
"""A mean up to this many standard deviations costs as many roundings, and needs no correction."""


class Moments(NamedTuple):
    """Each part keeps the reduced dims."""

    pivot: Array
    """Near the mean, and a constant to any derivative."""
    rest: Array
    """The mean less the pivot, which rounding would lose in their sum."""
    unit: Array
    """A power of two near the spread, and a constant too."""
    square: Array
    """The mean squared deviation, in units of `unit²`."""


def deviations(x: Array, pivot: Array, rest: Array) -> Array:
    return (x - pivot) - rest


def _scaled(x: Array, *, dims: Shape, centre: bool, floor: float) -> Moments:
    size, fixed = count(x, dims), lax.stop_gradient(x)
    high, low = fixed.max(dims, keepdims=True), fixed.min(dims, keepdims=True)
    if centre:
        share = 2.0 ** size.bit_length()
        pivot = (fixed / share).sum(dims, keepdims=True) * (share / size)
        pivot = jnp.clip(pivot, low, high)  # Constant data then deviates by exactly 0.
    else:
        pivot = jnp.zeros_like(high)
    reach = jnp.maximum(jnp.maximum(high - pivot, pivot - low), floor)
    exponent = exponent_of(reach)
    unit, inverse = power_of_two(exponent, x.dtype), power_of_two(-exponent, x.dtype)

    def scaled(use: str) -> Array:
        own_pivot, own_inverse = private(use, pivot, inverse)
        return (x - own_pivot) * own_inverse

    rest = scaled("rest").mean(dims, keepdims=True) if centre else jnp.zeros_like(high)
    square = jnp.square(scaled("square") - rest).mean(dims, keepdims=True)
    return Moments(pivot, rest * unit, unit, square)


def _unscaled(
    x: Array, *, dims: Shape, centre: bool, floor: float
) -> tuple[Array, Callable[[], Moments]]:
    info = jnp.finfo(x.dtype)
    (x,) = private("moments", x)
    mean = x.mean(dims, keepdims=True)
    square = jnp.square(x - private("spread", mean)[0] if centre else x).mean(dims, keepdims=True)
    zeros = jnp.zeros_like(square)
    pivot, floored = mean if centre else zeros, square + floor**2
    in_range = (floored > info.tiny / info.eps**2) & (floored < info.max * info.eps)
    holds = in_range & (jnp.square(pivot) <= MEAN_IN_SPREADS**2 * floored)
    return holds, lambda: Moments(pivot, zeros, zeros + 1, square)


_moments = shortcut(_scaled, _unscaled)


def moments(x: Array, dims: Shape, centre: bool = True, floor: float = 0.0) -> Moments:
    """The moments over `dims`: about the mean with `centre`, or else about zero.

    A spread far below `floor`, such as a norm layer's `sqrt(eps)`, need not be resolved.
    """
    if x.size:
        return _moments(x, dims=dims, centre=centre, floor=floor)
    zeros = x.sum(dims, keepdims=True)
    return Moments(zeros, zeros, zeros + 1, zeros)
