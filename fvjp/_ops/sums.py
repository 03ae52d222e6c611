"""Sums and means."""

import math
from collections.abc import Sequence

import jax.numpy as jnp
from jax import Array

from fvjp._core import (
    DType,
    Shape,
    as_dtype,
    default_int,
    is_floating,
    op,
    reduced_dims,
    require_floating,
    rule,
)

Dims = int | Sequence[int] | None


def spread(g: Array, x: Array, dims: Shape) -> Array:
    """A reduction's result or cotangent, with the reduced dims of `x` back as size 1."""
    return g.reshape([1 if dim in dims else size for dim, size in enumerate(x.shape)])


def kept(y: Array, x: Array, dims: Shape, keepdim: bool) -> Array:
    return spread(y, x, dims) if keepdim else y


def count(x: Array, dims: Shape) -> int:
    return math.prod(x.shape[dim] for dim in dims)


def accumulable(x: Array, dtype: DType | None) -> Array:
    """`x` in the dtype that PyTorch sums it in."""
    if dtype is None:
        return x if is_floating(x.dtype) else x.astype(default_int())
    return x.astype(as_dtype(dtype))


@rule
def _sum(x: Array, *, dims: Shape) -> Array:
    return x.sum(dims, dtype=x.dtype)


@_sum.backward
def _(g: Array, y: Array, x: Array, *, dims: Shape) -> Array:
    return jnp.broadcast_to(spread(g, x, dims), x.shape)


@op
def sum(
    input: Array, dim: Dims = None, keepdim: bool = False, *, dtype: DType | None = None
) -> Array:
    """The sum over `dim`, or over everything.

    Backward: `g`, broadcast. Half precision accumulates in float32.
    """
    dims = reduced_dims(dim, input.ndim)
    return kept(_sum(accumulable(input, dtype), dims=dims), input, dims, keepdim)


@rule
def _mean(x: Array, *, dims: Shape) -> Array:
    return x.sum(dims) / count(x, dims)


@_mean.backward
def _(g: Array, y: Array, x: Array, *, dims: Shape) -> Array:
    return jnp.broadcast_to(spread(g, x, dims) / count(x, dims), x.shape)


@op
def mean(
    input: Array, dim: Dims = None, keepdim: bool = False, *, dtype: DType | None = None
) -> Array:
    """The mean over `dim`, or over everything. Integers are refused.

    Backward: `g/n`, broadcast.
    """
    x = input if dtype is None else input.astype(as_dtype(dtype))
    require_floating(input=x)
    dims = reduced_dims(dim, x.ndim)
    return kept(_mean(x, dims=dims), x, dims, keepdim)
