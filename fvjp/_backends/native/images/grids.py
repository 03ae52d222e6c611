"""`grid_sample`, a plane at a time while it is in the cache. XLA finds the points' neighbours."""

import math
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array

from fvjp._backends.native.functions import fill
from fvjp._backends.native.images.planes import flat_planes
from fvjp._backends.native.runtime import (
    Buffer,
    Result,
    Task,
    blocks,
    compiled,
    native,
    share,
    tasks_for,
)
from fvjp._ops.spatial.grid_kernels import along_slopes, neighbours_of
from fvjp._ops.spatial.grid_neighbours import Neighbour, Sampler

_POINTS = 1024
"""At a time. Their neighbours then stay in the cache for all the channels."""

_EACH = "images points"


@compiled
def _is_inside(pixel: int, plane: Buffer) -> np.bool_:
    return np.uint64(pixel) < np.uint64(len(plane))


@compiled
def _read(plane: Buffer, pixel: int) -> np.float32:
    """Without a branch, which random points would mispredict."""
    is_inside = _is_inside(pixel, plane)
    found = plane[pixel * is_inside]
    return found if is_inside else np.float32(0)


@compiled
def _points(number: int, y: Buffer) -> tuple[int, range]:
    image, block = divmod(number, blocks(y.shape[2], _POINTS))
    return image, range(block * _POINTS, min((block + 1) * _POINTS, y.shape[2]))


@native(x="images channels n", pixels=_EACH, weights=_EACH, y="images channels points")
def _blend(task: Task, x: Buffer, pixels: Any, weights: Any, y: Buffer) -> None:
    for number in range(*share(task, len(y) * blocks(y.shape[2], _POINTS))):
        image, points = _points(number, y)
        for channel in range(x.shape[1]):
            plane, target = x[image, channel], y[image, channel]
            for point in points:
                whole = np.float32(0)
                for i in range(len(pixels)):
                    whole += _read(plane, pixels[i][image, point]) * weights[i][image, point]
                target[point] = whole


@native(g="images channels points", pixels=_EACH, weights=_EACH, dx="images channels n")
def _spread(task: Task, g: Buffer, pixels: Any, weights: Any, dx: Buffer) -> None:
    for number in range(*share(task, len(g) * g.shape[1])):
        image, channel = divmod(number, g.shape[1])
        cotangents, plane = g[image, channel], dx[image, channel]
        fill(plane, 0.0)
        for point in range(len(cotangents)):
            for i in range(len(pixels)):
                pixel = pixels[i][image, point]
                is_inside, term = (
                    _is_inside(pixel, plane),
                    cotangents[point] * weights[i][image, point],
                )
                plane[pixel * is_inside] += term if is_inside else np.float32(0)


@native(g="images channels points", x="images channels n", pixels=_EACH, overlaps=_EACH)
def _overlap(task: Task, g: Buffer, x: Buffer, pixels: Any, overlaps: Any) -> None:
    """The inner product of `g` with each neighbour."""
    for number in range(*share(task, len(g) * blocks(g.shape[2], _POINTS))):
        image, points = _points(number, g)
        for i in range(len(pixels)):
            fill(overlaps[i][image][points.start : points.stop], 0.0)
        for channel in range(x.shape[1]):
            plane, cotangents = x[image, channel], g[image, channel]
            for point in points:
                for i in range(len(pixels)):
                    term = _read(plane, pixels[i][image, point]) * cotangents[point]
                    overlaps[i][image, point] += term


def _pixels(neighbours: list[Neighbour]) -> tuple[Array, ...]:
    return tuple(jnp.where(n.inside, n.pixel, -1) for n in neighbours)


def _blending(grid: Array, sampler: Sampler) -> tuple[tuple[Array, ...], tuple[Array, ...]]:
    neighbours = neighbours_of(grid, sampler)
    return _pixels(neighbours), tuple(n.weight for n in neighbours)


def _tasks(y: Any) -> int:
    return tasks_for(4 * math.prod(y.shape), y.shape[0] * -(-y.shape[2] // _POINTS))


def grid_sample_forward(x: Array, grid: Array, *, sampler: Sampler) -> Array:
    y = Result((*x.shape[:2], math.prod(grid.shape[1:-1])), x.dtype)
    found = _blend(flat_planes(x), *_blending(grid, sampler), y, tasks=_tasks(y))
    return found.reshape(*x.shape[:2], *grid.shape[1:-1])


def grid_sample_input_backward(g: Array, grid: Array, *, sampler: Sampler) -> Array:
    dx = Result((*g.shape[:2], math.prod(sampler.sizes)))
    tasks = tasks_for(4 * g.size, math.prod(g.shape[:2]))
    found = _spread(flat_planes(g), *_blending(grid, sampler), dx, tasks=tasks)
    return found.reshape(*g.shape[:2], *sampler.sizes).astype(g.dtype)


def grid_sample_grid_backward(g: Array, x: Array, grid: Array, *, sampler: Sampler) -> Array:
    neighbours, g = neighbours_of(grid, sampler), flat_planes(g)
    sums = tuple(Result(n.pixel.shape) for n in neighbours)
    found = _overlap(g, flat_planes(x), _pixels(neighbours), sums, tasks=_tasks(g))
    overlaps = found if len(sums) > 1 else [found]
    return along_slopes(overlaps, neighbours).reshape(grid.shape).astype(g.dtype)
