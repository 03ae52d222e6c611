"""Bags of a table's rows, each row added where it belongs without being gathered first.

A task owns some rows of the result, and goes through all the entries for those that land there.
"""

from typing import Any

import numpy as np
from jax import Array

from fvjp._backends.native.functions import fill
from fvjp._backends.native.runtime import (
    LANES,
    THREADS,
    Buffer,
    Result,
    Task,
    load,
    native,
    share,
    store,
    tasks_for,
    viewed,
    where,
)


def _tasks(table: Array, sources: Array, size: int) -> int:
    return tasks_for((len(sources) + size) * table.shape[1], size, THREADS)


@native(table="rows n", sources="entries", targets="entries", factors="entries", y="bags n")
def _add(
    task: Task, table: Buffer, sources: Buffer, targets: Buffer, factors: Buffer, y: Buffer
) -> None:
    first, stop = share(task, len(y))
    fill(viewed(y[first:stop]), 0.0)
    for entry in range(len(sources)):
        if first <= targets[entry] < stop and 0 <= sources[entry] < len(table):
            row, sums, factor = table[sources[entry]], y[targets[entry]], factors[entry]
            for i in range(0, len(row), LANES):
                store(sums, i, load(sums, i) + load(row, i) * factor)


def add_rows(
    table: Array, sources: Array, targets: Array, factors: Array, *, size: int, run: int | None
) -> Any:
    y = Result((size, table.shape[1]))
    return _add(table, sources, targets, factors, y, tasks=_tasks(table, sources, size))


@native(table="rows n", sources="entries", targets="entries", winners="bags n", maxima="bags n")
def _win(
    task: Task, table: Buffer, sources: Buffer, targets: Buffer, winners: Buffer, maxima: Buffer
) -> None:
    first, stop = share(task, len(winners))
    fill(viewed(winners[first:stop]), -1)
    for entry in range(len(sources)):
        source, bag = sources[entry], targets[entry]
        if first <= bag < stop and 0 <= source < len(table):
            for i in range(0, table.shape[1], LANES):
                x, best = load(table[source], i), load(maxima[bag], i)
                winner = load(winners[bag], i)
                wins = (winner < 0) | (x > best) | ((x != x) & (best == best))
                store(maxima[bag], i, where(wins, x, best))
                store(winners[bag], i, where(wins, source, winner))


def winning_rows(table: Array, sources: Array, targets: Array, *, size: int) -> Any:
    if len(table) >= 2**31:
        return NotImplemented
    shape, tasks = (size, table.shape[1]), _tasks(table, sources, size)
    winners, _ = _win(table, sources, targets, Result(shape, np.int32), Result(shape), tasks=tasks)
    return winners.astype(sources.dtype)
