"""The filters' gradient: 16 matrix products, whose sums run over the tiles."""

import math
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array

from fvjp._backends.native.functions import fill
from fvjp._backends.native.images.winograd.tiling import (
    Tiling,
    corner_of,
    locate_tiles,
    tap_of,
    tiles_in,
    tiling_of,
)
from fvjp._backends.native.images.winograd.transforms import (
    from_patch,
    from_tile,
    gathered,
    is_marked,
    mend,
    stack,
    stacked,
    to_filter,
)
from fvjp._backends.native.multiplying import (
    PANEL,
    Pixels,
    ceiling,
    entries_of,
    multiply_columns,
    prefetch_pixels,
    rounded_up,
    staggered,
)
from fvjp._backends.native.products import Plan, block_of, even_blocks
from fvjp._backends.native.runtime import (
    LANES,
    TILE_ROWS,
    Buffer,
    Result,
    Scratch,
    Task,
    blocks,
    compiled,
    floats,
    load,
    native,
    prefetch,
    share,
    store,
    total,
    transpose_block,
    viewed,
    where,
)
from fvjp._backends.native.sums import MOST_PARTS, added_up
from fvjp._ops.spatial.windows import Window

_DEPTH = 48
"""Tiles at a time. Their transforms and a task's sums then fit in the second cache."""
_MOST_CHANNELS = 4 * LANES
"""In a task."""
_TILES_AHEAD = 3
_TILES_A_PART = 192
"""That repay transforming and adding up one more set of sums."""
_MOST_MARKS = 64
"""Vectors. Mending more takes longer than to multiply all over again, directly."""


class _Block(NamedTuple):
    """A task's channels of the images and of the cotangent, and its runs of `depth` tiles."""

    x: Pixels
    g: Pixels
    tiling: Tiling
    first: int
    last: int
    depth: int


@compiled
def _has_many_zeros(pixels: Pixels, some: Buffer) -> bool:
    zeros = floats(0)
    for i in range(len(some)):
        for j in range(0, len(pixels.zeros), LANES):
            zeros += where(load(entries_of(pixels, some[i]), j, 1) == 0, 1, 0)
    return 4 * total(zeros) > len(some) * len(pixels.zeros)


@compiled
def _is_sparse(block: _Block) -> bool:
    """As between two ReLUs. Many sums then have no term but zeros, and would all need mending."""
    count, reads, targets = locate_tiles(block.tiling, block.first * block.depth, block.depth)
    return _has_many_zeros(block.x, reads[5][:count]) and _has_many_zeros(
        block.g, targets[0][:count]
    )


@compiled
def _multiply(block: _Block, is_direct: bool, patches: Buffer, tiles: Buffer, sums: Buffer) -> None:
    """With `is_direct`, the planes of `sums` are the taps themselves, in rows of four."""
    x, g, height, width = block.x, block.g, len(block.x.zeros), len(block.g.zeros)
    strips, products = blocks(height, TILE_ROWS), 36 if is_direct else 16
    for run in range(block.first, block.last):
        count, reads, targets = locate_tiles(block.tiling, run * block.depth, block.depth)
        for tile in range(count):
            ahead = min(tile + _TILES_AHEAD, count - 1)
            for place in range(4):  # Earlier patches have read all of this one but its last corner.
                prefetch_pixels(x, reads[10 + corner_of(place)][ahead:][:1], height)
                prefetch_pixels(g, targets[place][ahead:][:1], width)
            for i in range(0, height, LANES):
                patch = gathered(4, x, reads, tile, i)
                stack(patches, tile, i, patch if is_direct else from_patch(patch))
            for j in range(0, width, LANES):
                own = gathered(2, g, targets, tile, j)
                stack(tiles, tile, j, own if is_direct else from_tile(own))
        for product in range(products):
            plane = tap_of(product // 4) if is_direct else product
            right = corner_of(product % 4) if is_direct else product
            left, panel = patches[plane + right * is_direct], tiles[right][:count]
            is_first = run == block.first and not (is_direct and right)
            for i in range(0, height, TILE_ROWS):
                part = Task(product * strips + i // TILE_ROWS, strips * products)
                for pixel in range(*share(part, 4 * count)):  # About those of the next run.
                    prefetch(x.flat, x.start + (reads[5, count - 1] + pixel) * x.stride, height)
                    prefetch(g.flat, g.start + (targets[0, count - 1] + pixel) * g.stride, width)
                multiply_columns(sums[plane][i:], 0, width, is_first, left, i, panel)


@compiled
def _store_taps(
    block: _Block, is_direct: bool, sums: Buffer, filters: Buffer, marked: Buffer
) -> int:
    """The result counts the marked vectors, whose rows and columns go to `marked`."""
    count = 0
    for channel in range(len(block.x.zeros)):
        for j in range(0, len(block.g.zeros), LANES):
            terms, marks = stacked(sums, channel, j), floats(0)
            taps = terms if is_direct else to_filter(terms)
            for tap in range(9):
                store(filters[9 * channel + tap], j, taps[tap // 3][tap % 3])
                marks += taps[tap // 3][tap % 3] * 0
            for entry in range(9 * channel, 9 * (channel + math.isnan(total(marks)))):
                if is_marked(filters[entry][j : j + LANES]):
                    marked[count, 0], marked[count, 1], count = entry, j, count + 1
    return count


@compiled
def _mend_taps(block: _Block, marked: Buffer, direct: Buffer, filters: Buffer) -> None:
    """This sum alone leaves out the places of a tile that are past the image's edge."""
    fill(viewed(direct), 0.0)
    for run in range(block.first, block.last):
        count, reads, targets = locate_tiles(block.tiling, run * block.depth, block.depth)
        for i in range(len(marked)):
            (channel, tap), whole = divmod(marked[i, 0], 9), floats(0)
            for place in range(4):
                pixels = reads[tap_of(tap) + corner_of(place)]
                for tile in range(count):
                    if targets[place, tile] >= 0:
                        cotangent = load(entries_of(block.g, targets[place, tile]), marked[i, 1])
                        whole += cotangent * entries_of(block.x, pixels[tile])[channel]
            store(direct[i], 0, load(direct[i], 0) + whole)
    for i in range(len(marked)):
        mend(filters[marked[i, 0]][marked[i, 1] :][:LANES], direct[i])


@native(x="pixels channels", g="positions outputs", dw="parts outputs entries")
def _filter_gradient(
    task: Task,
    x: Buffer,
    g: Buffer,
    zeros: Buffer,
    dw: Buffer,
    tiling: Tiling,
    patches: Buffer,
    tiles: Buffer,
    sums: Buffer,
    filters: Buffer,
    marked: Buffer,
    plan: Plan,
) -> None:
    _, part, top, column, height, width = block_of(task, plan, x.shape[1], g.shape[1])
    pixels = Pixels(viewed(x), top, x.shape[1], zeros[:height])
    cotangents = Pixels(viewed(g), column, g.shape[1], zeros[:width])
    first, last = share(Task(part, plan.parts), blocks(tiling.total, plan.depth))
    block = _Block(pixels, cotangents, tiling, first, last, plan.depth)
    for attempt in range(int(_is_sparse(block)), 2):
        _multiply(block, attempt > 0, patches, tiles, sums)
        count = _store_taps(block, attempt > 0, sums, filters, marked)
        if count <= _MOST_MARKS:
            break
    if count:
        _mend_taps(block, marked[:count], viewed(sums, count, LANES), filters)
    own = dw[part][column : column + width]
    for j in range(0, width, LANES):
        for i in range(0, 9 * height, LANES):
            transpose_block(filters[i : 9 * height], j, own[j:], 9 * top + i)


def filter_gradient(x: Array, g: Array, window: Window) -> Array:
    """For operands that lie channels last."""
    channels, outputs, total = x.shape[-1], g.shape[-1], len(x) * tiles_in(window)
    rows, depth = even_blocks(channels, _MOST_CHANNELS, LANES), even_blocks(total, _DEPTH, 1)
    count = ceiling(channels, rows) * ceiling(outputs, PANEL)
    parts = max(min(MOST_PARTS // count, total // _TILES_A_PART), 1)
    strips = rounded_up(rows, TILE_ROWS)
    dw = _filter_gradient(
        x.reshape(-1, channels),
        g.reshape(-1, outputs),
        jnp.zeros(max(rows, PANEL), x.dtype),
        Result((parts, outputs, 9 * channels)),
        tiling_of(window, len(x), depth),
        # An odd number of rows spreads the planes over the cache.
        Scratch((16, depth | 1, staggered(strips))),
        Scratch((16, depth | 1, PANEL)),
        Scratch((16, strips | 1, PANEL)),
        Scratch((9 * rows, PANEL)),
        Scratch((9 * rows * PANEL // LANES, 2), np.int32),
        Plan(False, True, rows, PANEL, depth, parts),
        tasks=count * parts,
    )
    return added_up(dw, g.dtype)
