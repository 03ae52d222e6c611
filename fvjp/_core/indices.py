"""Indices out of range: an error where their values are known, and NaN where they are not."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.experimental import checkify

from fvjp._core.dtypes import default_int
from fvjp._core.watching import watcher


def check_indices(
    index: Array, size: int, name: str, *, negative: bool = False, ignore: int | None = None
) -> None:
    """Refuse an index outside `[0, size)`, or `[-size, size)` with `negative`, unless ignored.

    A traced index is checked under `fvjp.checked` alone: even a `debug_check` has an effect,
    which takes the whole enclosing `jit` off its fast dispatch path.
    """
    is_traced = isinstance(index, jax.core.Tracer)
    values: Any = index if is_traced else np.asarray(index)
    if values.dtype.kind not in "iu":
        raise TypeError(f"{name} must hold integers, not {values.dtype}")
    low = -size if negative else 0
    if not values.size:
        return
    if is_traced:
        if watcher.place.value:
            values = values.astype(default_int())
            bad = _outside(values, low, size, ignore)
            culprit = jnp.where(bad, values, jnp.iinfo(values.dtype).min).max()
            checkify.check(~bad.any(), watcher.place.value + _message(name, "{}", size), culprit)
        return
    # On a few indices, `min` and `max` would be a third of an eager call.
    if values.item(values.argmin()) < low or values.item(values.argmax()) >= size:
        bad = _outside(values, low, size, ignore)
        if bad.any():
            raise IndexError(_message(name, values[bad].ravel()[0], size))


def _message(name: str, value: object, size: int) -> str:
    return f"{name} {value} is out of range for size {size}"


def _outside(index: Array, low: int, size: int, ignore: int | None) -> Array:
    bad = (index < low) | (index >= size)
    return bad if ignore is None else bad & (index != ignore)


def poison(x: Array, bad: Array) -> Array:
    """`x`, with NaN where `bad`. A product, so that it stays linear in a cotangent."""
    return x * jnp.where(bad, jnp.nan, 1).astype(x.dtype)
