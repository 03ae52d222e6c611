"""Maxima and minima that pass NaN on.

XLA may run `jnp.maximum`, `jnp.minimum`, `jnp.clip` and `x.max()` in a library that skips NaN. It
never does that to a selection, so formulas spell them with these.
"""

from typing import Any

import jax.numpy as jnp
from jax import Array

from fvjp._core.dims import Shape
from fvjp._core.dtypes import is_floating


def larger(a: Array, b: Any) -> Array:
    return jnp.where((a > b) | (a != a), a, b)


def smaller(a: Array, b: Any) -> Array:
    return jnp.where((a < b) | (a != a), a, b)


def clipped(x: Array, low: Any, high: Any) -> Array:
    """`x` within bounds that are not NaN themselves."""
    return jnp.where(x < low, low, jnp.where(x > high, high, x))


def extremum(x: Array, dims: int | Shape, *, largest: bool = True) -> Array:
    """The maximum or the minimum over `dims`, which are kept."""
    y = x.max(dims, keepdims=True) if largest else x.min(dims, keepdims=True)
    if not is_floating(x.dtype):
        return y
    return jnp.where(jnp.isnan(x).any(dims, keepdims=True), jnp.nan, y)
