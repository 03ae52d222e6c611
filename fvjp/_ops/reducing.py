"""What the reductions share: their dims and rows, a sound maximum, exponents and a recurrence."""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from fvjp._core import DType, Shape, Tuned, as_dtype, converted, default_int, is_floating

Dims = int | Sequence[int] | None

SPLIT_SIZE = 1 << 17
"""XLA runs a kernel over fewer elements on one core anyway."""


def spread(y: Array, x: Array, dims: Shape) -> Array:
    """A reduction's result or cotangent, with the reduced dims of `x` back as size 1."""
    return y.reshape([1 if dim in dims else size for dim, size in enumerate(x.shape)])


def kept(y: Array, x: Array, dims: Shape, keepdim: bool) -> Array:
    """A reduction's result, with the reduced dims of `x` as size 1 or without them."""
    return spread(y, x, dims) if keepdim else y.reshape(_without(x.shape, dims))


def _without(shape: Shape, dims: Shape) -> Shape:
    return tuple(size for dim, size in enumerate(shape) if dim not in dims)


def count(x: Array, dims: Shape) -> int:
    return math.prod(x.shape[dim] for dim in dims)


def cast(x: Array, dtype: DType | None) -> Array:
    return x if dtype is None else converted(x, as_dtype(dtype))


def accumulable(x: Array, dtype: DType | None) -> Array:
    """`x` in the dtype of its sum or product."""
    return x.astype(default_int()) if dtype is None and not is_floating(x.dtype) else cast(x, dtype)


def by_rows(function: Callable[..., Any]) -> Tuned:
    """`function(*arrays, dims=, ...)`, which the CPU runs on matrices if `dims` is the last dim.

    XLA splits only the first dim over its cores, so a batch of 3 would leave one of two half idle.
    """

    def suits(*args: Any, dims: Shape, **_: Any) -> bool:
        leads = {x.shape[:-1] for x in jax.tree.leaves(args)} - {(1,) * (args[0].ndim - 1)}
        return args[0].ndim > 2 and dims == (args[0].ndim - 1,) and len(leads) == 1

    def on_matrices(*args: Any, dims: Shape, **static: Any) -> Any:
        shapes = jax.eval_shape(partial(function, dims=dims, **static), *args)
        matrices = jax.tree.map(lambda x: x.reshape(-1, x.shape[-1]), args)
        results = function(*matrices, dims=(1,), **static)
        return jax.tree.map(lambda y, like: y.reshape(like.shape), results, shapes)

    return Tuned(function, on_matrices, suits, min_size=SPLIT_SIZE)


def is_winner(x: Array, extreme: Array) -> Array:
    return (x == extreme) | jnp.isnan(x)


def _extreme(x: Array, *, dims: Shape, largest: bool) -> tuple[Array, Array]:
    y = x.max(dims, keepdims=True) if largest else x.min(dims, keepdims=True)
    return y, is_winner(x, y).sum(dims, keepdims=True).astype(x.dtype)


def _extreme_or_nan(x: Array, *, dims: Shape, largest: bool) -> tuple[Array, Array]:
    y = x.max(dims, keepdims=True) if largest else x.min(dims, keepdims=True)
    # A NaN weighs more than any number of ties, so one pass counts both.
    nan_weight = 2.0**80
    ties = jnp.where(jnp.isnan(x), nan_weight, (x == y).astype(x.dtype)).sum(dims, keepdims=True)
    has_nan = ties >= nan_weight
    return jnp.where(has_nan, jnp.nan, y), jnp.where(has_nan, jnp.round(ties / nan_weight), ties)


extreme = Tuned(_extreme, _extreme_or_nan, lambda x, **_: is_floating(x.dtype), shards=True)
"""The maximum or minimum and how many entries win it, with the dims kept.

On the CPU, XLA's own maximum of a large array skips NaN.
"""


def power_of_two(exponent: Array, dtype: DType) -> Array:
    """Exactly `2**exponent`, with the exponent clipped so that the reciprocal is normal too."""
    info = jnp.finfo(dtype)
    biased = jnp.clip(exponent, info.minexp, -info.minexp) + (1 - info.minexp)
    return lax.bitcast_convert_type(biased.astype(f"int{info.bits}") << info.nmant, dtype)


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
