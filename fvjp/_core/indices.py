"""Indices out of range: an error where their values are known, and NaN where they are not."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.experimental import checkify

from fvjp._core.dtypes import default_int, is_integer
from fvjp._core.watching import watcher


def check_indices(
    index: Array, size: int, name: str, *, negative: bool = False, ignore: int | None = None
) -> None:
    """Refuse an index outside `[0, size)`, or `[-size, size)` with `negative`, unless ignored.

    A traced index is checked under `fvjp.checked` alone: even a `debug_check` has an effect,
    which takes the whole enclosing `jit` off its fast dispatch path.
    """
    dtype = jax.dtypes.result_type(index)
    if not is_integer(dtype):
        raise TypeError(f"{name} must hold integers, not {dtype}")
    if not np.size(index):
        return
    low = -size if negative else 0
    message = f"{name} {{}} is out of range for size {size}"
    if isinstance(index, jax.core.Tracer):
        if watcher.place.value:
            index = index.astype(default_int())
            bad = _outside(index, low, size, ignore)
            culprit = jnp.where(bad, index, jnp.iinfo(index.dtype).min).max()
            checkify.check(~bad.any(), watcher.place.value + message, culprit)
        return
    values = np.asarray(index)
    if values.min() < low or values.max() >= size:
        bad = _outside(values, low, size, ignore)
        if bad.any():
            raise IndexError(message.format(values[bad].flat[0]))


def _outside(index: Array, low: int, size: int, ignore: int | None) -> Array:
    bad = (index < low) | (index >= size)
    return bad if ignore is None else bad & (index != ignore)


def poison(x: Array, bad: Array) -> Array:
    """`x`, with NaN where `bad`. A product, so that it stays linear in a cotangent."""
    return x * jnp.where(bad, jnp.nan, 1).astype(x.dtype)
