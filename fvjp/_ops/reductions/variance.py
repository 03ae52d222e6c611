"""Variance and standard deviation."""

import math

import jax.numpy as jnp
from jax import Array

from fvjp._core import (
    Shape,
    larger,
    op,
    real_dtype,
    reduced_dims,
    require_inexact,
    rule,
)
from fvjp._ops.reductions.moments import Moments, deviations, moments
from fvjp._ops.reductions.reducing import Dims, count, kept
from fvjp._ops.reductions.sums import mean


def _per_freedom(x: Array, dims: Shape, correction: float) -> Array:
    """`1/(n − correction)`, which is infinite where no degree of freedom is left."""
    return 1 / larger(jnp.asarray(count(x, dims), real_dtype(x.dtype)) - correction, 0)


@rule(has_aux=True)
def _var(x: Array, *, dims: Shape, correction: float) -> tuple[Array, Moments]:
    found = moments(x, dims)
    square = found.square * (count(x, dims) * _per_freedom(x, dims, correction))
    return square * found.unit * found.unit, found


@_var.backward
def _(g: Array, out: tuple[Array, Moments], x: Array, *, dims: Shape, correction: float) -> Array:
    _, found = out
    slope = 2 * _per_freedom(x, dims, correction)
    centred = deviations(x, found.pivot, found.rest).conj()
    return g * slope * jnp.where(slope < math.inf, centred, jnp.abs(centred))


@rule(has_aux=True)
def _std(x: Array, *, dims: Shape, correction: float) -> tuple[Array, Moments]:
    found = moments(x, dims)
    square = found.square * (count(x, dims) * _per_freedom(x, dims, correction))
    return jnp.sqrt(square) * found.unit, found


@_std.backward
def _(g: Array, out: tuple[Array, Moments], x: Array, *, dims: Shape, correction: float) -> Array:
    _, found = out
    per_freedom = _per_freedom(x, dims, correction)
    constant = (found.square == 0) & (per_freedom < math.inf)
    spread = jnp.sqrt(jnp.where(constant, 1, found.square) * (count(x, dims) * per_freedom))
    slope = jnp.where(constant, 0, per_freedom / spread)
    return g * slope * (deviations(x, found.pivot, found.rest).conj() / found.unit)


def _options(
    x: Array, dim: Dims | bool, unbiased: bool | None, correction: float | None
) -> tuple[Shape, float]:
    require_inexact(input=x)
    if isinstance(dim, bool):  # PyTorch's overload `var(input, unbiased)`.
        dim, unbiased = None, dim
    if unbiased is not None and correction is not None:
        raise TypeError("give either unbiased or correction, not both")
    if correction is None:
        correction = 1 if unbiased is None else int(unbiased)
    return reduced_dims(dim, x.ndim), correction


@op(complex=True)
def var(
    input: Array,
    dim: Dims | bool = None,
    unbiased: bool | None = None,
    keepdim: bool = False,
    *,
    correction: float | None = None,
) -> Array:
    """The variance over `dim`, with Bessel's correction by default. It is real for complex input.

    Backward: `2·g·conj(x − mean)/(n − correction)`. A large mean does not leak into it.
    """
    dims, correction = _options(input, dim, unbiased, correction)
    return kept(_var(input, dims=dims, correction=correction), input, dims, keepdim)


@op(complex=True)
def std(
    input: Array,
    dim: Dims | bool = None,
    unbiased: bool | None = None,
    keepdim: bool = False,
    *,
    correction: float | None = None,
) -> Array:
    """The square root of `var`, also where the variance itself would overflow or vanish.

    Backward: `g·conj(x − mean)/(y·(n − correction))`, and 0 for constant data.
    """
    dims, correction = _options(input, dim, unbiased, correction)
    return kept(_std(input, dims=dims, correction=correction), input, dims, keepdim)


@op(complex=True)
def var_mean(
    input: Array,
    dim: Dims | bool = None,
    unbiased: bool | None = None,
    keepdim: bool = False,
    *,
    correction: float | None = None,
) -> tuple[Array, Array]:
    """`var` and `mean`.

    Backward: those of `var` and `mean`.
    """
    dims, correction = _options(input, dim, unbiased, correction)
    return var(input, dims, keepdim=keepdim, correction=correction), mean(input, dims, keepdim)


@op(complex=True)
def std_mean(
    input: Array,
    dim: Dims | bool = None,
    unbiased: bool | None = None,
    keepdim: bool = False,
    *,
    correction: float | None = None,
) -> tuple[Array, Array]:
    """`std` and `mean`.

    Backward: those of `std` and `mean`.
    """
    dims, correction = _options(input, dim, unbiased, correction)
    return std(input, dims, keepdim=keepdim, correction=correction), mean(input, dims, keepdim)
