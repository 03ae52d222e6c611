"""Arithmetic in another order, unit or base, or with another way at NaN and at zero."""

import math

import jax.numpy as jnp
import numpy as np
from jax import Array

from fvjp._core import (
    as_dtype,
    converted,
    is_complex,
    is_floating,
    is_scalar,
    op,
    require_same_dtype,
    result_type,
)
from fvjp._ops.activations.sigmoids import minus_abs
from fvjp._ops.elementwise.arithmetic import div, sub
from fvjp._ops.elementwise.clamps import maximum, minimum
from fvjp._ops.elementwise.exponentials import difference, lost_in_difference
from fvjp._ops.elementwise.form import elementwise
from fvjp._ops.elementwise.operands import comparable, joined, refuse_bool
from fvjp._ops.elementwise.powers import has_shortcut, pow
from fvjp._ops.elementwise.rounding import refuse_integer_zero, sign
from fvjp._ops.indexing.masking import where


@op(complex=True)
def positive(input: Array) -> Array:
    """`+input`.

    Backward: `g`.
    """
    refuse_bool(input=input)
    return input


@op(overflow="marked", method="none", complex=True)
def rsub(input: Array, other: Array, alpha: Array | float = 1) -> Array:
    """`other − alpha·input`.

    Backward: `−alpha·g` and `g`.
    """
    refuse_bool(input=input, other=other)
    a, b = joined(input=input, other=other)
    return sub(b, a, alpha=alpha)


@op(complex=True)
def true_divide(input: Array, other: Array) -> Array:
    """`div` without rounding.

    Backward: that of `div`.
    """
    return div(input, other)


@op(check=refuse_integer_zero, overflow="marked")
def floor_divide(input: Array, other: Array) -> Array:
    """`input // other`: the quotient, rounded down.

    Backward: 0.
    """
    return div(input, other, rounding_mode="floor")


@op(known={"exponent": has_shortcut}, complex=True)
def float_power(input: Array, exponent: Array | float) -> Array:
    """`pow` in float64 or complex128, or in single precision where `jax_enable_x64` is off.

    Backward: that of `pow`.
    """
    dtype = as_dtype(np.complex128 if is_complex(result_type(input, exponent)) else np.float64)
    power = converted(exponent, dtype) if isinstance(exponent, Array) else exponent
    return pow(converted(input, dtype), power)


@elementwise(lambda g, y, x: g * math.radians(1))
def deg2rad(input: Array) -> Array:
    """From degrees to radians.

    Backward: `g·π/180`.
    """
    return input * math.radians(1)


@elementwise(lambda g, y, x: g * math.degrees(1))
def rad2deg(input: Array) -> Array:
    """From radians to degrees.

    Backward: `g·180/π`.
    """
    return input * math.degrees(1)


def _logaddexp2_backward(g: Array, y: Array, a: Array, b: Array) -> tuple[Array, Array]:
    gap, lost = difference(a, b), lost_in_difference(a, b) * math.log(2)
    ratio = jnp.power(2, minus_abs(gap))
    to_a = jnp.where(gap < 0, ratio, 1) / (1 + ratio)
    to_b = jnp.where(gap < 0, 1, ratio) / (1 + ratio)
    return g * (to_a * (1 + lost * to_b)), g * (to_b * (1 - lost * to_a))


@elementwise(_logaddexp2_backward, integers=False)
def logaddexp2(input: Array, other: Array) -> Array:
    """`log₂(2^input + 2^other)`, with no overflow on the way.

    Backward: `g·2^(input − y)` and `g·2^(other − y)`. As in `logaddexp`, two `−inf` get half each.
    """
    gap = difference(input, other)
    return jnp.where(gap < 0, other, input) + jnp.log1p(jnp.power(2, minus_abs(gap))) / math.log(2)


def _skipping_nan(input: Array, other: Array, largest: bool) -> Array:
    if not is_floating(result_type(input, other)):
        return (maximum if largest else minimum)(input, other)
    a, b = comparable(input=input, other=other)
    return where((a >= b if largest else a <= b) | jnp.isnan(b), a, b)


@op(overflow="marked")
def fmax(input: Array, other: Array) -> Array:
    """The larger of `input` and `other`. A number wins against NaN.

    Backward: `g` to the winner, which at a tie is `input`.
    """
    return _skipping_nan(input, other, largest=True)


@op(overflow="marked")
def fmin(input: Array, other: Array) -> Array:
    """The smaller of `input` and `other`. A number wins against NaN.

    Backward: `g` to the winner, which at a tie is `input`.
    """
    return _skipping_nan(input, other, largest=False)


@op(overflow="marked")
def heaviside(input: Array, values: Array) -> Array:
    """0 below zero, `values` at zero, and 1 above. NaN gives 0.

    Backward: 0 to `input`, and `g` to `values` where `input` is zero.
    """
    if not is_scalar(input) and not is_scalar(values):
        require_same_dtype(input=input, values=values)
    x, at_zero = joined(input=input, values=values)
    step = maximum(sign(x), jnp.zeros((), x.dtype))
    return where(x == 0, at_zero, step).astype(result_type(input, values))
