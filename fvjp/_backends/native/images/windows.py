"""Which pixels each position of a sliding window reads, for images of up to three dims.

The transpose of a strided window is a window for each phase of the strides, with those taps alone
that reach it. So a loop goes through phases, of which the forward direction has one.
"""

import itertools
import math
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np

from fvjp._backends.native.runtime import (
    LANES,
    Buffer,
    Scratch,
    compiled,
    lanes,
    load,
    store,
    where,
    words,
)
from fvjp._ops.spatial.windows import Slide, Window, counts, kernels, sizes

MOST_TAPS = 1 << 12
"""Of a window, and the most phases. Their table is a constant of the program."""

Triple = tuple[int, int, int]


class Sweep(NamedTuple):
    """In a phase, position `i` reads `i·step + offset` and is the target's `i·stride + start`."""

    source: Triple
    target: Triple
    steps: Triple
    strides: Triple
    reach: tuple[Triple, Triple]
    """The lowest and the highest offsets."""
    phases: Buffer
    """`[phase, 3, dim]`: its starts, its counts of positions, and its count of taps."""
    taps: Buffer
    """`[phase, 4, tap]`: its offsets along each dim, and its place in the window."""


def in_three_dims(window: Window) -> Window:
    return (Slide(1, 1, 1),) * (3 - len(window)) + window


def is_addressable(batch: int, window: Window) -> bool:
    """Whether every pixel, padding too, has a 32-bit number, and the taps are few enough."""
    pixels = math.prod(s.size + s.before + max(s.after, 0) + s.count for s in window)
    taps = math.prod(max(s.kernel, s.stride) for s in window)
    return batch * pixels < 2**31 and taps <= MOST_TAPS


def sweep_of(window: Window, transposed: bool = False) -> Sweep:
    window, ones = in_three_dims(window), (1, 1, 1)
    strides = tuple(slide.stride for slide in window)

    def phases_along(s: Slide) -> list[tuple[int, int, list[tuple[int, int]]]]:
        if not transposed:
            return [(0, s.count, [(tap, tap * s.dilation - s.before) for tap in range(s.kernel)])]
        return [
            (i, len(range(i, s.size, s.stride)), s.readers(i)) for i in range(min(s.stride, s.size))
        ]

    phases, taps = [], []
    for phase in itertools.product(*map(phases_along, window)):
        starts, lengths, readers = zip(*phase)
        each = [tuple(zip(*reader)) for reader in itertools.product(*readers)]
        taps.append(
            [(*offsets, np.ravel_multi_index(tap, kernels(window))) for tap, offsets in each]
        )
        phases.append([starts, lengths, [len(each)] * 3])
    most = max(*map(len, taps), 1)
    table = np.array([each + [(0,) * 4] * (most - len(each)) for each in taps], np.int32)
    ends: Any = (
        (counts(window), sizes(window), ones, strides)
        if transposed
        else (sizes(window), counts(window), strides, ones)
    )
    reach = tuple(tuple(bound(table[..., :3], (0, 1)).tolist()) for bound in (np.min, np.max))
    return Sweep(*ends, reach, jnp.array(phases, np.int32), jnp.asarray(table.swapaxes(1, 2)))  # type: ignore[call-arg]


def positions_in(sweep: Sweep) -> int:
    """Of one image, in the phase that has the most."""
    return math.prod(-(-size // stride) for size, stride in zip(sweep.target, sweep.strides))


def table_for(sweep: Sweep, positions: int) -> Scratch:
    """For `locate`."""
    return Scratch(
        (_ROWS_BEFORE_READS + sweep.taps.shape[2], -(-positions // LANES) * LANES), np.int32
    )


_IMAGE, _TARGET, _ROWS_BEFORE_READS = 3, 4, 5


@compiled
def locate(
    sweep: Sweep, phase: int, batch: int, first: int, most: int, table: Buffer
) -> tuple[Buffer, Buffer]:
    """For up to `most` of a phase's positions from `first` on, through the whole batch: the pixels
    of the target, and `[tap, position]` those of the source, with −1 for padding."""
    starts, lengths = sweep.phases[phase, 0], sweep.phases[phase, 1]
    count = max(min(most, batch * lengths[0] * lengths[1] * lengths[2] - first), 0)
    (depth, height, width), (step_z, step_y, step_x) = sweep.source, sweep.steps
    rest, x = divmod(first, lengths[2])
    rest, y = divmod(rest, lengths[1])
    image, z = divmod(rest, lengths[0])
    i = 0
    while i < count:
        # A line at a time. What a vector holds past its end, the next line overwrites.
        plane = image * sweep.target[0] + z * sweep.strides[0] + starts[0]
        line = plane * sweep.target[1] + y * sweep.strides[1] + starts[1]
        for j in range(0, min(lengths[2] - x, count - i), LANES):
            xs = lanes() + (x + j)
            store(table[0], i + j, z * step_z)
            store(table[1], i + j, y * step_y)
            store(table[2], i + j, xs * step_x)
            store(table[_IMAGE], i + j, image * depth)
            store(
                table[_TARGET], i + j, xs * sweep.strides[2] + (line * sweep.target[2] + starts[2])
            )
        i, x, y = i + lengths[2] - x, 0, y + 1
        if y == lengths[1]:
            y, z = 0, z + 1
            if z == lengths[0]:
                z, image = 0, image + 1
    offsets = sweep.taps[phase]
    reads = table[_ROWS_BEFORE_READS : _ROWS_BEFORE_READS + sweep.phases[phase, 2, 0]]
    for i in range(0, table.shape[1], LANES):
        for tap in range(len(reads)):
            zs, ys = load(table[0], i) + offsets[0, tap], load(table[1], i) + offsets[1, tap]
            xs = load(table[2], i) + offsets[2, tap]
            # As an unsigned word, a negative coordinate is past the end too.
            inside = (words(zs) < depth) & (words(ys) < height) & (words(xs) < width)
            pixels = ((load(table[_IMAGE], i) + zs) * height + ys) * width + xs
            store(reads[tap], i, where(inside & (lanes() < count - i), pixels, -1))
    return table[_TARGET][:count], reads
