"""`grid_sample`, on pixels of four channels at a time. XLA finds the points' neighbours.

One more pixel follows the image's own, to stand for the padding.
"""

import math
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from fvjp._backends.native.functions import fill
from fvjp._backends.native.images.planes import flat_planes
from fvjp._backends.native.multiplying import ceiling
from fvjp._backends.native.runtime import (
    LANES,
    QUAD,
    Buffer,
    Result,
    Scratch,
    Task,
    Vector,
    add_quads,
    blocks,
    compiled,
    floats,
    lanes,
    load,
    load_quads,
    native,
    share,
    store,
    store_quads,
    tasks_for,
    viewed,
)
from fvjp._ops.spatial.grid_kernels import along_slopes, neighbours_of
from fvjp._ops.spatial.grid_neighbours import Neighbour, Sampler

_POINTS = 1024
"""At a time. Their neighbours then stay in the cache for all the channels."""

_EACH = "images points"


@compiled
def _load_channel(planes: Buffer, channel: int, at: int) -> Vector:
    return load(planes[channel], at) if channel < len(planes) else floats(0)


@compiled
def _load_channels(planes: Buffer, quad: int, at: int) -> Any:
    c = quad * QUAD
    return (
        _load_channel(planes, c, at),
        _load_channel(planes, c + 1, at),
        _load_channel(planes, c + 2, at),
        _load_channel(planes, c + 3, at),
    )


@compiled
def _store_channels(planes: Buffer, quad: int, at: int, channels: Any) -> None:
    for c in range(QUAD):
        if quad * QUAD + c < len(planes):
            store(planes[quad * QUAD + c], at, channels[c])


@compiled
def _points(number: int, y: Buffer) -> tuple[int, range]:
    image, block = divmod(number, blocks(y.shape[2], _POINTS))
    return image, range(block * _POINTS, min((block + 1) * _POINTS, y.shape[2]), LANES)


@native(x="images channels n", rooms="images quads pixels four")
def _interleave(task: Task, x: Buffer, rooms: Buffer) -> None:
    for number in range(*share(task, len(x) * rooms.shape[1])):
        image, quad = divmod(number, rooms.shape[1])
        for i in range(0, rooms.shape[2], LANES):
            store_quads(rooms[image, quad], lanes() + i, _load_channels(x[image], quad, i))


@native(rooms="images quads n four", pixels=_EACH, weights=_EACH, y="images channels points")
def _blend(task: Task, rooms: Buffer, pixels: Any, weights: Any, y: Buffer) -> None:
    for number in range(*share(task, len(y) * blocks(y.shape[2], _POINTS))):
        image, points = _points(number, y)
        for quad in range(rooms.shape[1]):
            for point in points:
                a = b = c = d = floats(0)
                for i in range(len(pixels)):
                    x = load_quads(rooms[image, quad], load(pixels[i][image], point))
                    w = load(weights[i][image], point)
                    a, b, c, d = a + x[0] * w, b + x[1] * w, c + x[2] * w, d + x[3] * w
                _store_channels(y[image], quad, point, (a, b, c, d))


@native(g="images channels points", pixels=_EACH, weights=_EACH, dx="images channels n")
def _spread(task: Task, g: Buffer, pixels: Any, weights: Any, dx: Buffer, room: Buffer) -> None:
    quads = blocks(g.shape[1], QUAD)
    for number in range(*share(task, len(g) * quads)):
        image, quad = divmod(number, quads)
        fill(viewed(room), 0.0)
        for point in range(0, g.shape[2], LANES):
            a, b, c, d = _load_channels(g[image], quad, point)
            for i in range(len(pixels)):
                w = load(weights[i][image], point)
                add_quads(room, load(pixels[i][image], point, -1), (a * w, b * w, c * w, d * w))
        for i in range(0, dx.shape[2], LANES):
            _store_channels(dx[image], quad, i, load_quads(room, lanes() + i))


@native(g="images channels points", rooms="images quads n four", pixels=_EACH, overlaps=_EACH)
def _overlap(task: Task, g: Buffer, rooms: Buffer, pixels: Any, overlaps: Any) -> None:
    """The inner product of `g` with each neighbour."""
    for number in range(*share(task, len(g) * blocks(g.shape[2], _POINTS))):
        image, points = _points(number, g)
        for quad in range(rooms.shape[1]):
            for point in points:
                a, b, c, d = _load_channels(g[image], quad, point)
                for i in range(len(pixels)):
                    x = load_quads(rooms[image, quad], load(pixels[i][image], point))
                    before = load(overlaps[i][image], point) if quad else floats(0)
                    store(
                        overlaps[i][image],
                        point,
                        before + a * x[0] + b * x[1] + c * x[2] + d * x[3],
                    )


def _pixels(neighbours: list[Neighbour]) -> tuple[Array, ...]:
    return tuple(jnp.where(n.inside, n.pixel, -1) for n in neighbours)


def _blending(grid: Array, sampler: Sampler) -> tuple[tuple[Array, ...], tuple[Array, ...]]:
    neighbours = neighbours_of(grid, sampler)
    return _pixels(neighbours), tuple(n.weight for n in neighbours)


def _rooms(x: Array, after: Sequence[Array] = ()) -> Array:
    planes, quads = flat_planes(x), ceiling(x.shape[1], QUAD)
    rooms = Result((len(x), quads, planes.shape[2] + 1, QUAD))
    return _interleave(planes, rooms, tasks=tasks_for(x.size, len(x) * quads), after=after)


def _tasks(y: Any) -> int:
    return tasks_for(4 * math.prod(y.shape), y.shape[0] * ceiling(y.shape[2], _POINTS))


def grid_sample_forward(x: Array, grid: Array, *, sampler: Sampler) -> Array:
    y = Result((*x.shape[:2], math.prod(grid.shape[1:-1])), x.dtype)
    found = _blend(_rooms(x), *_blending(grid, sampler), y, tasks=_tasks(y))
    return found.reshape(*x.shape[:2], *grid.shape[1:-1])


def grid_sample_input_backward(g: Array, grid: Array, *, sampler: Sampler) -> Array:
    size = math.prod(sampler.sizes)
    dx, room = Result((*g.shape[:2], size), g.dtype), Scratch((size + 1, QUAD))
    tasks = tasks_for(4 * g.size, len(g) * ceiling(g.shape[1], QUAD))
    found = _spread(flat_planes(g), *_blending(grid, sampler), dx, room, tasks=tasks)
    return found.reshape(*g.shape[:2], *sampler.sizes)


def grid_sample_grid_backward(g: Array, x: Array, grid: Array, *, sampler: Sampler) -> Array:
    neighbours, planes = neighbours_of(grid, sampler), flat_planes(g)
    sums = (Result(neighbours[0].pixel.shape),) * len(neighbours)
    # After `g`, or XLA would keep the forward pass's pixels until now.
    found = _overlap(planes, _rooms(x, after=[g]), _pixels(neighbours), sums, tasks=_tasks(planes))
    return along_slopes(jax.tree.leaves(found), neighbours).reshape(grid.shape).astype(g.dtype)
