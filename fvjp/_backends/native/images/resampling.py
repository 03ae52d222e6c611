"""Stencils of a few taps, a dim at a time, in the layout that the images have."""

import math

import jax.numpy as jnp
import numpy as np
from jax import Array

from fvjp._backends.native.images.planes import (
    first_plane,
    rooms_for,
    share_of_planes,
    to_pixels,
    to_planes,
)
from fvjp._backends.native.runtime import (
    LANES,
    Buffer,
    Result,
    Task,
    compiled,
    floats,
    load,
    native,
    share,
    store,
    tasks_for,
)
from fvjp._ops.spatial.stencils import Stencil


@compiled
def _weigh(rows: Buffer, entries: Buffer, weights: Buffer, target: Buffer) -> None:
    """An entry past the last row ends the list."""
    for c in range(0, len(target), 2 * LANES):
        even = odd = floats(0)
        for tap in range(len(entries)):
            if not 0 <= entries[tap] < len(rows):
                break
            even += load(rows[entries[tap]], c) * weights[tap]
            odd += load(rows[entries[tap]], c + LANES) * weights[tap]
        store(target, c, even)
        store(target, c + LANES, odd)


_TABLES = {"entries": "count taps", "weights": "count taps"}


@native(x="outer size inner", y="outer count inner", **_TABLES)
def _across_rows(task: Task, x: Buffer, entries: Buffer, weights: Buffer, y: Buffer) -> None:
    first, last = share(task, len(y) * len(entries))
    outer, i = divmod(first, len(entries))
    for _ in range(first, last):
        _weigh(x[outer], entries[i], weights[i], y[outer, i])
        outer, i = (outer, i + 1) if i + 1 < len(entries) else (outer + 1, 0)


@native(x="one rows size", y="one rows count", **_TABLES)
def _along_rows(
    task: Task,
    x: Buffer,
    entries: Buffer,
    weights: Buffer,
    y: Buffer,
    source: Buffer,
    target: Buffer,
) -> None:
    for number in share_of_planes(task, x, source):
        _, row = first_plane(number, x, source)
        to_pixels(x, 0, row, source)
        for i in range(len(entries)):
            _weigh(source, entries[i], weights[i], target[i])
        to_planes(target, y, 0, row)


def along(x: Array, stencil: Stencil, dim: int) -> Array:
    outer, inner = math.prod(x.shape[:dim]), math.prod(x.shape[dim + 1 :])
    tables = jnp.asarray(stencil.entries), jnp.asarray(stencil.weights, np.float32)
    if inner == 1:
        shapes = (1, outer, stencil.size), (1, outer, stencil.count)
        rooms, tasks = rooms_for(*shapes, most_entries=1 << 12, least_width=2 * LANES)
        y = _along_rows(
            x.reshape(shapes[0]), *tables, Result(shapes[1], x.dtype), *rooms, tasks=tasks
        )
    else:
        result = Result((outer, stencil.count, inner), x.dtype)
        tasks = tasks_for(x.size + math.prod(result.shape), outer * stencil.count)
        y = _across_rows(x.reshape(outer, -1, inner), *tables, result, tasks=tasks)
    return y.reshape(*x.shape[:dim], stencil.count, *x.shape[dim + 1 :])
