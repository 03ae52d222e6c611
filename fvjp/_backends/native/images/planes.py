"""Images that lie as in PyTorch, for a loop that wants channels last and keeps them apart.

A task turns a few of one image's planes into pixels in its own cache, and its results back. That
spares the passes through memory of two transposes.
"""

import math
from collections.abc import Sequence

from jax import Array

from fvjp._backends.native.multiplying import ceiling, rounded_up
from fvjp._backends.native.runtime import (
    LANES,
    Buffer,
    Scratch,
    Task,
    blocks,
    compiled,
    share,
    tasks_for,
    transpose_block,
)
from fvjp._backends.native.transposing import prefetch_rows
from fvjp._core import Shape
from fvjp._core.kernel import shapes_channels_last
from fvjp._jax import channels_first, channels_last

_CACHED_ENTRIES = 1 << 15
"""Of an operand's planes, that a task takes at once if it has the choice."""


def are_planes(*shapes: Shape) -> bool:
    """Whether no earlier call has laid these images channels last, and a plane fills a vector."""
    return all(s not in shapes_channels_last() and math.prod(s[2:]) >= LANES for s in shapes)


def flat_planes(x: Array) -> Array:
    return x.reshape(*x.shape[:2], -1)


def as_they_lie(arrays: Sequence[Array]) -> list[Array]:
    """For a loop that only waits for them, so that XLA has nothing to copy."""
    return [channels_last(x) if x.shape in shapes_channels_last() else x for x in arrays]


def from_pixels(y: Array, shape: Shape) -> Array:
    """A result that lies channels last, in PyTorch's `shape`. Later calls learn of its layout."""
    shapes_channels_last().add(shape)
    return channels_first(y.reshape(shape[0], *shape[2:], shape[1]))


def rooms_for(
    *shapes: Shape, most_entries: int = _CACHED_ENTRIES, least_width: int = LANES
) -> tuple[tuple[Scratch, ...], int]:
    """For each of these images, `[pixels, some channels]`. And the number of tasks."""
    (batch, channels, *_), most = shapes[0], max(math.prod(shape[2:]) for shape in shapes)
    width = min(
        max(most_entries // most // least_width, 1) * least_width, rounded_up(channels, LANES)
    )
    rooms = tuple(Scratch((math.prod(shape[2:]), width)) for shape in shapes)
    return rooms, tasks_for(batch * channels * most, batch * ceiling(channels, width))


@compiled
def share_of_planes(task: Task, x: Buffer, room: Buffer) -> range:
    return range(*share(task, len(x) * blocks(x.shape[1], room.shape[1])))


@compiled
def first_plane(number: int, x: Buffer, room: Buffer) -> tuple[int, int]:
    """The image and the channel, for a number from `share_of_planes`."""
    image, block = divmod(number, blocks(x.shape[1], room.shape[1]))
    return image, block * room.shape[1]


@compiled
def to_pixels(x: Buffer, image: int, channel: int, room: Buffer) -> None:
    """With zeros past the last pixel and past the last channel."""
    planes = x[image]
    for c in range(0, room.shape[1], LANES):
        for i in range(0, len(room), LANES):
            prefetch_rows(planes, channel + c, i)
            transpose_block(planes[min(channel + c, len(planes)) :], i, room[i:], c)


@compiled
def to_planes(room: Buffer, y: Buffer, image: int, channel: int) -> None:
    planes = y[image][channel : channel + room.shape[1]]
    for c in range(0, len(planes), LANES):
        for i in range(0, len(room), LANES):
            prefetch_rows(planes, c, i)
            transpose_block(room[i:], c, planes[c:], i)
