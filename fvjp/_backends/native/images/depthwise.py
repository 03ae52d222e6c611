"""Convolutions in which each channel has one filter, in the layout that the images have."""

import math
from typing import Any

import numpy as np
from jax import Array

from fvjp._backends.native.functions import fill
from fvjp._backends.native.images.patches import (
    AT_ONCE,
    Patches,
    add_gradient,
    patches_of,
    weigh_images,
)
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
    Triple,
)
from fvjp._backends.native.runtime import (
    LANES,
    Buffer,
    Result,
    Scratch,
    Task,
    compiled,
    native,
    tasks_for,
    viewed,
)
from fvjp._backends.native.sums import MOST_PARTS, added_up
from fvjp._core import Shape
from fvjp._jax import channels_last


@compiled
def _as_images(pixels: Buffer, sizes: Triple) -> Buffer:
    batch = len(pixels) // (sizes[0] * sizes[1] * sizes[2])
    return viewed(pixels, batch, sizes[0], sizes[1], sizes[2], pixels.shape[1])


@native(x="batch a b c channels", w="taps channels", y="batch d e f channels")
def _apply(task: Task, x: Buffer, w: Buffer, y: Buffer, how: Any) -> None:
    weigh_images(task, x, w, 0, y, *how)


@native(x="batch channels pixels", w="taps channels", y="batch channels positions")
def _apply_to_planes(task: Task, x: Buffer, w: Buffer, y: Buffer, how: Any, rooms: Any) -> None:
    source, target = _as_images(rooms[0], how[0].source), _as_images(rooms[1], how[0].target)
    for number in share_of_planes(task, x, rooms[0]):
        image, channel = first_plane(number, x, rooms[0])
        to_pixels(x, image, channel, rooms[0])
        weigh_images(Task(0, 1), source, w, channel, target, *how)
        to_planes(rooms[1], y, image, channel)


@native(x="batch a b c channels", g="batch d e f channels", parts="tasks taps channels")
def _filter_gradient(task: Task, x: Buffer, g: Buffer, parts: Buffer, how: Any) -> None:
    fill(viewed(parts[task.number]), 0.0)
    add_gradient(task, x, g, 0, parts[task.number], *how)


@native(x="batch channels pixels", g="batch channels positions", parts="tasks taps channels")
def _filter_gradient_of_planes(
    task: Task, x: Buffer, g: Buffer, parts: Buffer, how: Any, rooms: Any
) -> None:
    fill(viewed(parts[task.number]), 0.0)
    source, target = _as_images(rooms[0], how[0].source), _as_images(rooms[1], how[0].target)
    for number in share_of_planes(task, x, rooms[0]):
        image, channel = first_plane(number, x, rooms[0])
        to_pixels(x, image, channel, rooms[0])
        to_pixels(g, image, channel, rooms[1])
        add_gradient(Task(0, 1), source, target, channel, parts[task.number], *how)


def _how(sweep: Sweep, patches: Patches, *more: Scratch) -> tuple[Sweep, Patches, Any]:
    offsets = Scratch(sweep.taps.shape[::2], np.int32)
    return sweep, patches, (offsets, Scratch((math.prod(patches.plane), LANES)), *more)


def _pixels(x: Array, sizes: Triple) -> Array:
    return channels_last(x).reshape(len(x), *sizes, -1)


def _tasks(x: Array, patches: Patches) -> int:
    return tasks_for(4 * x.size, len(x) * math.prod(patches.across))


def apply(x: Array, w: Array, sweep: Sweep, shape: Shape) -> Array:
    """The result has this `shape`."""
    patches, weights = patches_of(sweep), w.reshape(len(w), -1).T
    line = Scratch((patches.positions[2] + AT_ONCE, LANES))
    how = _how(sweep, patches, Scratch((len(weights), LANES)), line)
    if are_planes(x.shape, shape):
        y = Result((*shape[:2], math.prod(shape[2:])), x.dtype)
        rooms, tasks = rooms_for(x.shape, shape)
        return _apply_to_planes(flat_planes(x), weights, y, how, rooms, tasks=tasks).reshape(shape)
    y, tasks = Result((len(x), *sweep.target, len(w)), x.dtype), _tasks(x, patches)
    return from_pixels(_apply(_pixels(x, sweep.source), weights, y, how, tasks=tasks), shape)


def filter_gradient(x: Array, g: Array, sweep: Sweep) -> Array:
    """`[channels, taps]`."""
    patches, (rooms, tasks) = patches_of(sweep), rooms_for(x.shape, g.shape)
    positions, in_planes = math.prod(patches.positions), are_planes(x.shape, g.shape)
    how = _how(sweep, patches, Scratch((positions, LANES)), Scratch((positions,), np.int32))
    tasks = min(tasks if in_planes else _tasks(x, patches), MOST_PARTS)
    parts = Result((tasks, sweep.taps.shape[2], x.shape[1]))
    if in_planes:
        found = _filter_gradient_of_planes(
            *map(flat_planes, (x, g)), parts, how, rooms, tasks=tasks
        )
    else:
        images = _pixels(x, sweep.source), _pixels(g, sweep.target)
        found = _filter_gradient(*images, parts, how, tasks=tasks)
    return added_up(found, g.dtype).T
