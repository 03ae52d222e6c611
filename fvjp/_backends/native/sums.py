"""Sums over a dim that is not the last, and a scaling that takes no new memory."""

import numpy as np
from jax import Array

from fvjp._backends.native.functions import fill
from fvjp._backends.native.multiplying import ceiling, rounded_up
from fvjp._backends.native.runtime import (
    LANES,
    Buffer,
    Overwritten,
    Result,
    Scratch,
    Task,
    as_doubles,
    blocks,
    doubles,
    floats,
    load,
    native,
    share,
    store,
    tasks_for,
)
from fvjp._core import DType

MOST_PARTS = 16
"""That rows are cut into, where each part leaves sums for every column."""

_ROWS_AT_ONCE = 8
"""That are summed in float32. The rest of the sum is in float64, so errors do not pile up."""
_COLUMNS_AT_ONCE = 2048
"""Their sums stay in the first cache."""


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


@native(x="matrices rows n", parts="parts matrices n")
def _sum_columns(task: Task, x: Buffer, parts: Buffer, room: Buffer, width: int) -> None:
    (matrices, rows, n), sums = x.shape, as_doubles(room)
    for number in range(*share(task, len(parts) * matrices * blocks(n, width))):
        rest, block = divmod(number, blocks(n, width))
        matrix, part = divmod(rest, len(parts))
        first, last = share(Task(part, len(parts)), rows)
        left, right = block * width, min((block + 1) * width, n)
        fill(sums, 0.0)
        for start in range(first, last, _ROWS_AT_ONCE):
            for i in range(left, right, LANES):
                run = floats(0)
                for r in range(start, min(start + _ROWS_AT_ONCE, last)):
                    run += load(x[matrix, r], i)
                store(sums, i - left, load(sums, i - left) + doubles(run))
        for i in range(left, right, LANES):
            store(parts[part, matrix], i, floats(load(sums, i - left)))


def column_sums(x: Array) -> Array:
    """From `[matrices, rows, n]` to `[matrices, n]`, in float32."""
    matrices, rows, n = x.shape
    width = min(rounded_up(n, LANES), _COLUMNS_AT_ONCE)
    strips = matrices * ceiling(n, width)
    count = tasks_for(x.size // strips, rows, MOST_PARTS // strips)
    parts, room = Result((count, matrices, n)), Scratch((2 * width,), np.uint32)
    tasks = tasks_for(x.size, count * strips)
    return added_up(_sum_columns(x, parts, room, width, tasks=tasks), np.float32)


def sum_of_rows(g: Array) -> Array:
    return column_sums(g.reshape(1, -1, g.shape[-1]))[0]


@native(x="n", factor="one")
def _scale(task: Task, x: Buffer, factor: Buffer) -> None:
    for vector in range(*share(task, blocks(len(x), LANES))):
        store(x, vector * LANES, load(x, vector * LANES) * factor[0])


def scaled_gradient(x: Array, factor: Array) -> Array:
    y = Overwritten((x.size,), x.dtype, x)
    return _scale(y, factor.reshape(1), tasks=tasks_for(x.size, x.size))
