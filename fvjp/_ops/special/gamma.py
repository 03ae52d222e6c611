"""The logarithm of the gamma function, and its derivatives."""

import math

import jax.numpy as jnp
from jax import Array, lax
from numpy.polynomial import Polynomial

from fvjp._core import MOST_STEPS, op, require_at_most, wide
from fvjp._ops.elementwise.form import elementwise
from fvjp._ops.elementwise.operands import as_float, refuse_bool
from fvjp._ops.elementwise.polynomials import horner
from fvjp._ops.reductions import sums
from fvjp._ops.special.series import every_order, sin_cos_pi

_FAR = 8
"""The gamma functions' asymptotic series hold from here on. Nearer 0, a recurrence is used."""
_LGAMMA_AT_2 = (
    *(0.000570346922, -0.00131276862, 0.00287882691, -0.00736634468),
    *(0.0205816306, -0.0673532729, 0.322467018, 0.422784343),
)
"""A fit of `lgamma(2 + z)/z` for `|z| ≤ 1/2`, within a rounding of float32."""
_DIGAMMA_SERIES = (-3617 / 8160, 1 / 12, -691 / 32760, 1 / 132, -1 / 240, 1 / 252, -1 / 120, 1 / 12)
"""`B₂ₖ/2k`, from the Bernoulli numbers."""
_HIGHEST_ORDER = 1 << 7
"""Of `polygamma`. Soon after it, `n!` overflows float64."""


def _lgamma_near(x: Array) -> Array:
    """From `Γ(2 + z)`, by `Γ(x + 1) = x·Γ(x)`."""
    whole = jnp.rint(x)
    z = x - whole
    factors = jnp.ones_like(x)
    for k in range(-_FAR, _FAR):
        factors *= jnp.where(whole <= k if k < 2 else whole > k, z + k, 1)
    return z * horner(_LGAMMA_AT_2, z) + jnp.where(whole < 2, -1, 1) * jnp.log(jnp.abs(factors))


def _digamma(x: Array) -> Array:
    """`ψ(x)`. XLA's own loses most of a digit near its positive zero."""
    mirrored = jnp.where(x < 0, 1 - x, x)
    far = mirrored + _FAR
    inverse_square = jnp.square(1 / far)
    steps = inverse_square * horner(_DIGAMMA_SERIES, inverse_square) + 0.5 / far
    for k in reversed(range(1, _FAR)):
        steps += 1 / (mirrored + k)
    positive = jnp.log(far) - steps - 1 / mirrored
    sin, cos = sin_cos_pi(x)
    return jnp.where(x < 0, positive - math.pi * jnp.where(sin == 0, jnp.nan, cos / sin), positive)


def _inverse_powers(x: Array, n: int) -> Array:
    """`n!·Σₖ 1/(x + k)ⁿ⁺¹` for `x ≥ 0`, in units of `(n − 1)!/xⁿ`, which keep it in range."""
    *ratios, last = (1 / (1 + k / x) for k in range(1, _FAR + 1))
    near = n / x * (sum(ratio ** (n + 1) for ratio in reversed(ratios)) + 1)
    # The other terms' sum is Euler and Maclaurin's.
    steps = range(2 * len(_DIGAMMA_SERIES), 0, -2)
    series = [b * k * math.comb(k + n - 1, k) for b, k in zip(_DIGAMMA_SERIES, steps)]
    inverse = 1 / (x + _FAR)
    far = last**n * (horner([*series, 1], inverse * inverse) + n / 2 * inverse)
    return (math.exp(math.lgamma(n) / n) / x) ** n * (near + far)


def _periodic_powers(x: Array, n: int) -> Array:
    """The same sum over all whole `k`: a derivative of `π·cot(πx)`, which is a polynomial in it."""
    polynomial = Polynomial([0, math.pi / 2])
    for k in range(1, n + 1):
        polynomial = Polynomial([1, 0, 1]) * polynomial.deriv() * (math.pi / 2 / k)
    sin, cos = sin_cos_pi(x)
    # Its size is put in last, since the larger coefficients overflow before the value does.
    scaled = horner(polynomial.coef[::-1].tolist(), cos / sin)
    return jnp.where(scaled == 0, 0, scaled * (math.factorial(n) * 2.0 ** (n + 1)))


@every_order
def _polygamma(x: Array, *, order: int) -> Array:
    if order == 0:
        return _digamma(x)
    sign, powers = (-1) ** (order + 1), _inverse_powers(jnp.where(x < 0, 1 - x, abs(x)), order)
    return jnp.where(x < 0, sign * _periodic_powers(x, order) - powers, sign * powers)


@op(aliases=["special.digamma", "special.psi"])
def digamma(input: Array) -> Array:
    """`ψ(x)`, the derivative of `lgamma`. It is `∓inf` at `±0`, and NaN at the other poles.

    Backward: `g·polygamma(1, x)`.
    """
    return _polygamma(as_float(input), order=0)


@op(aliases=["special.polygamma"])
def polygamma(n: int, input: Array) -> Array:
    """The `n`-th derivative of `digamma`. At a pole it is the limit from the right.

    Backward: `g·polygamma(n + 1, x)`.
    """
    if n < 0:
        raise ValueError(f"n must not be negative, but it is {n}")
    require_at_most(_HIGHEST_ORDER, "n", n)
    return _polygamma(as_float(input), order=n)


@elementwise(lambda g, y, x: g * digamma(x), aliases=["special.gammaln"])
def lgamma(input: Array) -> Array:
    """`log |Γ(x)|`.

    Backward: `g·ψ(x)`, the digamma function.
    """
    if input.dtype != jnp.float32:
        return lax.lgamma(input)
    # XLA's own is off by a hundred roundings near its zeros, which float32 cannot spare.
    is_near = jnp.abs(input) < _FAR
    near, far = jnp.where(is_near, input, 2), jnp.where(is_near, _FAR, input)
    return jnp.where(is_near, _lgamma_near(near), lax.lgamma(far))


@op(aliases=["special.multigammaln"])
def mvlgamma(input: Array, p: int) -> Array:
    """The logarithm of the multivariate gamma function of dimension `p`, for `x > (p − 1)/2`.

    Backward: `g·Σⱼ ψ(x − j/2)`, over `j` from 0 to `p − 1`.
    """
    refuse_bool(input=input)
    if p < 1:
        raise ValueError(f"p must be at least 1, not {p}")
    require_at_most(MOST_STEPS, "p", p)
    x = as_float(input)
    terms = lgamma(wide(x)[..., None] - jnp.arange(p, dtype=wide(x).dtype) / 2)
    return (sums.sum(terms, -1) + p * (p - 1) / 4 * math.log(math.pi)).astype(x.dtype)
