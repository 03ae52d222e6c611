"""What the special functions share: a rule for each order of derivative, and series near zero.

Differentiating a formula again brings back the cancellation that it was written to avoid. So a
function here is a formula for its derivative of any order, and the next order is its backward.
"""

import itertools
import math
from collections.abc import Callable
from typing import Any

import jax.numpy as jnp
from jax import Array

from fvjp._core import Rule, rule
from fvjp._ops.elementwise.polynomials import horner


def every_order(derivative: Callable[..., Array]) -> Rule[Any]:
    """The rule for `derivative(x, *, order, ...)`, of which order 0 is the function itself."""
    paired = rule(derivative)

    @paired.backward
    def _(g: Array, y: Array, x: Array, *, order: int, **options: Any) -> Array:
        return g * paired(x, order=order + 1, **options)

    return paired


def even_series(coefficient: Callable[[int], float], x: Array, order: int, reach: float) -> Array:
    """A derivative of `Σ coefficient(k)·x²ᵏ`, with the terms that matter for `|x| ≤ reach`."""
    terms: list[float] = []
    for count, k in enumerate(itertools.count((order + 1) // 2)):
        terms.append(coefficient(k) * math.perm(2 * k, order))
        if abs(terms[-1] / terms[0]) * reach ** (2 * count) < float(jnp.finfo(x.dtype).eps) / 8:
            break
    total = horner(terms[::-1], x * x)
    return x * total if order % 2 else total


def sin_cos_pi(x: Array) -> tuple[Array, Array]:
    """`sin(πx)` and `cos(πx)`. `x` is reduced before π comes in, so no rounding moves a zero."""
    whole = jnp.rint(x.real)
    rest, sign = x - whole, jnp.where(whole / 2 == jnp.floor(whole / 2), 1, -1)
    to_half = 0.5 - jnp.where(rest.real < 0, -rest, rest)
    return sign * jnp.sin(math.pi * rest), sign * jnp.sin(math.pi * to_half)
