"""The error functions."""

import math

import jax.numpy as jnp
from jax import Array, lax

from fvjp._ops.elementwise.form import elementwise

_LOG_ERF_SLOPE = math.log(2 / math.sqrt(math.pi))
"""The factor `2/√π` goes into the exponent, since `e^−x²` underflows before the product does."""


@elementwise(lambda g, y, x: g * jnp.exp(_LOG_ERF_SLOPE - x * x), aliases=["special.erf"])
def erf(input: Array) -> Array:
    """The error function.

    Backward: `g·(2/√π)·e^−x²`.
    """
    return lax.erf(input)


@elementwise(lambda g, y, x: -g * jnp.exp(_LOG_ERF_SLOPE - x * x), aliases=["special.erfc"])
def erfc(input: Array) -> Array:
    """`1 − erf(x)`, accurate for large `x`.

    Backward: `−g·(2/√π)·e^−x²`.
    """
    return lax.erfc(input)


@elementwise(lambda g, y, x: g * jnp.exp(y * y - _LOG_ERF_SLOPE), aliases=["special.erfinv"])
def erfinv(input: Array) -> Array:
    """The inverse of `erf`.

    Backward: `g·(√π/2)·e^y²`.
    """
    return lax.erf_inv(input)
