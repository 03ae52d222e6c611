"""The normal distribution, and the scaled error function that carries its far tail."""

import math

import jax
import jax.numpy as jnp
from jax import Array, lax

from fvjp._core import op, rule
from fvjp._ops.elementwise.form import elementwise
from fvjp._ops.elementwise.operands import as_float
from fvjp._ops.special.series import every_order

_ROOT_HALF = math.sqrt(0.5)
_CONTINUED_FRACTION = {32: (0.75, 28), 64: (1.5, 56)}
"""By the float's bits: where the fraction takes over, and the depth at which it is exact there."""


def _tail_start(x: Array) -> float:
    return _CONTINUED_FRACTION[jnp.finfo(x.dtype).bits][0]


def _tail_ratios(x: Array, count: int) -> list[Array]:
    """The first `pₙ = −y⁽ⁿ⁾/2y⁽ⁿ⁻¹⁾` of `y = erfcx(x)`: Laplace's `pₙ = (n/2)/(x + pₙ₊₁)`."""
    depth = count + _CONTINUED_FRACTION[jnp.finfo(x.dtype).bits][1]
    # The fraction ends on the ratio that would repeat itself.
    ratios = [depth / (x + jnp.sqrt(x * x + 2 * depth))]
    for n in reversed(range(1, depth)):
        ratios.insert(0, n / 2 / (x + ratios[0]))
    return ratios[:count]


@every_order
def _erfcx(x: Array, *, order: int) -> Array:
    ratios = _tail_ratios(x, max(order, 1))
    far = 1 / math.sqrt(math.pi) / (x + ratios[0])
    # `y⁽ⁿ⁺¹⁾ = 2x·y⁽ⁿ⁾ + 2n·y⁽ⁿ⁻¹⁾`, which cancels ever more to the right.
    near, rest = jnp.exp(x * x) * lax.erfc(x), -2 / math.sqrt(math.pi)
    for n in range(order):
        far = far * (-2 * ratios[n])
        near, rest = 2 * x * near + rest, 2 * (n + 1) * near  # type: ignore[assignment]
    return jnp.where(x < _tail_start(x), near, far)


@op(name="special.erfcx")
def erfcx(input: Array) -> Array:
    """`e^x²·erfc(x)`, also where the two factors are out of range.

    Backward: `g·(2x·y − 2/√π)`, and on the right a continued fraction, where that cancels.
    """
    return _erfcx(as_float(input), order=0)


@rule
def _density(x: Array) -> Array:
    return jnp.exp(-x * x / 2 - math.log(2 * math.pi) / 2)


@_density.backward
def _(g: Array, y: Array, x: Array) -> Array:
    return g * (jnp.where(y == 0, 0, -x) * y)


@elementwise(lambda g, y, x: g * _density(x), name="special.ndtr")
def ndtr(input: Array) -> Array:
    """`Φ(x)`, the standard normal distribution function, accurate in the left tail.

    Backward: `g·φ(x)`, the density.
    """
    return lax.erfc(-_ROOT_HALF * input) / 2


@rule
def _tail_ratio(x: Array, *, n: int) -> Array:
    return _tail_ratios(x, n)[-1]


@_tail_ratio.backward
def _(g: Array, y: Array, x: Array, *, n: int) -> Array:
    return g * (2 * y * (y - _tail_ratio(x, n=n + 1)))


def _hazard(x: Array) -> Array:
    """`φ(x)/Φ(x)`. On the left it is `−x` and a small rest, which all higher derivatives are of."""
    is_far = -_ROOT_HALF * x > _tail_start(x)
    far, near = jnp.where(is_far, -_ROOT_HALF * x, _tail_start(x)), jnp.where(is_far, 0, x)
    return jnp.where(is_far, _tail_ratio(far, n=1) / _ROOT_HALF - x, _density(near) / ndtr(near))


@elementwise(lambda g, y, x: g * _hazard(x), name="special.log_ndtr")
def log_ndtr(input: Array) -> Array:
    """`log Φ(x)`, accurate in both tails.

    Backward: `g·φ(x)/Φ(x)`, from a continued fraction in the left tail.
    """
    t = -_ROOT_HALF * input
    return jnp.where(input < 0, jnp.log(erfcx(t) / 2) - t * t, jnp.log1p(-ndtr(-input)))


@rule
def _quantile_slope(p: Array) -> Array:
    # `1/φ(y)` would magnify the rounding of `y` by `y²`.
    tail = jnp.where(p < 0.5, p, 1 - p)
    return jnp.where(tail == 0, jnp.inf, 1 / (tail * _hazard(-abs(ndtri(p)))))


@_quantile_slope.backward
def _(g: Array, y: Array, p: Array) -> Array:
    return g * (ndtri(p) * y * y)


@elementwise(lambda g, y, p: g * _quantile_slope(p), name="special.ndtri")
def ndtri(input: Array) -> Array:
    """The inverse of `ndtr`: the standard normal distribution's quantile.

    Backward: `g/φ(y)`, formed from the input's own tail probability.
    """
    return jax.scipy.special.ndtri(input)
