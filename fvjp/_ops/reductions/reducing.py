"""What the reductions share: their dims, the extremes, exponents and a recurrence."""

import math
from collections.abc import Sequence

import jax.numpy as jnp
from jax import Array, lax

from fvjp._core import (
    DType,
    Shape,
    as_dtype,
    converted,
    default_int,
    extremum,
    is_inexact,
    kernel,
)
from fvjp._core.limits import MOST_ELEMENTS
from fvjp._jax import is_symbolic

Dims = int | Sequence[int] | None


def with_dims_kept(y: Array, x: Array, dims: Shape) -> Array:
    """A reduction's result or cotangent, with the reduced dims of `x` back as size 1."""
    return y.reshape([1 if dim in dims else size for dim, size in enumerate(x.shape)])


def kept(y: Array, x: Array, dims: Shape, keepdim: bool) -> Array:
    """A reduction's result, with the reduced dims of `x` as size 1 or without them."""
    return with_dims_kept(y, x, dims) if keepdim else y.reshape(_without(x.shape, dims))


def _without(shape: Shape, dims: Shape) -> Shape:
    return tuple(size for dim, size in enumerate(shape) if dim not in dims)


def count(x: Array, dims: Shape) -> int:
    return math.prod(x.shape[dim] for dim in dims)


def cast(x: Array, dtype: DType | None) -> Array:
    return x if dtype is None else converted(x, as_dtype(dtype))


def accumulable(x: Array, dtype: DType | None) -> Array:
    """`x` in the dtype of its sum or product."""
    return cast(x, default_int() if dtype is None and not is_inexact(x.dtype) else dtype)


def is_winner(x: Array, extreme: Array) -> Array:
    return (x == extreme) | jnp.isnan(x)


@kernel
def extreme(x: Array, *, dims: Shape, largest: bool) -> tuple[Array, Array]:
    """The maximum or minimum and how many entries win it, with the dims kept."""
    y = extremum(x, dims, largest=largest)
    return y, is_winner(x, y).sum(dims, keepdims=True).astype(x.dtype)


def power_of_two(exponent: Array, dtype: DType) -> Array:
    """Exactly `2**exponent`, with the exponent clipped so that the reciprocal is normal too."""
    info = jnp.finfo(dtype)
    biased = jnp.clip(exponent, info.minexp, -info.minexp) + (1 - info.minexp)
    return lax.bitcast_convert_type(biased.astype(f"int{info.bits}") << info.nmant, info.dtype)


def power_of_two_above(size: int) -> float:
    """To divide terms by, exactly, so that the sum of `size` of them cannot overflow."""
    return 2.0 ** (MOST_ELEMENTS if is_symbolic(size) else size).bit_length()


def exponent_of(x: Array) -> Array:
    """`floor(log2|x|)`, and 0 where `x` is zero or not finite."""
    info = jnp.finfo(x.dtype)
    bits = lax.bitcast_convert_type(jnp.abs(x), jnp.dtype(f"int{info.bits}"))
    exponent = (bits >> info.nmant).astype(jnp.int32) - (1 - info.minexp)
    return jnp.where(is_normal(x), exponent, 0)


def is_normal(x: Array) -> Array:
    info = jnp.finfo(x.dtype)
    return (jnp.abs(x) >= info.tiny) & (jnp.abs(x) <= info.max)


def recurrence(a: Array, b: Array, dim: int, reverse: bool = False) -> Array:
    """`s[i] = a[i]·s[i − 1] + b[i]`, or with `s[i + 1]` in reverse. It is linear in `b`."""

    def chain(first: tuple[Array, Array], then: tuple[Array, Array]) -> tuple[Array, Array]:
        return first[0] * then[0], first[1] * then[0] + then[1]

    return lax.associative_scan(chain, (a, b), reverse, dim)[1]


def shifted(x: Array, dim: int, by: int, fill: float) -> Array:
    """`x` moved `by` places towards the end of `dim`, with `fill` coming in."""
    widths = [(by, -by, 0) if d == dim else (0, 0, 0) for d in range(x.ndim)]
    return lax.pad(x, jnp.asarray(fill, x.dtype), widths)
