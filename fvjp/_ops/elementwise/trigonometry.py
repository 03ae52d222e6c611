"""The circular and hyperbolic functions, and their inverses. `tanh` is with the sigmoids."""

import jax.numpy as jnp
from jax import Array, lax

from fvjp._core import is_complex
from fvjp._ops.activations.sigmoids import tanh_slope
from fvjp._ops.complex.branch_cuts import cut_on_imaginary_axis, cut_on_real_axis, plus
from fvjp._ops.complex.parts import times_i
from fvjp._ops.elementwise.form import elementwise
from fvjp._ops.elementwise.powers import in_units_of_the_larger


@elementwise(lambda g, y, x: g * jnp.cos(x), complex=True)
def sin(input: Array) -> Array:
    """The sine.

    Backward: `g·cos(x)`.
    """
    return jnp.sin(input)


@elementwise(lambda g, y, x: -g * jnp.sin(x), complex=True)
def cos(input: Array) -> Array:
    """The cosine.

    Backward: `−g·sin(x)`.
    """
    return jnp.cos(input)


def _tan_backward(g: Array, y: Array, x: Array) -> Array:
    # Away from the real axis y nears ±i, and 1 + y² cancels.
    return g * (tanh_slope(times_i(x)) if is_complex(x.dtype) else 1 + y * y)


@elementwise(_tan_backward, complex=True)
def tan(input: Array) -> Array:
    """The tangent.

    Backward: `g·(1 + y²)`.
    """
    return jnp.tan(input)


def _asin_slope(x: Array) -> Array:
    if is_complex(x.dtype):  # Two roots, so that a branch cut has the side that the value has.
        return lax.rsqrt(plus(-x, 1)) * lax.rsqrt(plus(x, 1))
    return lax.rsqrt((1 - x) * (1 + x))


@elementwise(lambda g, y, x: g * _asin_slope(x), aliases=["arcsin"], complex=True)
def asin(input: Array) -> Array:
    """The inverse sine.

    Backward: `g/√(1 − x²)`.
    """
    if is_complex(input.dtype):
        return cut_on_real_axis(jnp.arcsin, input)
    # XLA's own halves x on the way, and so loses the smallest numbers.
    return jnp.arctan2(input, jnp.sqrt((1 - input) * (1 + input)))


@elementwise(lambda g, y, x: -g * _asin_slope(x), aliases=["arccos"], complex=True)
def acos(input: Array) -> Array:
    """The inverse cosine.

    Backward: `−g/√(1 − x²)`.
    """
    return cut_on_real_axis(jnp.arccos, input)


def _atan_backward(g: Array, y: Array, x: Array) -> Array:
    if is_complex(x.dtype):  # In factors, since 1 + x² cancels near ±i.
        return g / ((1 - times_i(x)) * (1 + times_i(x)))
    return g / (1 + x * x)


@elementwise(_atan_backward, aliases=["arctan"], complex=True)
def atan(input: Array) -> Array:
    """The inverse tangent.

    Backward: `g/(1 + x²)`.
    """
    return cut_on_imaginary_axis(jnp.arctan, input)


def _atan2_backward(g: Array, y: Array, a: Array, b: Array) -> tuple[Array, Array]:
    at_origin = (a == 0) & (b == 0)
    a, b, unit = in_units_of_the_larger(a, jnp.where(at_origin, 1, b))
    scale = jnp.where(at_origin, 0, 1 / (unit * (a * a + b * b)))
    return g * (b * scale), -g * (a * scale)


@elementwise(_atan2_backward, aliases=["arctan2"])
def atan2(input: Array, other: Array) -> Array:
    """The angle of the point `(other, input)`, from −π to π.

    Backward: `g·other/r²` and `−g·input/r²`, also where `r² = input² + other²` is out of range;
    0 at the origin.
    """
    return jnp.arctan2(input, other)


@elementwise(lambda g, y, x: g * jnp.cosh(x), complex=True)
def sinh(input: Array) -> Array:
    """The hyperbolic sine.

    Backward: `g·cosh(x)`.
    """
    return jnp.sinh(input)


@elementwise(lambda g, y, x: g * sinh(x), complex=True)
def cosh(input: Array) -> Array:
    """The hyperbolic cosine.

    Backward: `g·sinh(x)`.
    """
    return jnp.cosh(input)


def _asinh_backward(g: Array, y: Array, x: Array) -> Array:
    if is_complex(x.dtype):
        return g * _asin_slope(times_i(x))
    x, one, _ = in_units_of_the_larger(x, jnp.ones_like(x))
    return g * (one * lax.rsqrt(x * x + one * one))


@elementwise(_asinh_backward, aliases=["arcsinh"], complex=True)
def asinh(input: Array) -> Array:
    """The inverse hyperbolic sine.

    Backward: `g/√(x² + 1)`, also where `x²` overflows.
    """
    return cut_on_imaginary_axis(jnp.arcsinh, input)


def _acosh_backward(g: Array, y: Array, x: Array) -> Array:
    below, above = (plus(x, -1), plus(x, 1)) if is_complex(x.dtype) else (abs(x) - 1, abs(x) + 1)
    return g * (lax.rsqrt(below) * lax.rsqrt(above))


@elementwise(_acosh_backward, aliases=["arccosh"], complex=True)
def acosh(input: Array) -> Array:
    """The inverse hyperbolic cosine.

    Backward: `g/√(x² − 1)`, also where `x²` overflows.
    """
    return cut_on_real_axis(jnp.arccosh, input)


@elementwise(lambda g, y, x: g / ((1 - x) * (1 + x)), aliases=["arctanh"], complex=True)
def atanh(input: Array) -> Array:
    """The inverse hyperbolic tangent.

    Backward: `g/(1 − x²)`.
    """
    return cut_on_real_axis(jnp.arctanh, input)
