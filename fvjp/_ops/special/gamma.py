"""The logarithm of the gamma function, and its derivatives."""

import math

import jax.numpy as jnp
from jax import Array, lax

from fvjp._ops.elementwise.form import elementwise
from fvjp._ops.elementwise.polynomials import horner

_FAR = 8
"""The gamma functions' asymptotic series hold from here on. Nearer 0, a recurrence is used."""
_LGAMMA_AT_2 = (
    *(0.000570346922, -0.00131276862, 0.00287882691, -0.00736634468),
    *(0.0205816306, -0.0673532729, 0.322467018, 0.422784343),
)
"""A fit of `lgamma(2 + z)/z` for `|z| ≤ 1/2`, within a rounding of float32."""
_DIGAMMA_SERIES = (-3617 / 8160, 1 / 12, -691 / 32760, 1 / 132, -1 / 240, 1 / 252, -1 / 120, 1 / 12)
"""`B₂ₖ/2k`, from the Bernoulli numbers."""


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
    # Reduced before π comes in, so that no rounding moves the poles.
    angle = math.pi * jnp.where(x < 0, x - jnp.rint(x), 0.5)
    cotangent = jnp.where(angle == 0, jnp.nan, jnp.cos(angle) / jnp.sin(angle))
    return jnp.where(x < 0, positive - math.pi * cotangent, positive)


@elementwise(lambda g, y, x: g * _digamma(x), aliases=["special.gammaln"])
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
