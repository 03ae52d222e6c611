"""The distributions that PyTorch draws from in place or in `torch.distributions`."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax, random
from jax.scipy.special import digamma

from fvjp import _functions as ops
from fvjp._core import wide, widened
from fvjp._ops.layers.dropout import require_key
from fvjp._torch.aten.table import translates

_FRACTION_DEPTH = 256
"""The beta function's fraction needs about as many terms as the root of its parameters."""


def _drawn_like(input: Array, sampler: Callable[..., Array], key: Array) -> Array:
    return sampler(require_key(key), input.shape, widened(input.dtype))


translates("feature_dropout")(ops.dropout2d)


@translates("randint")
def _(high: int, size: Any, dtype: Any, key: Array, low: int = 0) -> Array:
    return ops.randint(low, high, size, key=key).data


@translates("randint_like")
def _(input: Array, high: int, dtype: Any, key: Array, low: int = 0) -> Array:
    return ops.randint(low, high, input.shape, key=key).data


@translates("randperm")
def _(n: int, dtype: Any, key: Array) -> Array:
    return ops.randperm(n, key=key).data


@translates("random.from", "random.to")
def _(input: Array, to: int, key: Array, low: int = 0) -> Array:
    return ops.randint(low, to, input.shape, key=key).data


@translates("uniform")
def _(input: Array, low: float, to: float, key: Array) -> Array:
    return low + (to - low) * ops.rand_like(input, key=key)


@translates("normal_functional")
def _(input: Array, mean: float, std: float, key: Array) -> Array:
    return mean + std * ops.randn_like(input, key=key)


@translates("log_normal")
def _(input: Array, mean: float, std: float, key: Array) -> Array:
    return jnp.exp(mean + std * _drawn_like(input, random.normal, key))


@translates("exponential")
def _(input: Array, lambd: float, key: Array) -> Array:
    # Never 0, whose logarithm `gumbel_softmax` would take.
    return jnp.maximum(_drawn_like(input, random.exponential, key), _tiny(input)) / lambd


@translates("cauchy")
def _(input: Array, median: float, sigma: float, key: Array) -> Array:
    return median + sigma * _drawn_like(input, random.cauchy, key)


@translates("geometric")
def _(input: Array, p: float, key: Array) -> Array:
    return random.geometric(require_key(key), p, input.shape)


@translates("poisson")
def _(input: Array, key: Array) -> Array:
    return random.poisson(require_key(key), input)


@translates("binomial")
def _(count: Array, prob: Array, key: Array) -> Array:
    return random.binomial(require_key(key), wide(count), wide(prob), dtype=widened(count.dtype))


@translates("_standard_gamma")
def _(input: Array, key: Array) -> Array:
    drawn = random.gamma(require_key(key), wide(input), dtype=widened(input.dtype))
    return ops.clamp_min(drawn, _tiny(input))


@translates("_sample_dirichlet")
def _(input: Array, key: Array) -> Array:
    drawn = random.dirichlet(require_key(key), wide(input), dtype=widened(input.dtype))
    return ops.clamp(drawn, _tiny(input), 1 - float(jnp.finfo(input.dtype).epsneg))


@translates("_dirichlet_grad")
def _(x: Array, alpha: Array, total: Array) -> Array:
    """`−(∂F/∂α) / (f·(1 − x))`, with the CDF `F` and the density `f` of `Beta(α, total − α)`."""
    x, alpha, beta = wide(x), wide(alpha), wide(total) - wide(alpha)
    is_low = x < (alpha + 1) / (alpha + beta + 2)  # Beyond that, the fraction for 1 − F converges.

    def fraction(alpha: Array) -> Array:
        mirrored = zip((x, alpha, beta), (1 - x, beta, alpha))
        return _beta_fraction(*(jnp.where(is_low, low, high) for low, high in mirrored))

    value, slope = jax.jvp(fraction, (alpha,), (jnp.ones_like(alpha),))
    log_slope = jnp.log(x) - digamma(alpha) + digamma(alpha + beta)
    return jnp.where(is_low, -x, x) * (value * log_slope + slope)


def _beta_fraction(x: Array, a: Array, b: Array) -> Array:
    """The incomplete beta function over `xᵃ·(1 − x)ᵇ/B(a, b)`, by its continued fraction."""

    def two_terms(i: Array, tail: Array) -> Array:
        m = (_FRACTION_DEPTH - 1 - i).astype(x.dtype)
        even = (m + 1) * (b - m - 1) * x / ((a + 2 * m + 1) * (a + 2 * m + 2))
        odd = -(a + m) * (a + b + m) * x / ((a + 2 * m) * (a + 2 * m + 1))
        return 1 + odd / (1 + even / tail)

    return 1 / (a * lax.fori_loop(0, _FRACTION_DEPTH, two_terms, jnp.ones_like(x)))


def _tiny(x: Array) -> float:
    return float(jnp.finfo(x.dtype).tiny)
