"""Convolutions in which a channel reads only itself or its small group, in the images' layout."""

import math
from typing import Any

import numpy as np
from jax import Array

from fvjp._backends.native.functions import fill
from fvjp._backends.native.images.patches import (
    AT_ONCE,
    GROUP_SIZES,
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

_CACHED_BYTES = 8 << 20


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


def _patches(sweep: Sweep, size: int, x: Array, other: Shape) -> Patches:
    is_large = (x.size + math.prod(other)) * x.dtype.itemsize > _CACHED_BYTES
    return patches_of(sweep, size, is_large and not are_planes(x.shape, other))


def _pixels(x: Array, sizes: Triple) -> Array:
    return channels_last(x).reshape(len(x), *sizes, -1)


def _tasks(x: Array, patches: Patches) -> int:
    return tasks_for(4 * len(patches.turns) * x.size, len(x) * math.prod(patches.across))


def takes(w_shape: Shape, groups: int) -> bool:
    outputs, size = w_shape[:2]
    return groups > 1 and outputs == groups * size and size in GROUP_SIZES


def _by_turns(w: Array) -> Array:
    """`[groups, target, source, taps]` to `[groups, turn, source, taps]`, or back."""
    size = w.shape[1]
    turn, source = np.indices((size, size))
    return w if size == 1 else w[:, turn ^ source, source]


def apply(x: Array, w: Array, sweep: Sweep, shape: Shape, is_transposed: bool) -> Array:
    """The result has this `shape`."""
    channels, size = w.shape[:2]
    w = w.reshape(channels // size, size, size, -1)
    weights = _by_turns(w.swapaxes(1, 2) if is_transposed else w).transpose(1, 3, 0, 2)
    patches, weights = _patches(sweep, size, x, shape), weights.reshape(-1, channels)
    line = Scratch((patches.positions[2] + AT_ONCE, LANES))
    how = _how(sweep, patches, Scratch((len(weights), LANES)), line)
    if are_planes(x.shape, shape):
        y = Result((*shape[:2], math.prod(shape[2:])), x.dtype)
        rooms, tasks = rooms_for(x.shape, shape)
        return _apply_to_planes(flat_planes(x), weights, y, how, rooms, tasks=tasks).reshape(shape)
    y, tasks = Result((len(x), *sweep.target, channels), x.dtype), _tasks(x, patches)
    return from_pixels(_apply(_pixels(x, sweep.source), weights, y, how, tasks=tasks), shape)


def filter_gradient(x: Array, g: Array, sweep: Sweep, size: int) -> Array:
    """`[groups, outputs, channels, taps]`, for groups of this `size`."""
    patches, (rooms, tasks) = _patches(sweep, size, x, g.shape), rooms_for(x.shape, g.shape)
    positions, in_planes = math.prod(patches.positions), are_planes(x.shape, g.shape)
    how = _how(sweep, patches, Scratch((positions, LANES)), Scratch((positions,), np.int32))
    tasks = min(tasks if in_planes else _tasks(x, patches), MOST_PARTS)
    parts = Result((tasks, size * sweep.taps.shape[2], x.shape[1]))
    if in_planes:
        found = _filter_gradient_of_planes(
            *map(flat_planes, (x, g)), parts, how, rooms, tasks=tasks
        )
    else:
        images = _pixels(x, sweep.source), _pixels(g, sweep.target)
        found = _filter_gradient(*images, parts, how, tasks=tasks)
    dw = added_up(found, g.dtype).reshape(size, -1, x.shape[1] // size, size)
    return _by_turns(dw.transpose(2, 0, 3, 1))
