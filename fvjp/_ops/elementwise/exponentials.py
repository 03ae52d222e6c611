"""Exponentials and logarithms."""

import math

import jax.numpy as jnp
from jax import Array, lax

from fvjp._core import (
    clipped,
    is_complex,
    op,
    rule,
)
from fvjp._ops.activations.sigmoids import logistic, minus_abs
from fvjp._ops.complex.parts import by_parts
from fvjp._ops.elementwise.form import elementwise
from fvjp._ops.elementwise.operands import as_float
from fvjp._ops.elementwise.powers import pow


@elementwise(lambda g, y, x: g * y, complex=True)
def exp(input: Array) -> Array:
    """`eˣ`.

    Backward: `g·y`.
    """
    return jnp.exp(input)


@op(aliases=["special.exp2"], complex=True)
def exp2(input: Array) -> Array:
    """`2ˣ`, exact at whole numbers.

    Backward: that of `pow`, `g·2ˣ·ln 2`.
    """
    x = as_float(input)
    return pow(jnp.asarray(2, x.dtype), x)


@elementwise(lambda g, y, x: g * jnp.exp(x), aliases=["special.expm1"], complex=True)
def expm1(input: Array) -> Array:
    """`eˣ − 1`, accurate near 0.

    Backward: `g·eˣ`, from `x`, since `y + 1` cancels.
    """
    return jnp.expm1(input)


@elementwise(lambda g, y, x: g / x, complex=True)
def log(input: Array) -> Array:
    """The natural logarithm.

    Backward: `g/x`.
    """
    return jnp.log(input)


@elementwise(lambda g, y, x: g / (1 + x), aliases=["special.log1p"], complex=True)
def log1p(input: Array) -> Array:
    """`log(1 + x)`, accurate near 0.

    Backward: `g/(1 + x)`.
    """
    return jnp.log1p(input)


@rule
def _log_to_base(x: Array, *, base: int) -> Array:
    if is_complex(x.dtype):
        return by_parts(lambda part: part / math.log(base), jnp.log(x))
    # The nearest whole power is taken out first, so that its logarithm comes out whole.
    reach = int(-math.log(jnp.finfo(x.dtype).tiny, base))
    whole = clipped(jnp.rint(jnp.log(x) / math.log(base)), -reach, reach)
    return whole + jnp.log(x * jnp.power(float(base), -whole)) / math.log(base)


@_log_to_base.backward
def _(g: Array, y: Array, x: Array, *, base: int) -> Array:
    return g * (1 / math.log(base) / x)


@op(complex=True)
def log2(input: Array) -> Array:
    """The logarithm to base 2, exact at powers of 2.

    Backward: `g/(x·ln 2)`.
    """
    return _log_to_base(as_float(input), base=2)


@op(complex=True)
def log10(input: Array) -> Array:
    """The logarithm to base 10, exact at powers of 10.

    Backward: `g/(x·ln 10)`.
    """
    return _log_to_base(as_float(input), base=10)


@rule
def _logit(x: Array, *, eps: float | None) -> Array:
    if eps is not None:
        x = jnp.where(x < eps, eps, jnp.where(x > 1 - eps, 1 - eps, x))
    return jnp.log(x / (1 - x))


@_logit.backward
def _(g: Array, y: Array, x: Array, *, eps: float | None) -> Array:
    if eps is None:
        return g * jnp.where((x < 0) | (x > 1), jnp.nan, 1 / (x * (1 - x)))
    outside = (x < eps) | (x > 1 - eps)
    x = jnp.where(outside, 0.5, x)
    return jnp.where(outside, 0, g / (x * (1 - x)))


@op(aliases=["special.logit"])
def logit(input: Array, eps: float | None = None) -> Array:
    """`log(x/(1 − x))`, after `x` is clamped to `[eps, 1 − eps]` if `eps` is given.

    Backward: `g/(x·(1 − x))`; 0 where `x` was clamped.
    """
    return _logit(as_float(input), eps=None if eps is None or eps < 0 else eps)


@elementwise(
    lambda g, y, a, b: (g * jnp.log(jnp.where((a == 0) & (b <= 0), 1, b)), g * (a / b)),
    aliases=["special.xlogy"],
)
def xlogy(input: Array, other: Array) -> Array:
    """`input·log(other)`, and 0 where `input` is 0, unless `other` is NaN.

    Backward: `g·log(other)`, but 0 where `input` is 0 and `other ≤ 0`; and `g·input/other`.
    """
    return input * jnp.log(jnp.where((input == 0) & ((other <= 0) | (other == jnp.inf)), 1, other))


def difference(a: Array, b: Array) -> Array:
    """`a − b`, and 0 between equal infinities."""
    return jnp.where(jnp.isinf(a) & (a == b), 0, a - b)


def lost_in_difference(a: Array, b: Array) -> Array:
    """What rounding takes from `a − b`, by Knuth's two-sum, where that is less than 1."""
    gap = difference(a, b)
    taken = a - gap
    lost = lax.stop_gradient((a - (gap + taken)) + (taken - b))
    return jnp.where(jnp.abs(lost) < 1, lost, 0)


def _logaddexp_backward(g: Array, y: Array, a: Array, b: Array) -> tuple[Array, Array]:
    # The exponential magnifies the rounding of a − b, so that is put back to first order.
    gap, lost = difference(a, b), lost_in_difference(a, b)
    to_a, to_b = logistic(gap), logistic(-gap)
    return g * (to_a * (1 + lost * to_b)), g * (to_b * (1 - lost * to_a))


@elementwise(_logaddexp_backward, integers=False, complex=True)
def logaddexp(input: Array, other: Array) -> Array:
    """`log(e^input + e^other)`, with no overflow on the way.

    Backward: `g·σ(input − other)` and `g·σ(other − input)`. Two `−inf` get half each, where
    PyTorch has NaN.
    """
    gap = difference(input, other)
    return jnp.where(gap.real < 0, other, input) + jnp.log1p(jnp.exp(minus_abs(gap)))
