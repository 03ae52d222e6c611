"""The circular and hyperbolic functions, and their inverses. `tanh` is with the sigmoids."""

import jax.numpy as jnp
from jax import Array, lax

from fvjp._core import op, rule
from fvjp._ops.operands import as_float, joined
from fvjp._ops.powers import in_units_of_the_larger


@rule
def _sin(x: Array) -> Array:
    return jnp.sin(x)


@_sin.backward
def _(g: Array, y: Array, x: Array) -> Array:
    return g * jnp.cos(x)


@op
def sin(input: Array) -> Array:
    """The sine.

    Backward: `g·cos(x)`.
    """
    return _sin(as_float(input))


@rule
def _cos(x: Array) -> Array:
    return jnp.cos(x)


@_cos.backward
def _(g: Array, y: Array, x: Array) -> Array:
    return -g * jnp.sin(x)


@op
def cos(input: Array) -> Array:
    """The cosine.

    Backward: `−g·sin(x)`.
    """
    return _cos(as_float(input))


@rule
def _tan(x: Array) -> Array:
    return jnp.tan(x)


@_tan.backward
def _(g: Array, y: Array, x: Array) -> Array:
    return g * (1 + y * y)


@op
def tan(input: Array) -> Array:
    """The tangent.

    Backward: `g·(1 + y²)`.
    """
    return _tan(as_float(input))


@rule
def _asin(x: Array) -> Array:
    # XLA's own halves x on the way, and so loses the smallest numbers.
    return jnp.arctan2(x, jnp.sqrt((1 - x) * (1 + x)))


@_asin.backward
def _(g: Array, y: Array, x: Array) -> Array:
    return g * lax.rsqrt((1 - x) * (1 + x))


@op
def asin(input: Array) -> Array:
    """The inverse sine.

    Backward: `g/√(1 − x²)`.
    """
    return _asin(as_float(input))


@rule
def _acos(x: Array) -> Array:
    return jnp.arccos(x)


@_acos.backward
def _(g: Array, y: Array, x: Array) -> Array:
    return -g * lax.rsqrt((1 - x) * (1 + x))


@op
def acos(input: Array) -> Array:
    """The inverse cosine.

    Backward: `−g/√(1 − x²)`.
    """
    return _acos(as_float(input))


@rule
def _atan(x: Array) -> Array:
    return jnp.arctan(x)


@_atan.backward
def _(g: Array, y: Array, x: Array) -> Array:
    return g / (1 + x * x)


@op
def atan(input: Array) -> Array:
    """The inverse tangent.

    Backward: `g/(1 + x²)`.
    """
    return _atan(as_float(input))


@rule
def _atan2(a: Array, b: Array) -> Array:
    return jnp.arctan2(a, b)


@_atan2.backward
def _(g: Array, y: Array, a: Array, b: Array) -> tuple[Array, Array]:
    at_origin = (a == 0) & (b == 0)
    a, b, unit = in_units_of_the_larger(a, jnp.where(at_origin, 1, b))
    scale = jnp.where(at_origin, 0, 1 / (unit * (a * a + b * b)))
    return g * (b * scale), -g * (a * scale)


@op
def atan2(input: Array, other: Array) -> Array:
    """The angle of the point `(other, input)`, from −π to π.

    Backward: `g·other/r²` and `−g·input/r²`, also where `r² = input² + other²` is out of range;
    0 at the origin.
    """
    return _atan2(*joined(input=input, other=other, floating=True))


@rule
def _sinh(x: Array) -> Array:
    return jnp.sinh(x)


@_sinh.backward
def _(g: Array, y: Array, x: Array) -> Array:
    return g * _cosh(x)


@op
def sinh(input: Array) -> Array:
    """The hyperbolic sine.

    Backward: `g·cosh(x)`.
    """
    return _sinh(as_float(input))


@rule
def _cosh(x: Array) -> Array:
    return jnp.cosh(x)


@_cosh.backward
def _(g: Array, y: Array, x: Array) -> Array:
    return g * _sinh(x)


@op
def cosh(input: Array) -> Array:
    """The hyperbolic cosine.

    Backward: `g·sinh(x)`.
    """
    return _cosh(as_float(input))


@rule
def _asinh(x: Array) -> Array:
    return jnp.arcsinh(x)


@_asinh.backward
def _(g: Array, y: Array, x: Array) -> Array:
    x, one, _ = in_units_of_the_larger(x, jnp.ones_like(x))
    return g * (one * lax.rsqrt(x * x + one * one))


@op
def asinh(input: Array) -> Array:
    """The inverse hyperbolic sine.

    Backward: `g/√(x² + 1)`, also where `x²` overflows.
    """
    return _asinh(as_float(input))


@rule
def _acosh(x: Array) -> Array:
    return jnp.arccosh(x)


@_acosh.backward
def _(g: Array, y: Array, x: Array) -> Array:
    return g * (lax.rsqrt(abs(x) - 1) * lax.rsqrt(abs(x) + 1))


@op
def acosh(input: Array) -> Array:
    """The inverse hyperbolic cosine.

    Backward: `g/√(x² − 1)`, also where `x²` overflows.
    """
    return _acosh(as_float(input))


@rule
def _atanh(x: Array) -> Array:
    return jnp.arctanh(x)


@_atanh.backward
def _(g: Array, y: Array, x: Array) -> Array:
    return g / ((1 - x) * (1 + x))


@op
def atanh(input: Array) -> Array:
    """The inverse hyperbolic tangent.

    Backward: `g/(1 − x²)`.
    """
    return _atanh(as_float(input))
