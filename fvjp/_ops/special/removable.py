"""Functions that are defined by their limit at zero."""

import math

import jax.numpy as jnp
from jax import Array

from fvjp._core import op
from fvjp._ops.elementwise.form import elementwise
from fvjp._ops.elementwise.operands import as_float
from fvjp._ops.special.series import even_series, every_order, sin_cos_pi


@every_order
def _sinc(x: Array, *, order: int) -> Array:
    # The derivatives of `x·sinc(x) = sin(πx)/π` give a recurrence, which cancels near 0.
    sin, cos = sin_cos_pi(x)
    far = jnp.zeros_like(x)
    for n in range(order + 1):
        far = (math.pi ** (n - 1) * [sin, cos, -sin, -cos][n % 4] - n * far) / x
    reach = (1 + order / 2) / math.pi
    near = even_series(lambda k: (-(math.pi**2)) ** k / math.factorial(2 * k + 1), x, order, reach)
    return jnp.where(abs(x) < reach, near, jnp.where(abs(x.real) == jnp.inf, 0, far))


@op(aliases=["special.sinc"], complex=True)
def sinc(input: Array) -> Array:
    """`sin(πx)/(πx)`: 1 at 0, and exactly 0 at the other whole numbers.

    Backward: `g·(cos(πx) − y)/x`, and near 0 its series, as for every higher derivative.
    """
    return _sinc(as_float(input), order=0)


@elementwise(lambda g, y, x: -g * (1 + jnp.log(x)), name="special.entr")
def entr(input: Array) -> Array:
    """`−x·log(x)`: 0 at 0, and `−inf` below.

    Backward: `−g·(1 + log(x))`.
    """
    return jnp.where(input < 0, -jnp.inf, jnp.where(input == 0, 0, -input * jnp.log(input)))


@elementwise(
    lambda g, y, a, b: (g * jnp.log1p(jnp.where((a == 0) & (b <= -1), 0, b)), g * (a / (1 + b))),
    name="special.xlog1py",
)
def xlog1py(input: Array, other: Array) -> Array:
    """`input·log(1 + other)`, and 0 where `input` is 0, unless `other` is NaN.

    Backward: `g·log1p(other)`, but 0 where `input` is 0 and `other ≤ −1`; `g·input/(1 + other)`.
    """
    is_void = (input == 0) & ((other <= -1) | (other == jnp.inf))
    return input * jnp.log1p(jnp.where(is_void, 0, other))
