"""Evaluates the polynomials that approximate special functions."""

from collections.abc import Sequence
from functools import reduce

from jax import Array


def horner(coefficients: Sequence[float], x: Array) -> Array:
    """The polynomial with these coefficients, highest first. `jnp.polyval` would be a loop."""
    first, second, *rest = coefficients
    return reduce(lambda total, coefficient: total * x + coefficient, rest, first * x + second)
