"""`grid_sample`, on a few planes at a time, as pixels. XLA finds the points' neighbours.

A pixel of zeros follows the image's own, to stand for the padding.
"""

import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from fvjp._backends.native.functions import fill
from fvjp._backends.native.images import thin_grids
from fvjp._backends.native.images.planes import (
    first_plane,
    flat_planes,
    rooms_for,
    share_of_planes,
    to_pixels,
    to_planes,
)
from fvjp._backends.native.multiplying import ceiling
from fvjp._backends.native.runtime import (
    LANES,
    Buffer,
    Result,
    Scratch,
    Task,
    compiled,
    floats,
    load,
    native,
    store,
    tasks_for,
    total,
    viewed,
)
from fvjp._backends.native.sums import added_up
from fvjp._core import Shape
from fvjp._ops.spatial.grid_kernels import along_slopes, neighbours_of
from fvjp._ops.spatial.grid_neighbours import Neighbour, Sampler

_FEWEST_CHANNELS = LANES // 2
"""That are worth turning into pixels."""
_POINTS = 256
"""At a time, between their planes and their pixels."""

_EACH = "images points"


@compiled
def _pixel(room: Buffer, number: int) -> Buffer:
    """The last one, for a number out of range."""
    return room[np.int64(min(np.uint64(number), np.uint64(len(room) - 1)))]


@native(x="images channels n", pixels=_EACH, weights=_EACH, y="images channels points")
def _blend(task: Task, x: Buffer, pixels: Any, weights: Any, y: Buffer, rooms: Any) -> None:
    room, some = rooms
    for number in share_of_planes(task, x, room):
        image, channel = first_plane(number, x, room)
        to_pixels(x, image, channel, room)
        for first in range(0, y.shape[2], _POINTS):
            for point in range(first, min(first + _POINTS, y.shape[2])):
                for c in range(0, room.shape[1], LANES):
                    whole = floats(0)
                    for i in range(len(pixels)):
                        pixel = _pixel(room, pixels[i][image, point])
                        whole += load(pixel, c) * weights[i][image, point]
                    store(some[point - first], c, whole)
            to_planes(some, y, image, channel, first)


@native(g="images channels points", pixels=_EACH, weights=_EACH, dx="images channels n")
def _spread(task: Task, g: Buffer, pixels: Any, weights: Any, dx: Buffer, rooms: Any) -> None:
    room, some = rooms
    for number in share_of_planes(task, g, room):
        image, channel = first_plane(number, g, room)
        fill(viewed(room), 0.0)
        for first in range(0, g.shape[2], _POINTS):
            to_pixels(g, image, channel, some, first)
            for point in range(first, min(first + _POINTS, g.shape[2])):
                for i in range(len(pixels)):
                    pixel, weight = _pixel(room, pixels[i][image, point]), weights[i][image, point]
                    for c in range(0, room.shape[1], LANES):
                        store(pixel, c, load(pixel, c) + load(some[point - first], c) * weight)
        to_planes(room, dx, image, channel)


@native(
    g="images channels points", x="images channels n", pixels=_EACH, parts="parts images points"
)
def _overlap(task: Task, g: Buffer, x: Buffer, pixels: Any, parts: Any, rooms: Any) -> None:
    """The inner product of `g` with each neighbour, over each part of the channels."""
    room, some = rooms
    for number in share_of_planes(task, x, room):
        image, channel = first_plane(number, x, room)
        to_pixels(x, image, channel, room)
        part = channel // room.shape[1]
        for first in range(0, g.shape[2], _POINTS):
            to_pixels(g, image, channel, some, first)
            for point in range(first, min(first + _POINTS, g.shape[2])):
                for i in range(len(pixels)):
                    pixel, whole = _pixel(room, pixels[i][image, point]), floats(0)
                    for c in range(0, room.shape[1], LANES):
                        whole += load(pixel, c) * load(some[point - first], c)
                    parts[i][part, image, point] = total(whole)


def _pixels(neighbours: list[Neighbour]) -> tuple[Array, ...]:
    return tuple(jnp.where(n.inside, n.pixel, -1) for n in neighbours)


def _blending(grid: Array, sampler: Sampler) -> tuple[tuple[Array, ...], tuple[Array, ...]]:
    neighbours = neighbours_of(grid, sampler)
    return _pixels(neighbours), tuple(n.weight for n in neighbours)


def _rooms(lead: Shape, grid: Array, sampler: Sampler) -> tuple[tuple[Scratch, Scratch], int]:
    (room, _), tasks = rooms_for((*lead, math.prod(sampler.sizes) + 1), (*lead, *grid.shape[1:-1]))
    return (room, Scratch((_POINTS, room.shape[1]))), tasks


def _thin_tasks(y: Any) -> int:
    return tasks_for(4 * math.prod(y.shape), y.shape[0] * ceiling(y.shape[2], thin_grids.POINTS))


def grid_sample_forward(x: Array, grid: Array, *, sampler: Sampler) -> Array:
    y = Result((*x.shape[:2], math.prod(grid.shape[1:-1])), x.dtype)
    operands = flat_planes(x), *_blending(grid, sampler), y
    if x.shape[1] < _FEWEST_CHANNELS:
        found = thin_grids.blend(*operands, tasks=_thin_tasks(y))
    else:
        rooms, tasks = _rooms(x.shape[:2], grid, sampler)
        found = _blend(*operands, rooms, tasks=tasks)
    return found.reshape(*x.shape[:2], *grid.shape[1:-1])


def grid_sample_input_backward(g: Array, grid: Array, *, sampler: Sampler) -> Array:
    dx = Result((*g.shape[:2], math.prod(sampler.sizes)))
    operands = flat_planes(g), *_blending(grid, sampler), dx
    if g.shape[1] < _FEWEST_CHANNELS:
        found = thin_grids.spread(*operands, tasks=tasks_for(4 * g.size, len(g) * g.shape[1]))
    else:
        rooms, tasks = _rooms(g.shape[:2], grid, sampler)
        found = _spread(*operands, rooms, tasks=tasks)
    return found.reshape(*g.shape[:2], *sampler.sizes).astype(g.dtype)


def grid_sample_grid_backward(g: Array, x: Array, grid: Array, *, sampler: Sampler) -> Array:
    neighbours = neighbours_of(grid, sampler)
    operands, shape = (
        (flat_planes(g), flat_planes(x), _pixels(neighbours)),
        neighbours[0].pixel.shape,
    )
    if x.shape[1] < _FEWEST_CHANNELS:
        sums = (Result(shape),) * len(neighbours)
        overlaps = jax.tree.leaves(
            thin_grids.overlap(*operands, sums, tasks=_thin_tasks(operands[0]))
        )
    else:
        rooms, tasks = _rooms(x.shape[:2], grid, sampler)
        parts = (Result((ceiling(x.shape[1], rooms[0].shape[1]), *shape)),) * len(neighbours)
        found = jax.tree.leaves(_overlap(*operands, parts, rooms, tasks=tasks))
        overlaps = [added_up(each, np.float32) for each in found]
    return along_slopes(overlaps, neighbours).reshape(grid.shape).astype(g.dtype)
