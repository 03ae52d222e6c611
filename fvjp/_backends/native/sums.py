"""Sums over the first dim, and a scaling that takes no new memory."""

from typing import Any

import numpy as np
from jax import Array

from fvjp._backends.native.functions import fill
from fvjp._backends.native.runtime import (
    LANES,
    Buffer,
    Overwritten,
    Result,
    Task,
    blocks,
    floats,
    load,
    native,
    share,
    store,
    tasks_for,
)
from fvjp._core import DType
from fvjp._core.kernel import shapes_channels_last
from fvjp._jax import channels_last

MOST_PARTS = 16
"""That rows are cut into, where each part leaves sums for every column."""


@native(parts="parts n", sums="n")
def _add_up(task: Task, parts: Buffer, sums: Buffer) -> None:
    for vector in range(*share(task, blocks(len(sums), LANES))):
        whole = floats(0)
        for part in range(len(parts)):
            whole += load(parts[part], vector * LANES)
        store(sums, vector * LANES, whole)


def added_up(parts: Array, dtype: DType) -> Array:
    """The sum over the first dim. XLA's own is several times slower, and has to be compiled."""
    if len(parts) == 1:
        return parts[0].astype(dtype)
    flat = parts.reshape(len(parts), -1)
    sums, tasks = Result(flat.shape[1:], dtype), tasks_for(flat.size, flat.shape[1] // LANES)
    return _add_up(flat, sums, tasks=tasks).reshape(parts.shape[1:])


@native(g="rows n", parts="tasks n")
def _sum_rows(task: Task, g: Buffer, parts: Buffer) -> None:
    sums, (first, last) = parts[task.number], share(task, len(g))
    fill(sums, 0.0)
    for start in range(first, last, 8):
        for i in range(0, len(sums), LANES):
            run = floats(0)
            for r in range(start, min(start + 8, last)):
                run += load(g[r], i)
            store(sums, i, load(sums, i) + run)


def sum_of_rows(g: Array) -> Array:
    rows = g.reshape(-1, g.shape[-1])
    tasks = tasks_for(g.size, len(rows), MOST_PARTS)
    return added_up(_sum_rows(rows, Result((tasks, g.shape[-1])), tasks=tasks), np.float32)


def sum_of_channels(g: Array) -> Any:
    return sum_of_rows(channels_last(g)) if g.shape in shapes_channels_last() else NotImplemented


@native(x="n", factor="one")
def _scale(task: Task, x: Buffer, factor: Buffer) -> None:
    for vector in range(*share(task, blocks(len(x), LANES))):
        store(x, vector * LANES, load(x, vector * LANES) * factor[0])


def scaled_gradient(x: Array, factor: Array) -> Array:
    y = Overwritten((x.size,), x.dtype, x)
    return _scale(y, factor.reshape(1), tasks=tasks_for(x.size, x.size))
