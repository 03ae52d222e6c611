"""Exponentials and logarithms."""

import math

import jax.numpy as jnp
from jax import Array, lax

from fvjp._core import op, require_floating, rule
from fvjp._ops.operands import as_float, joined
from fvjp._ops.powers import pow
from fvjp._ops.sigmoids import folded, logistic


@rule
def _exp(x: Array) -> Array:
    return jnp.exp(x)


@_exp.backward
def _(g: Array, y: Array, x: Array) -> Array:
    return g * y


@op
def exp(input: Array) -> Array:
    """`eˣ`.

    Backward: `g·y`.
    """
    return _exp(as_float(input))


@op
def exp2(input: Array) -> Array:
    """`2ˣ`, exact at whole numbers.

    Backward: that of `pow`, `g·2ˣ·ln 2`.
    """
    x = as_float(input)
    return pow(jnp.asarray(2, x.dtype), x)


@rule
def _expm1(x: Array) -> Array:
    return jnp.expm1(x)


@_expm1.backward
def _(g: Array, y: Array, x: Array) -> Array:
    return g * jnp.exp(x)


@op
def expm1(input: Array) -> Array:
    """`eˣ − 1`, accurate near 0.

    Backward: `g·eˣ`, from `x`, since `y + 1` cancels.
    """
    return _expm1(as_float(input))


@rule
def _log(x: Array) -> Array:
    return jnp.log(x)


@_log.backward
def _(g: Array, y: Array, x: Array) -> Array:
    return g / x


@op
def log(input: Array) -> Array:
    """The natural logarithm.

    Backward: `g/x`.
    """
    return _log(as_float(input))


@rule
def _log1p(x: Array) -> Array:
    return jnp.log1p(x)


@_log1p.backward
def _(g: Array, y: Array, x: Array) -> Array:
    return g / (1 + x)


@op
def log1p(input: Array) -> Array:
    """`log(1 + x)`, accurate near 0.

    Backward: `g/(1 + x)`.
    """
    return _log1p(as_float(input))


@rule
def _log_to_base(x: Array, *, base: int) -> Array:
    # The nearest whole power is taken out first, so that its logarithm comes out whole.
    reach = int(-math.log(jnp.finfo(x.dtype).tiny, base))
    whole = jnp.clip(jnp.rint(jnp.log(x) / math.log(base)), -reach, reach)
    return whole + jnp.log(x * jnp.power(float(base), -whole)) / math.log(base)


@_log_to_base.backward
def _(g: Array, y: Array, x: Array, *, base: int) -> Array:
    return g * (1 / math.log(base) / x)


@op
def log2(input: Array) -> Array:
    """The logarithm to base 2, exact at powers of 2.

    Backward: `g/(x·ln 2)`.
    """
    return _log_to_base(as_float(input), base=2)


@op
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


@op
def logit(input: Array, eps: float | None = None) -> Array:
    """`log(x/(1 − x))`, after `x` is clamped to `[eps, 1 − eps]` if `eps` is given.

    Backward: `g/(x·(1 − x))`; 0 where `x` was clamped.
    """
    return _logit(as_float(input), eps=None if eps is None or eps < 0 else eps)


@rule
def _xlogy(a: Array, b: Array) -> Array:
    return a * jnp.log(jnp.where((a == 0) & ((b <= 0) | (b == jnp.inf)), 1, b))


@_xlogy.backward
def _(g: Array, y: Array, a: Array, b: Array) -> tuple[Array, Array]:
    return g * jnp.log(jnp.where((a == 0) & (b <= 0), 1, b)), g * (a / b)


@op
def xlogy(input: Array, other: Array) -> Array:
    """`input·log(other)`, and 0 where `input` is 0, unless `other` is NaN.

    Backward: `g·log(other)`, but 0 where `input` is 0 and `other ≤ 0`; and `g·input/other`.
    """
    return _xlogy(*joined(input=input, other=other, floating=True))


def _gap(a: Array, b: Array) -> Array:
    """`a − b`, and 0 between equal infinities."""
    return jnp.where(jnp.isinf(a) & (a == b), 0, a - b)


@rule
def _logaddexp(a: Array, b: Array) -> Array:
    gap = _gap(a, b)
    return jnp.where(gap < 0, b, a) + jnp.log1p(jnp.exp(folded(gap)))


@_logaddexp.backward
def _(g: Array, y: Array, a: Array, b: Array) -> tuple[Array, Array]:
    # The exponential magnifies the rounding of a − b, so that is recovered (Knuth's two-sum)
    # and put back to first order.
    gap = _gap(a, b)
    taken = a - gap
    lost = lax.stop_gradient((a - (gap + taken)) + (taken - b))
    lost = jnp.where(jnp.abs(lost) < 1, lost, 0)
    to_a, to_b = logistic(gap), logistic(-gap)
    return g * (to_a * (1 + lost * to_b)), g * (to_b * (1 - lost * to_a))


@op
def logaddexp(input: Array, other: Array) -> Array:
    """`log(e^input + e^other)`, with no overflow on the way.

    Backward: `g·σ(input − other)` and `g·σ(other − input)`. Two `−inf` get half each, where
    PyTorch has NaN.
    """
    a, b = joined(input=input, other=other)
    require_floating(input=a)
    return _logaddexp(a, b)
