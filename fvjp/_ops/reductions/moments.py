"""The mean and spread of an array, right for a large mean and for huge and tiny entries."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from fvjp._core import Shape, is_complex, kernel, larger, rounded
from fvjp._ops.reductions.reducing import count, exponent_of, power_of_two, power_of_two_above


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


@kernel
def scaled_moments(x: Array, *, dims: Shape, centre: bool, floor: float) -> Moments:
    size, fixed = count(x, dims), lax.stop_gradient(x)
    high, low = fixed.max(dims, keepdims=True), fixed.min(dims, keepdims=True)
    if centre:
        share = power_of_two_above(size)
        pivot = (fixed / share).sum(dims, keepdims=True) * (share / jnp.asarray(size, x.dtype))
        pivot = jnp.clip(pivot, low, high)  # Constant data then deviates by exactly 0.
    else:
        pivot = jnp.zeros_like(high)
    reach = jnp.maximum(jnp.maximum(high - pivot, pivot - low), floor)
    exponent = exponent_of(reach)
    unit, inverse = power_of_two(exponent, x.dtype), power_of_two(-exponent, x.dtype)
    scaled = rounded((x - pivot) * inverse)
    rest = scaled.mean(dims, keepdims=True) if centre else jnp.zeros_like(high)
    square = jnp.square(scaled - rest).mean(dims, keepdims=True)
    return Moments(pivot, rest * unit, unit, square)


def moments(x: Array, dims: Shape, centre: bool = True, floor: float = 0.0) -> Moments:
    """The moments over `dims`: about the mean with `centre`, or else about zero.

    A spread far below `floor`, such as a norm layer's `sqrt(eps)`, need not be resolved.
    """
    if is_complex(x.dtype):
        return _of_complex(x, dims, centre, floor)
    if x.size:
        return scaled_moments(x, dims=dims, centre=centre, floor=floor)
    zeros = x.sum(dims, keepdims=True)
    return Moments(zeros, zeros, zeros + 1, zeros)


def _of_complex(z: Array, dims: Shape, centre: bool, floor: float) -> Moments:
    a, b = (moments(part, dims, centre, floor) for part in (z.real, z.imag))
    pivot, rest = lax.complex(a.pivot, b.pivot), lax.complex(a.rest, b.rest)
    # A constant part's unit says nothing of the spread.
    unit = jnp.where(
        a.square == 0, b.unit, jnp.where(b.square == 0, a.unit, larger(a.unit, b.unit))
    )
    centred = deviations(z, pivot, rest)
    squares = jnp.square(rounded(centred.real / unit)) + jnp.square(rounded(centred.imag / unit))
    return Moments(pivot, rest, unit, squares.mean(dims, keepdims=True) if z.size else a.square)
