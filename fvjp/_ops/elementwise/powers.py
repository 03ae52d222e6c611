"""Powers and roots."""

import jax.numpy as jnp
from jax import Array, lax

from fvjp._core import (
    clipped,
    default_int,
    is_complex,
    is_floating,
    is_inexact,
    larger,
    op,
    rule,
)
from fvjp._ops.complex.branch_cuts import cut_on_real_axis
from fvjp._ops.elementwise.arithmetic import reciprocal
from fvjp._ops.elementwise.form import elementwise
from fvjp._ops.elementwise.operands import joined

_MOST_FACTORS = 8
"""A whole power up to this is multiplied out: far faster than `pow`, and within 4 roundings."""


@elementwise(lambda g, y, x: g / (2 * y), complex=True)
def sqrt(input: Array) -> Array:
    """`√input`.

    Backward: `g/(2y)`, which is `inf` at 0.
    """
    return cut_on_real_axis(jnp.sqrt, input)


@elementwise(lambda g, y, x: g * (-0.5 * y * y * y), complex=True)
def rsqrt(input: Array) -> Array:
    """`1/√input`.

    Backward: `−g·y³/2`.
    """
    return lax.rsqrt(input)


@rule
def _whole_power(x: Array, *, n: int) -> Array:
    return lax.integer_pow(x, n)


@_whole_power.backward
def _(g: Array, y: Array, x: Array, *, n: int) -> Array | None:
    if n < 2:
        return g if n else None
    # x^(n − 1) underflows before n times it does.
    return g * (n * x * lax.integer_pow(x, n - 2))


@op(overflow="estimated", complex=True)
def square(input: Array) -> Array:
    """`input²`.

    Backward: `2·g·x`.
    """
    return _whole_power(input.astype(default_int()) if input.dtype == jnp.bool_ else input, n=2)


@rule
def _pow(base: Array, exponent: Array) -> Array:
    return jnp.power(base, exponent)


@_pow.backward
def _(g: Array, y: Array, base: Array, exponent: Array) -> tuple[Array, Array]:
    flat = (base == 0) & (exponent >= 0)
    safe = jnp.where(flat, 1, base)
    # By halves, since the power leaves the range before its product with the logarithm does.
    half = _pow(safe, exponent / 2)
    return g * _pow_slope(base, exponent), g * (half * jnp.log(safe) * half)


@rule
def _pow_slope(base: Array, exponent: Array) -> Array:
    """`e·b^(e − 1)`, and 0 where `e` is 0."""
    # Below one half, e − 1 is rounded, and ln b magnifies that error: divide by b instead.
    divides = (exponent < 0.5) & (base != 0) & jnp.isfinite(base)
    magnitude = jnp.abs(base)
    half = jnp.power(magnitude, jnp.where(divides, exponent, exponent - 1) / 2)
    slope = exponent * half * half / jnp.where(divides, magnitude, 1)
    is_whole = exponent == jnp.floor(exponent)
    is_even = exponent / 2 == jnp.floor(exponent / 2)
    sign = jnp.where(jnp.signbit(base) & is_even, -1, 1)
    return jnp.where(exponent == 0, 0, jnp.where((base < 0) & ~is_whole, jnp.nan, sign * slope))


@_pow_slope.backward
def _(g: Array, y: Array, base: Array, exponent: Array) -> tuple[Array, Array]:
    # The slope is held at 0 where b and e both are, so it has no derivatives there.
    is_held = (base == 0) & (exponent == 0)
    g, base = jnp.where(is_held, 0, g), jnp.where(is_held, 1, base)
    log = jnp.log(jnp.where((base == 0) & (exponent >= 1), 1, base))
    by_exponent = _pow(base, exponent - 1) * (1 + _times(exponent, log))
    return g * _times(exponent, _pow_slope(base, exponent - 1)), g * by_exponent


def _times(exponent: Array, x: Array) -> Array:
    """The product, which is 0 at an exponent of 0 also where `x` is not finite."""
    return exponent * jnp.where((exponent == 0) & ~jnp.isfinite(x), 0, x)


@rule
def _complex_pow(base: Array, exponent: Array) -> Array:
    return jnp.power(base, exponent)


@_complex_pow.backward
def _(g: Array, y: Array, base: Array, exponent: Array) -> tuple[Array, Array]:
    lower = _complex_pow(base, exponent - 1)
    flat = (base == 0) & (exponent.real >= 0)
    return g * _times(exponent, lower), g * (y * jnp.log(jnp.where(flat, 1, base)))


def _integer_pow(base: Array, exponent: Array) -> Array:
    """By repeated squaring. A negative exponent leaves something only of the bases 1 and −1."""
    result, factor = jnp.ones_like(base), base
    for bit in range(jnp.iinfo(base.dtype).bits):
        result = jnp.where((exponent >> bit) & 1, result * factor, result)
        factor = factor * factor
    return jnp.where((exponent < 0) & (jnp.abs(base) != 1), 0, result)


def has_shortcut(exponent: float) -> bool:
    return type(exponent) is int or exponent in (*range(_MOST_FACTORS + 1), 0.5, -0.5, -1)


@op(overflow="estimated", known={"exponent": has_shortcut}, complex=True)
def pow(input: Array, exponent: Array | float) -> Array:
    """`input` to the power `exponent`. Either may be a number.

    Backward: `g·e·b^(e−1)` and `g·b^e·ln b`. The first is 0 where `e` is 0, and the second where
    `b` is 0 and `e ≥ 0`.
    """
    base, power = joined(input=input, exponent=exponent)
    if base.dtype == jnp.bool_:
        return base | ~power
    if isinstance(exponent, int | float):
        if exponent in range(_MOST_FACTORS + 1):
            return _whole_power(base, n=int(exponent))
        if exponent < 0 and not is_inexact(base.dtype):
            raise ValueError(f"integers cannot be raised to the negative power {exponent}")
        shortcuts = {0.5: sqrt, -0.5: rsqrt, -1: reciprocal}
        if exponent in shortcuts:
            return shortcuts[exponent](base)
    if is_complex(base.dtype):
        return _complex_pow(base, power)
    return _pow(base, power) if is_floating(base.dtype) else _integer_pow(base, power)


def in_units_of_the_larger(a: Array, b: Array) -> tuple[Array, Array, Array]:
    """`a/unit`, `b/unit` and `unit`, such that the sum of the first two's squares is in range."""
    limits = jnp.finfo(a.dtype)
    # The callers' results do not depend on the unit, so neither do their derivatives.
    unit = lax.stop_gradient(clipped(larger(abs(a), abs(b)), limits.tiny, limits.max))
    return a / unit, b / unit, unit


def _hypot_backward(g: Array, y: Array, a: Array, b: Array) -> tuple[Array, Array]:
    at_origin = (a == 0) & (b == 0)
    a, b, _ = in_units_of_the_larger(a, jnp.where(at_origin, 1, b))
    scale = jnp.where(at_origin, 0, lax.rsqrt(a * a + b * b))
    return g * (a * scale), g * (b * scale)


@elementwise(_hypot_backward, integers=False)
def hypot(input: Array, other: Array) -> Array:
    """`√(input² + other²)`, with no overflow on the way.

    Backward: `g·input/y` and `g·other/y`, also where `y` itself overflows. At the origin it is 0,
    as for a norm, where PyTorch has NaN.
    """
    return jnp.hypot(input, other)
