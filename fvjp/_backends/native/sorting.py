"""The stable order of rows of 32-bit keys."""

from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array

from fvjp._backends.native.functions import fill
from fvjp._backends.native.runtime import (
    LANES,
    Buffer,
    Scratch,
    Task,
    compiled,
    integers,
    lanes,
    like,
    load,
    native,
    share,
    store,
    tasks_for,
    viewed,
    where,
)

_SHORT = 256
"""Up to this length, comparing all pairs a vector at a time beats four passes of a radix sort."""

_DIGITS, _BASE = 4, 256


@compiled
def _by_counting(keys: Buffer, order: Buffer, ranks: Buffer) -> None:
    """An entry's rank is the number of those that are smaller, or equal and earlier."""
    for start in range(0, len(keys), LANES):
        own, rank = load(keys, start), integers(0)
        stop = min(start + LANES, len(keys))
        for j in range(start):
            rank = where(own >= keys[j], rank + 1, rank)
        for j in range(start, stop):
            rank = where(
                (own > keys[j]) | ((own == keys[j]) & (lanes() > j - start)), rank + 1, rank
            )
        for j in range(stop, len(keys)):
            rank = where(own > keys[j], rank + 1, rank)
        store(ranks, start, rank)
    for i in range(len(keys)):
        order[ranks[i]] = i


@compiled
def _digit(key: int, place: int) -> int:
    return ((key + 2**31) >> (8 * place)) & (_BASE - 1)


@compiled
def _by_radix(keys: Buffer, order: Buffer, pairs: Buffer, starts: Buffer) -> None:
    """`pairs[side, i]` is a key and its position. Each pass moves them to the other side."""
    fill(viewed(starts), 0)
    for i in range(len(keys)):
        pairs[0, i, 0], pairs[0, i, 1] = keys[i], i
        for place in range(_DIGITS):
            starts[place, _digit(keys[i], place)] += 1
    side = 0
    for place in range(_DIGITS):
        ends, before = starts[place], 0
        if ends[_digit(keys[0], place)] == len(keys):
            continue
        for digit in range(_BASE):
            ends[digit], before = before, before + ends[digit]
        source, target = pairs[side], pairs[1 - side]
        for i in range(len(keys)):
            key, position = source[i, 0], source[i, 1]
            at = ends[_digit(key, place)]
            ends[_digit(key, place)], target[at, 0], target[at, 1] = at + 1, key, position
        side = 1 - side
    for i in range(len(keys)):
        order[i] = pairs[side, i, 1]


@native(keys="rows n", order="rows n", pairs="two n two")
def _order(task: Task, keys: Buffer, order: Buffer, pairs: Buffer, starts: Buffer) -> None:
    for r in range(*share(task, len(keys))):
        if keys.shape[1] <= _SHORT:
            _by_counting(keys[r], order[r], viewed(pairs))
        else:
            _by_radix(keys[r], order[r], viewed(pairs, 2, keys.shape[1], 2), starts)


def stable_order(keys: Array, *, dim: int) -> Any:
    if keys.dtype != np.int32 or keys.shape[dim] >= 2**31:
        return NotImplemented
    moved = jnp.moveaxis(keys, dim, -1)
    rows = moved.reshape(-1, keys.shape[dim])
    scratch = Scratch((2, rows.shape[1], 2), np.int32), Scratch((_DIGITS, _BASE), np.int32)
    order = _order(rows, like(rows), *scratch, tasks=tasks_for(16 * keys.size, len(rows)))
    return jnp.moveaxis(order.reshape(moved.shape), -1, dim)
