"""Sums, products and quotients of two or three tensors, element by element."""

from typing import Literal

import jax.numpy as jnp
from jax import Array, lax

from fvjp._core import (
    Fault,
    is_inexact,
    op,
    require_inexact,
    require_real,
    result_type,
    rule,
)
from fvjp._ops.elementwise.form import elementwise
from fvjp._ops.elementwise.operands import factor, is_one, joined, refuse_bool
from fvjp._ops.elementwise.rounding import exact_quotient, refuse_integer_zero, rounded_quotient


@rule
def _add(a: Array, b: Array) -> Array:
    return a + b


@_add.backward
def _(g: Array, y: Array, a: Array, b: Array) -> tuple[Array, Array]:
    return g, g


@rule
def _add_scaled(a: Array, b: Array, alpha: Array) -> Array:
    return a + alpha * b


@_add_scaled.backward
def _(g: Array, y: Array, a: Array, b: Array, alpha: Array) -> tuple[Array, Array, Array]:
    return g, g * alpha, g * b


@op(overflow="estimated", complex=True)
def add(input: Array, other: Array, *, alpha: Array | float = 1) -> Array:
    """`input + alpha·other`.

    Backward: `g` and `alpha·g`.
    """
    a, b = joined(input=input, other=other)
    if is_one(alpha):
        return _add(a, b)
    return _add_scaled(a, b, factor("alpha", alpha, b))


@rule
def _sub(a: Array, b: Array) -> Array:
    return a - b


@_sub.backward
def _(g: Array, y: Array, a: Array, b: Array) -> tuple[Array, Array]:
    return g, -g


@op(overflow="estimated", aliases=["subtract"], complex=True)
def sub(input: Array, other: Array, *, alpha: Array | float = 1) -> Array:
    """`input − alpha·other`.

    Backward: `g` and `−alpha·g`.
    """
    refuse_bool(input=input, other=other)
    a, b = joined(input=input, other=other)
    if is_one(alpha):
        return _sub(a, b)
    return _add_scaled(a, b, factor("alpha", -alpha, b))


@rule
def _neg(x: Array) -> Array:
    return -x


@_neg.backward
def _(g: Array, y: Array, x: Array) -> Array:
    return -g


@op(overflow="estimated", aliases=["negative"], complex=True)
def neg(input: Array) -> Array:
    """`−input`.

    Backward: `−g`.
    """
    refuse_bool(input=input)
    return _neg(input)


@rule
def _mul(a: Array, b: Array) -> Array:
    return a * b


@_mul.backward
def _(g: Array, y: Array, a: Array, b: Array) -> tuple[Array, Array]:
    return g * b, g * a


@op(overflow="estimated", aliases=["multiply"], complex=True)
def mul(input: Array, other: Array) -> Array:
    """`input·other`.

    Backward: `g·other` and `g·input`.
    """
    return _mul(*joined(input=input, other=other))


@rule
def _div(a: Array, b: Array) -> Array:
    return a / b if b.ndim else exact_quotient(a, b)


@_div.backward
def _(g: Array, y: Array, a: Array, b: Array) -> tuple[Array, Array]:
    # b² overflows before the quotient does, and the minus sign keeps XLA from turning (a/b)/b
    # back into a/b². Not from y, which half precision may have rounded to 0.
    return _div(g, b), g * _div(-_div(a, b), b)


def _check_divisor(input: Array, other: Array, rounding_mode: str | None) -> Fault | None:
    return None if rounding_mode is None else refuse_integer_zero(input, other)


@op(check=_check_divisor, overflow="estimated", aliases=["divide"], complex=True)
def div(
    input: Array, other: Array, *, rounding_mode: Literal["trunc", "floor"] | None = None
) -> Array:
    """`input/other`, a float even for integers, or that quotient rounded toward zero or down.

    Backward: `g/other` and `−g·(y/other)`, with no square that could overflow; 0 when rounding.
    """
    if rounding_mode is None:
        return _div(*joined(input=input, other=other, floating=True))
    require_real(input=input, other=other)
    return rounded_quotient(input, other, down=rounding_mode == "floor")


@elementwise(lambda g, y, x: -g * y * y, complex=True)
def reciprocal(input: Array) -> Array:
    """`1/input`.

    Backward: `−g·y²`.
    """
    return 1 / input


@rule
def _addcmul(x: Array, a: Array, b: Array, value: Array) -> Array:
    return x + value * a * b


@_addcmul.backward
def _(g: Array, y: Array, x: Array, a: Array, b: Array, value: Array) -> tuple[Array, ...]:
    return g, g * (value * b), g * (value * a), g * a * b


@op(overflow="estimated", complex=True)
def addcmul(input: Array, tensor1: Array, tensor2: Array, *, value: Array | float = 1) -> Array:
    """`input + value·tensor1·tensor2`.

    Backward: `g`, `g·value·tensor2` and `g·value·tensor1`.
    """
    x, a, b = joined(input=input, tensor1=tensor1, tensor2=tensor2)
    return _addcmul(x, a, b, factor("value", value, x))


@op(complex=True)
def addcdiv(input: Array, tensor1: Array, tensor2: Array, *, value: Array | float = 1) -> Array:
    """`input + value·tensor1/tensor2`. Two integer tensors are not divided.

    Backward: that of `add` and `div`.
    """
    if not is_inexact(result_type(tensor1, tensor2)):
        raise TypeError("tensor1 or tensor2 must be floating point, but both hold integers")
    x, a, b = joined(input=input, tensor1=tensor1, tensor2=tensor2)
    return _add_scaled(x, _div(a, b), factor("value", value, x))


@rule
def _lerp(a: Array, b: Array, weight: Array) -> Array:
    # From the nearer end, so that the weights 0 and 1 give the ends exactly.
    return jnp.where(lax.abs(weight) < 0.5, a + weight * (b - a), b - (1 - weight) * (b - a))


@_lerp.backward
def _(g: Array, y: Array, a: Array, b: Array, weight: Array) -> tuple[Array, Array, Array]:
    return g * (1 - weight), g * weight, g * (b - a)


@op(complex=True)
def lerp(input: Array, end: Array, weight: Array) -> Array:
    """`input + weight·(end − input)`.

    Backward: `g·(1 − weight)`, `g·weight` and `g·(end − input)`.
    """
    require_inexact(input=input, end=end)
    return _lerp(*joined(input=input, end=end, weight=weight))
