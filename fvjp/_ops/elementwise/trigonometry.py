"""The circular and hyperbolic functions, and their inverses. `tanh` is with the sigmoids."""

import jax.numpy as jnp
from jax import Array, lax

from fvjp._ops.elementwise.form import elementwise
from fvjp._ops.elementwise.powers import in_units_of_the_larger


@elementwise(lambda g, y, x: g * jnp.cos(x))
def sin(input: Array) -> Array:
    """The sine.

    Backward: `g·cos(x)`.
    """
    return jnp.sin(input)


@elementwise(lambda g, y, x: -g * jnp.sin(x))
def cos(input: Array) -> Array:
    """The cosine.

    Backward: `−g·sin(x)`.
    """
    return jnp.cos(input)


@elementwise(lambda g, y, x: g * (1 + y * y))
def tan(input: Array) -> Array:
    """The tangent.

    Backward: `g·(1 + y²)`.
    """
    return jnp.tan(input)


@elementwise(lambda g, y, x: g * lax.rsqrt((1 - x) * (1 + x)))
def asin(input: Array) -> Array:
    """The inverse sine.

    Backward: `g/√(1 − x²)`.
    """
    # XLA's own halves x on the way, and so loses the smallest numbers.
    return jnp.arctan2(input, jnp.sqrt((1 - input) * (1 + input)))


@elementwise(lambda g, y, x: -g * lax.rsqrt((1 - x) * (1 + x)))
def acos(input: Array) -> Array:
    """The inverse cosine.

    Backward: `−g/√(1 − x²)`.
    """
    return jnp.arccos(input)


@elementwise(lambda g, y, x: g / (1 + x * x))
def atan(input: Array) -> Array:
    """The inverse tangent.

    Backward: `g/(1 + x²)`.
    """
    return jnp.arctan(input)


def _atan2_backward(g: Array, y: Array, a: Array, b: Array) -> tuple[Array, Array]:
    at_origin = (a == 0) & (b == 0)
    a, b, unit = in_units_of_the_larger(a, jnp.where(at_origin, 1, b))
    scale = jnp.where(at_origin, 0, 1 / (unit * (a * a + b * b)))
    return g * (b * scale), -g * (a * scale)


@elementwise(_atan2_backward)
def atan2(input: Array, other: Array) -> Array:
    """The angle of the point `(other, input)`, from −π to π.

    Backward: `g·other/r²` and `−g·input/r²`, also where `r² = input² + other²` is out of range;
    0 at the origin.
    """
    return jnp.arctan2(input, other)


@elementwise(lambda g, y, x: g * jnp.cosh(x))
def sinh(input: Array) -> Array:
    """The hyperbolic sine.

    Backward: `g·cosh(x)`.
    """
    return jnp.sinh(input)


@elementwise(lambda g, y, x: g * sinh(x))
def cosh(input: Array) -> Array:
    """The hyperbolic cosine.

    Backward: `g·sinh(x)`.
    """
    return jnp.cosh(input)


def _asinh_backward(g: Array, y: Array, x: Array) -> Array:
    x, one, _ = in_units_of_the_larger(x, jnp.ones_like(x))
    return g * (one * lax.rsqrt(x * x + one * one))


@elementwise(_asinh_backward)
def asinh(input: Array) -> Array:
    """The inverse hyperbolic sine.

    Backward: `g/√(x² + 1)`, also where `x²` overflows.
    """
    return jnp.arcsinh(input)


@elementwise(lambda g, y, x: g * (lax.rsqrt(abs(x) - 1) * lax.rsqrt(abs(x) + 1)))
def acosh(input: Array) -> Array:
    """The inverse hyperbolic cosine.

    Backward: `g/√(x² − 1)`, also where `x²` overflows.
    """
    return jnp.arccosh(input)


@elementwise(lambda g, y, x: g / ((1 - x) * (1 + x)))
def atanh(input: Array) -> Array:
    """The inverse hyperbolic tangent.

    Backward: `g/(1 − x²)`.
    """
    return jnp.arctanh(input)
