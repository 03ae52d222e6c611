"""Covariance and correlation between the rows of a matrix."""

from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from fvjp._core import (
    Fault,
    check_values,
    clipped,
    converted,
    is_complex,
    is_integer,
    op,
    poison,
    real_dtype,
    require_floating,
    result_type,
    widened,
)
from fvjp._ops.elementwise.arithmetic import div, mul, sub
from fvjp._ops.elementwise.operands import refuse_bool
from fvjp._ops.products.matrices import matmul
from fvjp._ops.reductions.distances import vector_norm
from fvjp._ops.reductions.sums import mean, sum
from fvjp._ops.shapes.reshaping import squeeze


def _variables(input: Array, dtype: np.dtype[Any]) -> Array:
    """A row for each variable, in the dtype to compute in."""
    refuse_bool(input=input)
    if input.ndim > 2:
        raise ValueError(f"input must have at most 2 dims, not shape {input.shape}")
    return converted(jnp.atleast_2d(input), widened(dtype))


def _centred(x: Array, shares: Array | None) -> Array:
    """Each row less its mean. A second pass takes out what rounding left of a large one."""

    def average(rows: Array) -> Array:
        return mean(rows, 1, True) if shares is None else sum(mul(rows, shares), 1, True)

    nearly = sub(x, lax.stop_gradient(average(x)))
    return sub(nearly, average(nearly))


def _weights(name: str, given: Array | None, x: Array) -> Array:
    """One for each observation in `x`, and 1 by default."""
    if given is None:
        return jnp.ones(x.shape[1], real_dtype(x.dtype))
    if given.ndim > 1 or given.size != x.shape[1]:
        raise ValueError(f"{name} must be a vector of {x.shape[1]}, not of shape {given.shape}")
    return converted(given.ravel(), real_dtype(x.dtype))


def _are_unsound(*weights: Any) -> Any:
    """Whether one or two vectors of weights have a negative entry, or let no observation count."""
    first, last = weights[0], weights[-1]
    return ((first < 0) | (last < 0)).any() | ((first == 0) | (last == 0)).all()


def _check_weights(fweights: Any, aweights: Any) -> Fault | None:
    given = [weights for weights in (fweights, aweights) if weights is not None]
    message = "the weights must not be negative, and must not add up to zero"
    return check_values(_are_unsound, message, *given) if given else None


@op(check=_check_weights, complex=True)
def cov(
    input: Array,
    *,
    correction: int = 1,
    fweights: Array | None = None,
    aweights: Array | None = None,
) -> Array:
    """The covariance matrix of the rows, whose columns are observations. One row gives a number.

    `fweights` counts each observation so many times, and `aweights` weighs it. Under `jit`, traced
    weights that are negative or add up to zero give NaN.

    Backward: those of `mean` and `matmul`. A large mean does not leak into the deviations.
    """
    require_floating(aweights=aweights)
    if fweights is not None and not is_integer(fweights.dtype):
        raise TypeError(f"fweights must hold integers, not {fweights.dtype}")
    dtype = result_type(input, input if aweights is None else aweights, floating=True)
    x = _variables(input, dtype)
    if fweights is None and aweights is None:
        weighted = deviations = _centred(x, None)
        freedom = jnp.asarray(x.shape[1] - correction, real_dtype(x.dtype))
    else:
        counts, trust = _weights("fweights", fweights, x), _weights("aweights", aweights, x)
        weights = poison(mul(counts, trust), _are_unsound(counts, trust))
        shares = div(weights, sum(weights))
        deviations = _centred(x, shares)
        weighted = mul(deviations, weights)
        freedom = sum(weights) - correction * (1 if aweights is None else sum(mul(shares, trust)))
    products = matmul(weighted, deviations.conj().T)
    return squeeze(div(products, jnp.where(freedom <= 0, 0, freedom))).astype(dtype)


def _within_one(x: Array) -> Array:
    """`x`, less what rounding took past ±1. Its derivatives stay as they are."""
    if is_complex(x.dtype):
        return lax.complex(_within_one(x.real), _within_one(x.imag))
    return x + lax.stop_gradient(clipped(x, -1, 1) - x)


@op(complex=True)
def corrcoef(input: Array) -> Array:
    """The correlation matrix of the rows, also where their variances overflow or vanish.

    Backward: those of `mean`, `vector_norm`, `div` and `matmul`.
    """
    dtype = result_type(input, floating=True)
    deviations = _centred(_variables(input, dtype), None)
    directions = div(deviations, vector_norm(deviations, 2, 1, True))
    found = _within_one(matmul(directions, directions.conj().T))
    return squeeze(found if input.size else found + jnp.nan).astype(dtype)
