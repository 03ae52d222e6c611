"""Max pools over small windows, channels last."""

import math
from typing import Any

import numpy as np
from jax import Array

from fvjp._backends.native.images.windows import (
    Sweep,
    is_addressable,
    locate,
    positions_in,
    sweep_of,
    table_for,
)
from fvjp._backends.native.runtime import (
    LANES,
    Buffer,
    Result,
    Task,
    blocks,
    floats,
    integers,
    load,
    native,
    share,
    store,
    tasks_for,
    where,
)
from fvjp._core import Shape
from fvjp._core.kernel import shapes_channels_last
from fvjp._jax import channels_first, channels_last
from fvjp._ops.spatial.windows import Window, counts, sizes

_POSITIONS = 128
"""That are located at a time."""


@native(x="pixels channels", y="positions channels", places="positions channels")
def _max_pool(
    task: Task, x: Buffer, y: Buffer, places: Buffer, sweep: Sweep, table: Buffer, batch: int
) -> None:
    for block in range(*share(task, blocks(len(y), _POSITIONS))):
        targets, reads = locate(sweep, 0, batch, block * _POSITIONS, _POSITIONS, table)
        for i in range(len(targets)):
            first = 0
            while reads[first, i] < 0:
                first += 1
            for c in range(0, x.shape[1], LANES):
                best, place = load(x[reads[first, i]], c), integers(first)
                for tap in range(first + 1, len(reads)):
                    if reads[tap, i] >= 0:
                        each = load(x[reads[tap, i]], c)
                        wins = (each > best) | (each != each)
                        best, place = where(wins, each, best), where(wins, tap, place)
                store(y[targets[i]], c, best)
                store(places[targets[i]], c, place)


@native(g="positions channels", places="positions channels", dx="pixels channels")
def _unpool(
    task: Task,
    g: Buffer,
    places: Buffer,
    dx: Buffer,
    sweep: Sweep,
    table: Buffer,
    batch: int,
    count: int,
) -> None:
    for block in range(*share(task, blocks(count, _POSITIONS))):
        for phase in range(len(sweep.phases)):
            targets, reads = locate(sweep, phase, batch, block * _POSITIONS, _POSITIONS, table)
            taps = sweep.taps[phase, 3]
            for i in range(len(targets)):
                for c in range(0, dx.shape[1], LANES):
                    whole = floats(0)
                    for t in range(len(reads)):
                        window = reads[t, i]
                        if window >= 0:
                            whole += where(
                                load(places[window], c) == taps[t], load(g[window], c), 0
                            )
                    store(dx[targets[i]], c, whole)


def _pixels(x: Array) -> Array:
    return channels_last(x).reshape(-1, x.shape[1])


def _images(pixels: Array, sizes: Shape) -> Array:
    shapes_channels_last().add((len(pixels) // math.prod(sizes), pixels.shape[1], *sizes))
    return channels_first(pixels.reshape(-1, *sizes, pixels.shape[1]))


def max_pool_forward(x: Array, *, window: Window) -> Any:
    if not is_addressable(len(x), window):
        return NotImplemented
    sweep, shape = sweep_of(window), (len(x) * math.prod(counts(window)), x.shape[1])
    results, table = (Result(shape, x.dtype), Result(shape, np.int8)), table_for(sweep, _POSITIONS)
    tasks = tasks_for(x.size, -(-shape[0] // _POSITIONS))
    found = _max_pool(_pixels(x), *results, sweep, table, len(x), tasks=tasks)
    return [_images(y, counts(window)) for y in found]


def unpool(g: Array, place: Array, *, window: Window) -> Any:
    if not is_addressable(len(g), window):
        return NotImplemented
    sweep = sweep_of(window, transposed=True)
    dx, count = (
        Result((len(g) * math.prod(sizes(window)), g.shape[1]), g.dtype),
        len(g) * positions_in(sweep),
    )
    tasks, table = (
        tasks_for(math.prod(dx.shape), -(-count // _POSITIONS)),
        table_for(sweep, _POSITIONS),
    )
    return _images(
        _unpool(_pixels(g), _pixels(place), dx, sweep, table, len(g), count, tasks=tasks),
        sizes(window),
    )
