"""Max pools over small windows."""

import math
from typing import Any

import numpy as np
from jax import Array

from fvjp._backends.native.functions import copy, fill
from fvjp._backends.native.images.planes import (
    are_planes,
    first_plane,
    flat_planes,
    from_pixels,
    rooms_for,
    share_of_planes,
    to_pixels,
    to_planes,
)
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
    Scratch,
    Task,
    blocks,
    compiled,
    floats,
    integers,
    load,
    native,
    prefetch,
    share,
    store,
    tasks_for,
    where,
)
from fvjp._jax import channels_last
from fvjp._ops.spatial.windows import Window, counts, sizes

_POSITIONS = 128
"""That are located at a time."""


_AHEAD = 64
"""Pixels. A processor does not foresee how windows go to and fro between the lines."""


@compiled
def _pool_pixels(
    task: Task, x: Buffer, y: Buffer, places: Buffer, sweep: Sweep, table: Buffer, batch: int
) -> None:
    ahead = sweep.steps[2] * x.shape[1]
    for block in range(*share(task, blocks(len(y), _POSITIONS))):
        targets, reads = locate(sweep, 0, batch, block * _POSITIONS, _POSITIONS, table)
        for i in range(len(targets)):
            for line in range(sweep.steps[1] if batch > 1 else 0):
                prefetch(
                    x,
                    (reads[len(reads) - 1, i] - line * sweep.source[2] + _AHEAD) * x.shape[1],
                    ahead,
                )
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
def _unpool_pixels(
    task: Task, g: Buffer, places: Buffer, dx: Buffer, sweep: Sweep, table: Buffer, batch: int
) -> None:
    most = sweep.phases[0, 1]
    for block in range(*share(task, blocks(batch * most[0] * most[1] * most[2], _POSITIONS))):
        for phase in range(len(sweep.phases)):
            targets, reads = locate(sweep, phase, batch, block * _POSITIONS, _POSITIONS, table)
            taps = sweep.taps[phase, 3]
            for i in range(len(targets)):
                prefetch(dx, (targets[i] + _AHEAD) * dx.shape[1], dx.shape[1])
                for c in range(0, dx.shape[1], LANES):
                    whole = floats(0)
                    for t in range(len(reads)):
                        window = reads[t, i]
                        if window >= 0:
                            has_won = load(places[window], c) == taps[t]
                            whole += where(has_won, load(g[window], c), 0)
                    store(dx[targets[i]], c, whole)


_max_pool = native(x="pixels channels", y="positions channels", places="positions channels")(
    _pool_pixels
)


@native(x="batch channels pixels", y="batch channels positions", places="batch channels positions")
def _max_pool_planes(
    task: Task, x: Buffer, y: Buffer, places: Buffer, sweep: Sweep, table: Buffer, rooms: Any
) -> None:
    for number in share_of_planes(task, x, rooms[0]):
        image, channel = first_plane(number, x, rooms[0])
        to_pixels(x, image, channel, rooms[0])
        _pool_pixels(Task(0, 1), rooms[0], rooms[1], rooms[2], sweep, table, 1)
        to_planes(rooms[1], y, image, channel)
        to_planes(rooms[2], places, image, channel)


@native(g="planes a b c", places="planes a b c", dx="planes pixels", sums="pixels")
def _unpool_planes(
    task: Task, g: Buffer, places: Buffer, dx: Buffer, sweep: Sweep, offsets: Buffer, sums: Buffer
) -> None:
    """Each window adds to its winner, an entry at a time. That costs less than transposing."""
    (_, height, width), (step_z, step_y, step_x), taps = sweep.source, sweep.steps, sweep.taps[0]
    for tap in range(len(offsets)):
        offsets[tap] = (taps[0, tap] * height + taps[1, tap]) * width + taps[2, tap]
    _, depth, lines, count = g.shape
    for plane in range(*share(task, len(g))):
        fill(sums, 0.0)
        for line in range(depth * lines):
            z, y = divmod(line, lines)
            cotangents, winners = g[plane, z, y], places[plane, z, y]
            first, last = share(Task(line, depth * lines), len(sums))
            prefetch(dx[plane], first, last - first)
            start = (z * step_z * height + y * step_y) * width
            for x in range(count):
                pixel = start + x * step_x + offsets[min(np.uint32(winners[x]), len(offsets) - 1)]
                if 0 <= pixel < len(sums):
                    sums[pixel] += cotangents[x]
        copy(sums, dx[plane])


def _pixels(x: Array) -> Array:
    return channels_last(x).reshape(-1, x.shape[1])


def max_pool_forward(x: Array, *, window: Window) -> Any:
    if not is_addressable(len(x), window):
        return NotImplemented
    (batch, channels, *_), positions = x.shape, math.prod(counts(window))
    sweep, shape = sweep_of(window), (batch, channels, *counts(window))
    table, dtypes = table_for(sweep, _POSITIONS), (x.dtype, np.int8)
    if are_planes(x.shape):
        results = [Result((batch, channels, positions), dtype) for dtype in dtypes]
        rooms, tasks = rooms_for(x.shape, shape)
        rooms = *rooms, Scratch(rooms[1].shape, np.int32)
        found = _max_pool_planes(flat_planes(x), *results, sweep, table, rooms, tasks=tasks)
        return [y.reshape(shape) for y in found]
    results = [Result((batch * positions, channels), dtype) for dtype in dtypes]
    tasks = tasks_for(x.size, -(-batch * positions // _POSITIONS))
    found = _max_pool(_pixels(x), *results, sweep, table, batch, tasks=tasks)
    return [from_pixels(y, shape) for y in found]


def unpool(g: Array, place: Array, *, window: Window) -> Any:
    if not is_addressable(len(g), window):
        return NotImplemented
    (batch, channels, *_), pixels = g.shape, math.prod(sizes(window))
    shape = batch, channels, *sizes(window)
    if are_planes(shape):
        sweep, planes = sweep_of(window), batch * channels
        windows = [x.reshape(planes, *sweep.target) for x in (g, place)]
        rooms = Scratch(sweep.taps.shape[2:], np.int32), Scratch((pixels,))
        dx, tasks = Result((planes, pixels), g.dtype), tasks_for(planes * pixels, planes)
        return _unpool_planes(*windows, dx, sweep, *rooms, tasks=tasks).reshape(shape)
    sweep = sweep_of(window, transposed=True)
    table = table_for(sweep, _POSITIONS)
    dx = Result((batch * pixels, channels), g.dtype)
    tasks = tasks_for(math.prod(shape), -(-batch * positions_in(sweep) // _POSITIONS))
    found = _unpool_pixels(_pixels(g), _pixels(place), dx, sweep, table, batch, tasks=tasks)
    return from_pixels(found, shape)
