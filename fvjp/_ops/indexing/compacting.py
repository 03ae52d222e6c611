"""Between the true entries of a mask and a list of them, whose length depends on values.

Where the mask is traced the list has a fixed length. One that is too short for the mask spoils the
whole result, so that it is never taken for a complete one.
"""

from contextlib import AbstractContextManager, nullcontext
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from fvjp._core import (
    Fault,
    default_int,
    is_inexact,
    poison,
    require_size,
    staged,
)
from fvjp._jax import is_traced
from fvjp._ops.creation.factories import as_fill
from fvjp._ops.indexing.addressing import Layout, implausible, known
from fvjp._ops.indexing.gathering import take
from fvjp._ops.indexing.masking import where

GIVE_SIZE = "give size="


def spoiled(y: Array, bad: Array) -> Array:
    """`y`, or NaN if `bad`, with a NaN gradient. Integers get NA, or what stands for it."""
    return poison(y, bad) if is_inexact(y.dtype) else jnp.where(bad, implausible(y.dtype), y)


def staying_known(x: Array) -> AbstractContextManager[Any]:
    """Inside it, what is computed from a known `x` is known too, also under `jit`."""
    return nullcontext() if is_traced(x) else jax.ensure_compile_time_eval()


def count_true(mask: Array) -> Any:
    """How many entries of the mask are true: an int where they are known."""
    return _count_true(mask) if is_traced(mask) else int(np.count_nonzero(mask))


@staged
def _count_true(mask: Array) -> Array:
    return (mask != 0).sum(dtype=default_int())


def check_room(needed: Any, room: int, name: str = "size") -> Fault | None:
    """Refuse a fixed length that is less than what the values need."""
    if room < 0:
        raise ValueError(f"{name} must not be negative, but it is {room}")
    require_size([room])
    if is_traced(needed):
        return Fault(lambda: needed > room, ValueError(f"{name} is {room}, which is too small"))
    if needed > room:
        raise ValueError(f"{name} is {room}, which is too small: {needed} are needed")
    return None


def true_positions(mask: Array, size: int | None, name: str) -> tuple[Any, Any, Fault | None]:
    """The flat positions of a mask's true entries, padded with 0 to `size`, and their count."""
    count = count_true(mask)
    fault = None if size is None else check_room(count, size)
    if size is not None and is_traced(mask):
        if size == 0 and mask.size != 0:
            raise ValueError("size must be positive, since an empty result cannot show an overflow")
        return _first_true(mask, size), count, fault
    positions = np.flatnonzero(known(mask, name, GIVE_SIZE))
    return np.pad(positions, (0, 0 if size is None else size - count)), count, fault


@staged
def _first_true(mask: Array, size: int) -> Array:
    flat = mask.ravel()
    places = jnp.where(flat, jnp.cumsum(flat) - 1, size)
    return jnp.zeros(size, default_int()).at[places].set(jnp.arange(flat.size), mode="drop")


def padded(y: Array, count: Array, fill: Array | float | None, dim: int = 0) -> Array:
    """A list along `dim`, with `fill` after its first `count` entries. It must have that many."""
    if fill is not None:
        is_real = lax.broadcasted_iota(default_int(), y.shape, dim) < count
        y = where(is_real, y, as_fill(fill, y.dtype, "fill_value"))
    return spoiled(y, count > y.shape[dim])


def listed(x: Array, positions: Array, count: Array, fill: Array | float | None, dim: int) -> Array:
    """The slices of `x` at `true_positions`, padded. Those that are cut off get a NaN gradient."""
    whole = spoiled(x, count > positions.shape[0])
    return padded(take(whole, positions[:, None], Layout((dim,), dim)), count, fill, dim)


def dealt(entries: Array, mask: Array, dim: int) -> Array:
    """Along `dim`, the next of `entries` for each true place of the vector `mask`."""
    places = jnp.clip(jnp.cumsum(mask) - 1, 0, entries.shape[dim] - 1)
    return take(entries, places[:, None], Layout((dim,), dim))
