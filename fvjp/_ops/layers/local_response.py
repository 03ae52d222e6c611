"""Local response normalization, which divides by the size of the neighbouring channels."""

import math
from collections.abc import Iterator
from functools import reduce

import jax.numpy as jnp
from jax import Array

from fvjp._core import larger, op, require_floating, rounded, rule
from fvjp._ops.reductions.reducing import exponent_of, power_of_two, shifted


def _neighbours(x: Array, size: int, sign: int = 1, fill: float = 0) -> Iterator[Array]:
    """What each channel reads at each tap of its window, or with a `sign` of -1 is read by."""
    farthest = x.shape[1] - 1
    for offset in range(-min((size - 1) // 2, farthest), min(size // 2, farthest) + 1):
        yield shifted(x, 1, sign * offset, fill)


def _spread(x: Array, size: int, alpha: float, k: float) -> Array:
    """`√(k + alpha·mean(x²))` of each window, scaled so that no square overflows or vanishes."""
    reach = reduce(larger, map(jnp.abs, _neighbours(x, size)))
    exponent = exponent_of(larger(reach, math.sqrt(abs(k))))
    scale = power_of_two(-exponent, x.dtype)
    squares = sum(jnp.square(rounded(near * scale)) for near in _neighbours(x, size))
    root = rounded(math.sqrt(abs(k)) * scale)
    return jnp.sqrt(math.copysign(1, k) * root * root + alpha / size * squares) / scale


@rule
def _normalized(x: Array, *, size: int, alpha: float, beta: float, k: float) -> Array:
    # By halves, since the divisor leaves the range before the quotient does.
    half = _spread(x, size, alpha, k) ** -beta
    return x * half * half


@_normalized.backward
def _(g: Array, y: Array, x: Array, *, size: int, alpha: float, beta: float, k: float) -> Array:
    spread = _spread(x, size, alpha, k)
    half = spread**-beta
    readers = zip(_neighbours(g * (y / spread), size, -1), _neighbours(spread, size, -1, fill=1))
    return g * half * half - 2 * alpha * beta / size * sum(pull * (x / s) for pull, s in readers)


@op
def local_response_norm(
    input: Array, size: int, alpha: float = 1e-4, beta: float = 0.75, k: float = 1.0
) -> Array:
    """`x/d^beta`, where `d = k + alpha·mean(x²)` over `size` neighbouring channels (dim 1).

    Backward: `g/d^beta − 2·alpha·beta·x·mean(g·y/d)`, over the windows that hold the channel.
    """
    require_floating(input=input)
    if input.ndim < 3:
        raise ValueError(f"input must have 3 dims or more, but has shape {input.shape}")
    if size < 1:
        raise ValueError(f"size must be positive, not {size}")
    return input if 0 in input.shape else _normalized(input, size=size, alpha=alpha, beta=beta, k=k)
