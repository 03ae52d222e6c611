"""`grid_sample`'s loops for images with too few channels to fill a vector: a plane at a time."""

from typing import Any

import numpy as np

from fvjp._backends.native.functions import fill
from fvjp._backends.native.runtime import Buffer, Task, blocks, compiled, native, share

POINTS = 1024
"""At a time. Their neighbours then stay in the cache for all the channels."""

_EACH = "images points"


@compiled
def _is_inside(pixel: int, plane: Buffer) -> np.bool_:
    return np.uint64(pixel) < np.uint64(len(plane))


@compiled
def _read(plane: Buffer, pixel: int) -> np.float32:
    """Without a branch, which points near an edge would mispredict."""
    is_inside = _is_inside(pixel, plane)
    found = plane[pixel * is_inside]
    return found if is_inside else np.float32(0)


@compiled
def _points(number: int, y: Buffer) -> tuple[int, range]:
    image, block = divmod(number, blocks(y.shape[2], POINTS))
    return image, range(block * POINTS, min((block + 1) * POINTS, y.shape[2]))


@native(x="images channels n", pixels=_EACH, weights=_EACH, y="images channels points")
def blend(task: Task, x: Buffer, pixels: Any, weights: Any, y: Buffer) -> None:
    for number in range(*share(task, len(y) * blocks(y.shape[2], POINTS))):
        image, points = _points(number, y)
        for channel in range(x.shape[1]):
            plane, target = x[image, channel], y[image, channel]
            for point in points:
                whole = np.float32(0)
                for i in range(len(pixels)):
                    whole += _read(plane, pixels[i][image, point]) * weights[i][image, point]
                target[point] = whole


@native(g="images channels points", pixels=_EACH, weights=_EACH, dx="images channels n")
def spread(task: Task, g: Buffer, pixels: Any, weights: Any, dx: Buffer) -> None:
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
def overlap(task: Task, g: Buffer, x: Buffer, pixels: Any, overlaps: Any) -> None:
    """The inner product of `g` with each neighbour."""
    for number in range(*share(task, len(g) * blocks(g.shape[2], POINTS))):
        image, points = _points(number, g)
        for i in range(len(pixels)):
            fill(overlaps[i][image][points.start : points.stop], 0.0)
        for channel in range(x.shape[1]):
            plane, cotangents = x[image, channel], g[image, channel]
            for point in points:
                for i in range(len(pixels)):
                    term = _read(plane, pixels[i][image, point]) * cotangents[point]
                    overlaps[i][image, point] += term
