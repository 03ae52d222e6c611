"""The modified Bessel functions of the first kind, plain and scaled by `e^−|x|`."""

import math

import jax.numpy as jnp
from jax import Array, lax

from fvjp._core import op
from fvjp._ops.elementwise.operands import as_float
from fvjp._ops.elementwise.polynomials import horner
from fvjp._ops.special.series import even_series, every_order


@every_order
def _i0(x: Array, *, order: int) -> Array:
    # The derivatives of Bessel's equation give a recurrence, which cancels near 0.
    scaled = [lax.bessel_i0e(x), lax.bessel_i1e(x)]
    for n in range(order - 1):
        scaled.append(scaled[n] + (n * scaled[n - 1] - (n + 1) * scaled[n + 1]) / x)
    half = jnp.exp(abs(x) / 2)  # The exponential overflows before the product does.
    far = jnp.where(jnp.isinf(x), x if order % 2 else abs(x), scaled[order] * half * half)
    reach = 2 + order
    near = even_series(lambda k: 1 / (2**k * math.factorial(k)) ** 2, x, order, reach)
    return jnp.where(abs(x) < reach, near, far)


@op(aliases=["special.i0"])
def i0(input: Array) -> Array:
    """The modified Bessel function `I₀`.

    Backward: `g·I₁(x)`.
    """
    return _i0(as_float(input), order=0)


@op(name="special.i1")
def i1(input: Array) -> Array:
    """The modified Bessel function `I₁`.

    Backward: `g·(I₀(x) − y/x)`, and near 0 its series, as for every higher derivative.
    """
    return _i0(as_float(input), order=1)


def _by_quadrature(x: Array, degree: int, order: int, nodes: int) -> Array:
    """A derivative of the mean of `e^(x·(cos θ − 1))·cos(degree·θ)`, by the midpoint rule.

    On a periodic function that converges faster than any power of `nodes`.
    """
    total = jnp.zeros_like(x)
    for node in reversed(range(nodes)):
        angle = math.pi * (node + 0.5) / nodes
        rate = math.cos(angle) - 1
        total += rate**order * math.cos(degree * angle) / nodes * jnp.exp(rate * x)
    return total


def _by_expansion(x: Array, degree: int, order: int, terms: int) -> Array:
    """The same derivative from Hankel's expansion for large `x`, term by term."""
    coefficients, hankel = [], 1 / math.sqrt(2 * math.pi)
    for k in range(terms):
        coefficients.append(hankel * math.prod(-(k + 0.5 + n) for n in range(order)))
        hankel *= ((2 * k + 1) ** 2 - 4 * degree**2) / (8 * (k + 1))
    return horner(coefficients[::-1], 1 / x) * lax.rsqrt(x) * (1 / x) ** order


@every_order
def _scaled_bessel(x: Array, *, degree: int, order: int) -> Array:
    if order == 0:
        return lax.bessel_i1e(x) if degree else lax.bessel_i0e(x)
    # From `reach` on, the expansion's terms fall below a rounding before they grow again.
    digits = -math.log(jnp.finfo(x.dtype).eps)
    reach, terms = round(0.7 * digits) + 2 + 2 * order, round(0.55 * digits) + 1 + order
    near = _by_quadrature(abs(x), degree, order, nodes=reach)
    found = jnp.where(abs(x) < reach, near, _by_expansion(abs(x), degree, order, terms))
    return found * jnp.sign(x) if (degree + order) % 2 else found


@op(name="special.i0e")
def i0e(input: Array) -> Array:
    """`e^−|x|·I₀(x)`.

    Backward: `g·(i1e(x) − sign(x)·y)`, so 0 at the kink, in a form that does not cancel far out.
    """
    return _scaled_bessel(as_float(input), degree=0, order=0)


@op(name="special.i1e")
def i1e(input: Array) -> Array:
    """`e^−|x|·I₁(x)`.

    Backward: `g·(i0e(x) − sign(x)·y − y/x)`, in a form that cancels neither at 0 nor far out.
    """
    return _scaled_bessel(as_float(input), degree=1, order=0)
