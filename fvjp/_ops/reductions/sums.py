"""Sums, means and their logical kin."""

from collections.abc import Callable

import jax.numpy as jnp
from jax import Array, lax

from fvjp._core import (
    DType,
    Shape,
    canonical_dim,
    is_floating,
    kernel,
    op,
    reduced_dims,
    require_floating,
    require_inexact,
    rule,
    summed,
    wide,
    widened,
)
from fvjp._ops.reductions.reducing import (
    Dims,
    accumulable,
    cast,
    count,
    kept,
    power_of_two_above,
    with_dims_kept,
)


@rule(widen=False)
def _sum(x: Array, *, dims: Shape) -> Array:
    return summed(x, dims=dims).astype(x.dtype)


@_sum.backward
def _(g: Array, y: Array, x: Array, *, dims: Shape) -> Array:
    return jnp.broadcast_to(with_dims_kept(g, x, dims), x.shape)


@op(overflow="estimated", complex=True)
def sum(
    input: Array, dim: Dims = None, keepdim: bool = False, *, dtype: DType | None = None
) -> Array:
    """The sum over `dim`, or over everything.

    Backward: `g`, broadcast. Half precision accumulates in float32.
    """
    dims = reduced_dims(dim, input.ndim)
    return kept(_sum(accumulable(input, dtype), dims=dims), input, dims, keepdim)


@kernel(widen=True)
def average(x: Array, *, dims: Shape) -> Array:
    size = count(x, dims)
    direct = x.sum(dims) / size
    # The sum overflows before the mean does. A power of two rounds nothing.
    unit = power_of_two_above(size)
    return jnp.where(
        jnp.isfinite(direct), direct, (x / unit).sum(dims) * (unit / jnp.asarray(size, x.dtype))
    )


@rule(widen=False)
def _mean(x: Array, *, dims: Shape) -> Array:
    return average(x, dims=dims) if x.size else x.sum(dims) * jnp.nan


@_mean.backward
def _(g: Array, y: Array, x: Array, *, dims: Shape) -> Array:
    return jnp.broadcast_to(with_dims_kept(wide(g), x, dims) / count(x, dims), x.shape)


@op(complex=True)
def mean(
    input: Array, dim: Dims = None, keepdim: bool = False, *, dtype: DType | None = None
) -> Array:
    """The mean over `dim`, or over everything. Integers are refused.

    Backward: `g/n`, broadcast.
    """
    x = cast(input, dtype)
    require_inexact(input=x)
    dims = reduced_dims(dim, x.ndim)
    return kept(_mean(x, dims=dims), x, dims, keepdim)


@rule(widen=False)
def _zero_nans(x: Array) -> Array:
    return jnp.where(jnp.isnan(x), 0, x)


@_zero_nans.backward
def _(g: Array, y: Array, x: Array) -> Array:
    return jnp.where(jnp.isnan(x), 0, g)


@op(overflow="estimated")
def nansum(
    input: Array, dim: Dims = None, keepdim: bool = False, *, dtype: DType | None = None
) -> Array:
    """The sum, with NaN taken as 0.

    Backward: `g`, broadcast, and 0 at the NaN entries.
    """
    return sum(_zero_nans(input) if is_floating(input.dtype) else input, dim, keepdim, dtype=dtype)


@op
def nanmean(
    input: Array, dim: Dims = None, keepdim: bool = False, *, dtype: DType | None = None
) -> Array:
    """The mean of the entries that are not NaN.

    Backward: `g/n` for the `n` such entries, and 0 at the NaN entries.
    """
    x = cast(input, dtype)
    require_floating(input=x)
    dims = reduced_dims(dim, x.ndim)
    if not x.size:
        return mean(x, dim, keepdim)
    share = sum(~jnp.isnan(x), dims, keepdim).astype(widened(x.dtype)) / count(x, dims)
    return (mean(_zero_nans(wide(x)), dims, keepdim) / share).astype(x.dtype)


@rule
def _cumsum(x: Array, *, dim: int) -> Array:
    return lax.cumsum(x, dim)


@_cumsum.backward
def _(g: Array, y: Array, x: Array, *, dim: int) -> Array:
    return lax.cumsum(g, dim, reverse=True)


@op(overflow="estimated", complex=True)
def cumsum(input: Array, dim: int, *, dtype: DType | None = None) -> Array:
    """The running sum along `dim`.

    Backward: the running sum of `g` from the other end.
    """
    x, dim = accumulable(input, dtype), canonical_dim(dim, input.ndim)
    return _cumsum(x, dim=dim) if x.ndim else x


def _logical(reduce: Callable[..., Array], x: Array, dim: Dims, keepdim: bool) -> Array:
    # Unlike a sum, these reduce nothing for `dim=()`.
    y = reduce(x != 0, () if dim == () else reduced_dims(dim, x.ndim), keepdims=keepdim)
    return y.astype(x.dtype) if x.dtype == jnp.uint8 else y


@op(complex=True)
def all(input: Array, dim: Dims = None, keepdim: bool = False) -> Array:
    """Whether every entry over `dim` is other than zero.

    No gradient.
    """
    return _logical(jnp.all, input, dim, keepdim)


@op(complex=True)
def any(input: Array, dim: Dims = None, keepdim: bool = False) -> Array:
    """Whether some entry over `dim` is other than zero.

    No gradient.
    """
    return _logical(jnp.any, input, dim, keepdim)
