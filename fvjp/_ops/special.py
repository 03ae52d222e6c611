"""The error functions and the logarithm of the gamma function."""

import math

import jax.numpy as jnp
from jax import Array, lax

from fvjp._core import op, rule
from fvjp._ops.operands import as_float

_LOG_ERF_SLOPE = math.log(2 / math.sqrt(math.pi))
"""The factor `2/√π` goes into the exponent, since `e^−x²` underflows before the product does."""


@rule
def _erf(x: Array) -> Array:
    return lax.erf(x)


@_erf.backward
def _(g: Array, y: Array, x: Array) -> Array:
    return g * jnp.exp(_LOG_ERF_SLOPE - x * x)


@op
def erf(input: Array) -> Array:
    """The error function.

    Backward: `g·(2/√π)·e^−x²`.
    """
    return _erf(as_float(input))


@rule
def _erfc(x: Array) -> Array:
    return lax.erfc(x)


@_erfc.backward
def _(g: Array, y: Array, x: Array) -> Array:
    return -g * jnp.exp(_LOG_ERF_SLOPE - x * x)


@op
def erfc(input: Array) -> Array:
    """`1 − erf(x)`, accurate for large `x`.

    Backward: `−g·(2/√π)·e^−x²`.
    """
    return _erfc(as_float(input))


@rule
def _erfinv(x: Array) -> Array:
    return lax.erf_inv(x)


@_erfinv.backward
def _(g: Array, y: Array, x: Array) -> Array:
    return g * jnp.exp(y * y - _LOG_ERF_SLOPE)


@op
def erfinv(input: Array) -> Array:
    """The inverse of `erf`.

    Backward: `g·(√π/2)·e^y²`.
    """
    return _erfinv(as_float(input))


@rule
def _lgamma(x: Array) -> Array:
    return lax.lgamma(x)


@_lgamma.backward
def _(g: Array, y: Array, x: Array) -> Array:
    return g * lax.digamma(x)


@op
def lgamma(input: Array) -> Array:
    """`log |Γ(x)|`.

    Backward: `g·ψ(x)`, the digamma function.
    """
    return _lgamma(as_float(input))
