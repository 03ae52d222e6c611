"""Norms over the last dims, where each entry of a row has its own weight."""

import numpy as np
from jax import Array

from fvjp._backends.native.functions import RUN, fetch_next, fill
from fvjp._backends.native.norms.moments import (
    add_moments,
    normalized,
    record,
    statistics_for,
)
from fvjp._backends.native.runtime import (
    LANES,
    Buffer,
    Result,
    Task,
    doubles,
    floats,
    like,
    load,
    native,
    share,
    store,
    tasks_for,
    total,
    viewed,
)
from fvjp._backends.native.sums import MOST_PARTS, added_up
from fvjp._ops.layers.standardize import Statistics


@native(x="rows n", weight="n", bias="n", y="rows n", found="rows")
def _rows(
    task: Task,
    x: Buffer,
    weight: Buffer,
    bias: Buffer,
    y: Buffer,
    found: Statistics,
    eps: float,
    centre: bool,
) -> None:
    n = len(weight)
    for r in range(*share(task, len(x))):
        origin = x[r, 0] if centre else np.float32(0)
        sums, squares = add_moments(x[r], origin, doubles(0), doubles(0))
        record(found, r, origin, total(sums) / n if centre else 0.0, total(squares) / n, eps)
        pivot, rest, scale = found.pivot[r], found.rest[r], found.scale[r]
        for i in range(0, n, LANES):
            fetch_next(x[r], i)
            fetch_next(y[r], i)
            store(
                y[r], i, normalized(x[r], i, pivot, rest, scale) * load(weight, i) + load(bias, i)
            )


@native(g="rows n", x="rows n", found="rows", weight="n", dx="rows n", parts="tasks two n")
def _rows_backward(
    task: Task,
    g: Buffer,
    x: Buffer,
    found: Statistics,
    weight: Buffer,
    dx: Buffer,
    parts: Buffer,
    centre: bool,
) -> None:
    n, dweight, dbias = len(weight), parts[task.number, 0], parts[task.number, 1]
    fill(viewed(parts[task.number]), 0.0)
    for r in range(*share(task, len(x))):
        pivot, rest, scale = found.pivot[r], found.rest[r], found.scale[r]
        mean, along = 0.0, 0.0
        for start in range(0, n, RUN):
            sums = products = floats(0)
            for i in range(start, min(start + RUN, n), LANES):
                each, normal = load(g[r], i), normalized(x[r], i, pivot, rest, scale)
                fetch_next(g[r], i)
                fetch_next(dx[r], i)
                pulled = each * load(weight, i)
                sums += pulled
                products += pulled * normal
                store(dweight, i, load(dweight, i) + each * normal)
                store(dbias, i, load(dbias, i) + each)
            mean, along = mean + total(sums), along + total(products)
        mean, along = mean / n if centre else 0.0, along / n
        for i in range(0, n, LANES):
            fetch_next(x[r], i)
            centred = load(g[r], i) * load(weight, i) - mean
            store(dx[r], i, (centred - normalized(x[r], i, pivot, rest, scale) * along) * scale)


def forward(
    x: Array, gain: Array, shift: Array, eps: float, centre: bool
) -> tuple[Array, list[Array]]:
    rows = x.reshape(-1, len(gain))
    statistics, tasks = statistics_for(len(rows)), tasks_for(x.size, len(rows))
    y, *found = _rows(rows, gain, shift, like(rows), statistics, eps, centre, tasks=tasks)
    return y, found


def backward(
    g: Array, x: Array, found: Statistics, gain: Array, centre: bool
) -> tuple[Array, Array]:
    g, x = g.reshape(-1, len(gain)), x.reshape(-1, len(gain))
    tasks = tasks_for(x.size, len(x), MOST_PARTS)
    parts = Result((tasks, 2, len(gain)))
    dx, sums = _rows_backward(g, x, found, gain, like(x), parts, centre, tasks=tasks)
    return dx, added_up(sums, np.float32)
