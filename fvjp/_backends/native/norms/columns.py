"""The forward pass of norms whose images lie channels last.

The loops only sum. XLA computes the entries, so it can fuse them with an activation and a residual.
"""

import numpy as np
from jax import Array

from fvjp._backends.native.functions import fill
from fvjp._backends.native.images.entrywise import ROWS_AT_ONCE
from fvjp._backends.native.norms.channels import Channels
from fvjp._backends.native.norms.moments import record, statistics_for
from fvjp._backends.native.runtime import (
    LANES,
    Buffer,
    Result,
    Task,
    as_doubles,
    doubles,
    load,
    native,
    prefetch,
    share,
    store,
    tasks_for,
    viewed,
)
from fvjp._backends.native.sums import MOST_PARTS
from fvjp._ops.layers.standardize import Statistics


@native(x="examples rows n", parts="examples parts two twice_n")
def _column_moments(task: Task, x: Buffer, parts: Buffer) -> None:
    """The sums of each column's deviations from its first entry, and of their squares."""
    example, part = divmod(task.number, parts.shape[1])
    rows, found = x[example], as_doubles(parts[example, part])
    first, last = share(Task(part, parts.shape[1]), len(rows))
    fill(viewed(found), 0.0)
    for start in range(first, last, ROWS_AT_ONCE):
        for i in range(0, rows.shape[1], LANES):
            origin, sums, squares = doubles(load(rows[0], i)), load(found[0], i), load(found[1], i)
            for r in range(start, min(start + ROWS_AT_ONCE, last)):
                prefetch(rows, (r + ROWS_AT_ONCE) * rows.shape[1] + i, 1)
                deviation = doubles(load(rows[r], i)) - origin
                sums += deviation
                squares += deviation * deviation
            store(found[0], i, sums)
            store(found[1], i, squares)


@native(x="examples rows n", parts="examples parts two twice_n", found="groups")
def _column_statistics(task: Task, x: Buffer, parts: Buffer, found: Statistics, eps: float) -> None:
    examples, rows, n = x.shape
    moments, inner = as_doubles(parts), examples * n // len(found.var)
    for group in range(*share(task, len(found.var))):
        example, first = divmod(group * inner, n)
        origin, shift, square = x[example, 0, first], 0.0, 0.0
        for column in range(first, first + inner):
            sums, squares, gap = 0.0, 0.0, np.float64(x[example, 0, column]) - origin
            for part in range(parts.shape[1]):
                sums += moments[example, part, 0, column]
                squares += moments[example, part, 1, column]
            shift += sums / rows + gap
            square += squares / rows + gap * (2 * sums / rows + gap)
        record(found, group, origin, shift / inner, square / inner, eps)


def parts_of(columns: Array) -> int:
    return tasks_for(columns[0].size, columns.shape[1], MOST_PARTS)


def forward(
    x: Array, gain: Array, shift: Array, eps: float, channels: Channels
) -> tuple[Array, list[Array]]:
    columns = channels.as_columns(x)
    (examples, _, n), parts = columns.shape, parts_of(columns)
    room = Result((examples, parts, 2, 2 * n), np.uint32)
    moments = _column_moments(columns, room, tasks=examples * parts)
    statistics = statistics_for(examples * channels.groups)
    found = _column_statistics(columns, moments, statistics, eps, tasks=1)
    pivot, rest, scale = map(channels.per_column, found[:3])
    y = ((columns - pivot) - rest) * (scale * gain.ravel()) + shift.ravel()
    return channels.image.from_rows(y.astype(x.dtype), x.shape), found
