"""The sums of a depthwise convolution, on images that lie channels last.

A task copies a patch of one image, `LANES` channels at a time, into a padded plane of float32
vectors. There each tap is a fixed offset, and no read needs a check.

Small groups take one such sum for each `turn` below their size, in which channel `c` of the source
meets channel `c ^ turn` of the target. So they too fill every lane.
"""

import math
from typing import Any, NamedTuple

from fvjp._backends.native.images.windows import (
    Sweep,
    Triple,
)
from fvjp._backends.native.runtime import (
    LANES,
    Buffer,
    Task,
    Vector,
    blocks,
    compiled,
    exchanged,
    floats,
    load,
    prefetch,
    share,
    store,
    viewed,
)

_PATCH = 448
"""Positions in a patch, whose plane then stays in the first cache."""

AT_ONCE = 8
"""Positions that share each load of a weight. Their sums hide the latency of a multiplication."""


_RUN = 64
"""Positions of a gradient between two rounds of fetching."""

GROUP_SIZES = 1, 2, 4, 8


class Patches(NamedTuple):
    """A patch has these many positions along each dim. Its plane begins at the lowest offsets."""

    positions: Triple
    across: Triple
    plane: Triple
    lowest: Triple
    turns: tuple[int, ...]
    """One for each channel of a group. As a tuple's length, their number is a loop's constant."""
    fetches: bool
    """Whether the images are too large to be in a cache, so that they are fetched ahead."""


def patches_of(sweep: Sweep, group_size: int, fetches: bool) -> Patches:
    lengths = [-(-size // stride) for size, stride in zip(sweep.target, sweep.strides)]
    positions, room = list(lengths), max(_PATCH // math.prod(sweep.steps), AT_ONCE)
    for dim, most in (2, 64 if lengths[1] > 1 else room), (1, room), (0, room):
        positions[dim] = -(-lengths[dim] // -(-lengths[dim] // max(min(most, room), 1)))
        room //= positions[dim]
    across = [-(-length // n) for length, n in zip(lengths, positions)]
    reach = [*positions[:2], -(-positions[2] // AT_ONCE) * AT_ONCE]
    plane = [
        (n - 1) * step + high - low + 1
        for n, step, low, high in zip(reach, sweep.steps, *sweep.reach)
    ]
    boxes: Any = map(tuple, (positions, across, plane, sweep.reach[0]))
    return Patches._make([*boxes, tuple(range(group_size)), fetches])


@compiled
def _corner(number: int, patches: Patches) -> tuple[int, Triple]:
    """A patch's image and first position."""
    rest, x = divmod(number, patches.across[2])
    rest, y = divmod(rest, patches.across[1])
    image, z = divmod(rest, patches.across[0])
    return image, (z * patches.positions[0], y * patches.positions[1], x * patches.positions[2])


@compiled
def _fill_plane(
    image: Buffer, channel: int, corner: Triple, sweep: Sweep, patches: Patches, plane: Buffer
) -> None:
    (depth, height, width), at = patches.plane, 0
    left = corner[2] * sweep.steps[2] + patches.lowest[2]
    for a in range(depth):
        z = corner[0] * sweep.steps[0] + patches.lowest[0] + a
        for b in range(height):
            y = corner[1] * sweep.steps[1] + patches.lowest[1] + b
            is_inside = 0 <= z < image.shape[0] and 0 <= y < image.shape[1]
            start = min(max(-left, 0), width) if is_inside else width
            stop = max(min(image.shape[2] - left, width), start)
            for x in range(start):
                store(plane[at + x], 0, 0.0)
            for x in range(start, stop):
                store(plane[at + x], 0, load(image[z, y, left + x], channel))
            for x in range(stop, width):
                store(plane[at + x], 0, 0.0)
            at += width


@compiled
def _step_after(number: int, channel: int, channels: int, patches: Patches) -> Any:
    """The image, the corner and the channel that a task goes on with."""
    is_last = channel + LANES >= channels
    image, corner = _corner(number + is_last, patches)
    return image, corner, 0 if is_last else channel + LANES


@compiled
def _fetch(
    part: Task, images: Buffer, step: Any, scale: Triple, lowest: Triple, box: Triple
) -> None:
    """Has a part of that step's pixels fetched. No processor foresees their jumps."""
    (image, corner, channel), (_, depth, height, width, channels) = step, images.shape
    for line in range(*share(part, box[0] * box[1])):
        a, b = divmod(line, box[1])
        z, y = corner[0] * scale[0] + lowest[0] + a, corner[1] * scale[1] + lowest[1] + b
        first = ((image * depth + z) * height + y) * width + corner[2] * scale[2] + lowest[2]
        for pixel in range(first, first + box[2]):
            prefetch(images, pixel * channels + channel, 1)


@compiled
def _find_offsets(sweep: Sweep, patches: Patches, offsets: Buffer) -> None:
    """`[phase, tap]`: where each reads in the plane, for the patch's first position."""
    (_, height, width), (z, y, x) = patches.plane, patches.lowest
    for phase in range(len(offsets)):
        taps = sweep.taps[phase]
        for t in range(offsets.shape[1]):
            offsets[phase, t] = (
                ((taps[0, t] - z) * height + taps[1, t] - y) * width + taps[2, t] - x
            )


@compiled
def _turned(x: Vector, turn: int) -> Vector:
    x = exchanged(x, 1) if turn & 1 else x
    x = exchanged(x, 2) if turn & 2 else x
    return exchanged(x, 4) if turn & 4 else x


@compiled
def _weigh(
    plane: Buffer,
    step: int,
    offsets: Buffer,
    places: Buffer,
    weights: Buffer,
    turn: int,
    found: Buffer,
) -> None:
    """`AT_ONCE` neighbouring positions' sums, added to those of the earlier turns."""
    s0 = s1 = s2 = s3 = s4 = s5 = s6 = s7 = floats(0)
    for t in range(len(offsets)):
        weight, reads = load(weights[places[t]], 0), plane[offsets[t] :]
        s0 += weight * load(reads[0], 0)
        s1 += weight * load(reads[step], 0)
        s2 += weight * load(reads[2 * step], 0)
        s3 += weight * load(reads[3 * step], 0)
        s4 += weight * load(reads[4 * step], 0)
        s5 += weight * load(reads[5 * step], 0)
        s6 += weight * load(reads[6 * step], 0)
        s7 += weight * load(reads[7 * step], 0)
    sums = s0, s1, s2, s3, s4, s5, s6, s7
    if turn == 0:
        for i, each in enumerate(sums):
            store(found[i], 0, each)
    else:
        for i, each in enumerate(sums):
            store(found[i], 0, load(found[i], 0) + _turned(each, turn))


@compiled
def weigh_images(
    task: Task,
    x: Buffer,
    w: Buffer,
    first: int,
    y: Buffer,
    sweep: Sweep,
    patches: Patches,
    work: Any,
) -> None:
    """The channels of `x` are those of `w` from `first` on."""
    offsets, plane, weights, line = work
    plane, weights, line = (
        viewed(plane, len(plane), LANES),
        viewed(weights, len(w), LANES),
        viewed(line, len(line), LANES),
    )
    (_, height, width), (step_z, step_y, step_x) = patches.plane, sweep.steps
    _find_offsets(sweep, patches, offsets)
    deep, high, wide = patches.positions
    written = deep * sweep.strides[0], high * sweep.strides[1], wide * sweep.strides[2]
    each_turn = len(w) // len(patches.turns)
    count = len(x) * patches.across[0] * patches.across[1] * patches.across[2]
    for number in range(*share(task, count)):
        image, corner = _corner(number, patches)
        for channel in range(0, min(x.shape[4], w.shape[1] - first), LANES):
            _fill_plane(x[image], channel, corner, sweep, patches, plane)
            ahead = _step_after(number, channel, x.shape[4], patches)
            for tap in range(len(w)):
                store(weights[tap], 0, load(w[tap], first + channel))
            for phase in range(len(offsets)):
                starts, lengths = sweep.phases[phase, 0], sweep.phases[phase, 1]
                taps, places = offsets[phase][: sweep.phases[phase, 2, 0]], sweep.taps[phase, 3]
                length = min(patches.positions[2], lengths[2] - corner[2])
                for a in range(min(patches.positions[0], lengths[0] - corner[0])):
                    for b in range(min(patches.positions[1], lengths[1] - corner[1])):
                        part = Task((phase * deep + a) * high + b, len(offsets) * deep * high)
                        if patches.fetches:
                            _fetch(part, x, ahead, sweep.steps, patches.lowest, patches.plane)
                            _fetch(part, y, ahead, sweep.strides, (0, 0, 0), written)
                        reads = plane[(a * step_z * height + b * step_y) * width :]
                        for turn in range(len(patches.turns)):
                            own = weights[turn * each_turn :]
                            for i in range(0, length, AT_ONCE):
                                _weigh(
                                    reads[i * step_x :], step_x, taps, places, own, turn, line[i:]
                                )
                        z = (corner[0] + a) * sweep.strides[0] + starts[0]
                        row = y[image, z, (corner[1] + b) * sweep.strides[1] + starts[1]]
                        for i in range(length):
                            store(
                                row[(corner[2] + i) * sweep.strides[2] + starts[2]],
                                channel,
                                load(line[i], 0),
                            )


@compiled
def _add_products(
    plane: Buffer, taps: Buffer, cotangents: Buffer, places: Buffer, dw: Buffer, channel: int
) -> None:
    """Several taps at a time share each load of a cotangent. The last are repeated to fill up."""
    last = len(taps) - 1
    for t in range(0, len(taps), 5):
        p0, p1 = plane[taps[t] :], plane[taps[min(t + 1, last)] :]
        p2, p3 = plane[taps[min(t + 2, last)] :], plane[taps[min(t + 3, last)] :]
        p4 = plane[taps[min(t + 4, last)] :]
        s0 = s1 = s2 = s3 = s4 = floats(0)
        for i in range(len(places)):
            each, place = load(cotangents[i], 0), places[i]
            s0 += each * load(p0[place], 0)
            s1 += each * load(p1[place], 0)
            s2 += each * load(p2[place], 0)
            s3 += each * load(p3[place], 0)
            s4 += each * load(p4[place], 0)
        for tap, each in enumerate((s0, s1, s2, s3, s4), t):
            if tap <= last:
                store(dw[tap], channel, load(dw[tap], channel) + each)


@compiled
def add_gradient(
    task: Task,
    x: Buffer,
    g: Buffer,
    first: int,
    dw: Buffer,
    sweep: Sweep,
    patches: Patches,
    work: Any,
) -> None:
    """The channels of `x` are those of `dw` from `first` on."""
    offsets, plane, cotangents, places = work
    plane, cotangents = viewed(plane, len(plane), LANES), viewed(cotangents, len(cotangents), LANES)
    (_, height, width), (step_z, step_y, step_x) = patches.plane, sweep.steps
    taps = offsets[0]
    _find_offsets(sweep, patches, offsets)
    for number in range(
        *share(task, len(x) * patches.across[0] * patches.across[1] * patches.across[2])
    ):
        image, (z, y, left) = _corner(number, patches)
        for channel in range(0, min(x.shape[4], dw.shape[1] - first), LANES):
            _fill_plane(x[image], channel, (z, y, left), sweep, patches, plane)
            count = 0
            for a in range(min(patches.positions[0], g.shape[1] - z)):
                for b in range(min(patches.positions[1], g.shape[2] - y)):
                    row = g[image, z + a, y + b][left : left + patches.positions[2]]
                    for i in range(len(row)):
                        store(cotangents[count], 0, load(row[i], channel))
                        places[count] = (a * step_z * height + b * step_y) * width + i * step_x
                        count += 1
            length = _RUN if patches.fetches else count
            ahead, runs = _step_after(number, channel, x.shape[4], patches), blocks(count, length)
            for run in range(runs):
                if patches.fetches:
                    _fetch(Task(run, runs), x, ahead, sweep.steps, patches.lowest, patches.plane)
                    _fetch(Task(run, runs), g, ahead, sweep.strides, (0, 0, 0), patches.positions)
                some, reads = cotangents[run * length :], places[:count][run * length :][:length]
                for turn in range(len(patches.turns)):
                    for i in range(len(reads) if turn else 0):  # This undoes the last turn too.
                        store(some[i], 0, _turned(load(some[i], 0), turn ^ (turn - 1)))
                    _add_products(plane, taps, some, reads, dw[turn * len(taps) :], first + channel)
