"""Indices out of range: an error where their values are known, and NaN where they are not."""

from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.experimental import checkify

from fvjp._core.dtypes import converted, default_int, is_complex
from fvjp._core.faults import Fault
from fvjp._core.watching import watcher
from fvjp._jax import is_symbolic, is_traced


def check_indices(
    index: Array, size: int, name: str, *, negative: bool = False, ignore: int | None = None
) -> Fault | None:
    """Refuse an index outside `[0, size)`, or `[-size, size)` with `negative`, unless ignored.

    A traced index is checked here under `fvjp.checked` alone: even a `debug_check` has an effect,
    which takes the whole enclosing `jit` off its fast dispatch path. Otherwise its `Fault` is
    returned, for `guarded`.
    """
    values: Any = index if is_traced(index) else np.asarray(index)
    if values.dtype.kind not in "iu":
        raise TypeError(f"{name} must hold integers, not {values.dtype}")
    low = -size if negative else 0
    if values.size == 0:
        return None
    if is_traced(index) or is_symbolic(size):

        def where() -> Array:
            return _outside(converted(jnp.asarray(values), default_int()), low, size, ignore)

        if not watcher.place.value:
            return Fault(where, IndexError(_message(f"some {name}", size)))
        bad = where()
        culprit = jnp.where(bad, values, jnp.iinfo(values.dtype).min).max()
        checkify.check(~bad.any(), watcher.place.value + _message(name + " {}", size), culprit)
        return None
    # On a few indices, `min` and `max` would be a third of an eager call.
    if values.item(values.argmin()) < low or values.item(values.argmax()) >= size:
        bad = _outside(values, low, size, ignore)
        if bad.any():
            raise IndexError(_message(f"{name} {values[bad].ravel()[0]}", size))
    return None


def _message(index: str, size: int) -> str:
    return f"{index} is out of range for size {size}"


def _outside(index: Array, low: int, size: int, ignore: int | None) -> Array:
    bad = (index < low) | (index >= size)
    return bad if ignore is None else bad & (index != ignore)


def poison(x: Array, bad: Array) -> Array:
    """`x`, with NaN where `bad`. A product, so that it stays linear in a cotangent."""
    if is_complex(x.dtype):  # By parts, since a complex product makes NaN of an infinity.
        return lax.complex(poison(x.real, bad), poison(x.imag, bad))
    return x * jnp.where(bad, jnp.nan, 1).astype(x.dtype)
