"""Dropout's draws: the very bits of JAX's own generator, Threefry, a vector at a time."""

import math
from typing import Any

import jax
import numpy as np
from jax import Array

from fvjp._backends.native.runtime import (
    LANES,
    Buffer,
    Result,
    Task,
    Vector,
    blocks,
    compiled,
    integers,
    lanes,
    native,
    reinterpreted,
    share,
    store,
    tasks_for,
    where,
    words,
)
from fvjp._core import Shape
from fvjp._jax import is_key
from fvjp._jax.versions import draws_by_position

_ROTATIONS = (13, 15, 26, 6), (17, 29, 16, 24)
_PARITY = 0x1BD11BDA


@compiled
def _four_rounds(a: Vector, b: Vector, rotations: tuple[int, ...]) -> tuple[Vector, Vector]:
    for bits in rotations:
        a += b
        b = ((b << bits) | (b >> (32 - bits))) ^ a
    return a, b


@compiled
def _threefry(key: Buffer, high: Vector, low: Vector) -> Vector:
    k0, k1 = key[0], key[1]
    k2 = k0 ^ k1 ^ _PARITY
    a, b = _four_rounds(high + k0, low + k1, _ROTATIONS[0])
    a, b = _four_rounds(a + k1, b + (k2 + 1), _ROTATIONS[1])
    a, b = _four_rounds(a + k2, b + (k0 + 2), _ROTATIONS[0])
    a, b = _four_rounds(a + k0, b + (k1 + 3), _ROTATIONS[1])
    a, b = _four_rounds(a + k1, b + (k2 + 4), _ROTATIONS[0])
    return (a + k2) ^ (b + (k0 + 5))


@native(key="two", found="n")
def _bernoulli(task: Task, key: Buffer, p: Buffer, found: Buffer) -> None:
    # Four vectors at a time, since each is one long chain of instructions.
    for block in range(*share(task, blocks(len(found), 4 * LANES))):
        start, probability = 4 * LANES * block, p[0]
        high, low = words(start >> 32), words(lanes()) + start
        first, second = _threefry(key, high, low), _threefry(key, high, low + LANES)
        third, fourth = _threefry(key, high, low + 2 * LANES), _threefry(key, high, low + 3 * LANES)
        for i, bits in enumerate((first, second, third, fourth)):
            uniform = reinterpreted((bits >> 9) | 0x3F800000) - 1
            store(found, start + i * LANES, where(uniform < probability, integers(1), 0))


def draw_bools(key: Array, p: Array, *, shape: Shape) -> Any:
    key = key if is_key(key) else jax.random.wrap_key_data(key)
    if not draws_by_position(key):
        return NotImplemented
    size = math.prod(shape)
    tasks = tasks_for(4 * size, size)
    return _bernoulli(
        jax.random.key_data(key), p.reshape(1), Result((size,), np.bool_), tasks=tasks
    ).reshape(shape)
