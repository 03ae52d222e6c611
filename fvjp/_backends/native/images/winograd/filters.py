"""The filters' gradient: 16 matrix products, whose sums run over the tiles."""

import math
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array

from fvjp._backends.native.functions import fill
from fvjp._backends.native.images.winograd.tiling import Tiling, locate_tiles, tiles_in, tiling_of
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
    Vector,
    blocks,
    compiled,
    floats,
    load,
    native,
    share,
    store,
    total,
    transpose_block,
    viewed,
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


@compiled
def _direct_sum(x: Pixels, g: Pixels, located: Any, entry: int, column: int) -> Vector:
    """Over the `located` tiles, for one entry of the filters and a vector of outputs."""
    (count, reads, targets), (channel, tap), whole = located, divmod(entry, 9), floats(0)
    for place in range(4):
        pixels = reads[4 * (place // 2 + tap // 3) + place % 2 + tap % 3]
        for tile in range(count):
            if targets[place, tile] >= 0:
                cotangent = load(entries_of(g, targets[place, tile]), column)
                whole += cotangent * entries_of(x, pixels[tile])[channel]
    return whole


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
    for run in range(first, last):
        count, reads, targets = locate_tiles(tiling, run * plan.depth, plan.depth)
        for tile in range(count):
            ahead = min(tile + _TILES_AHEAD, count - 1)
            for place in range(4):  # Earlier patches have read all of this one but its last corner.
                prefetch_pixels(pixels, reads[10 + place // 2 * 4 + place % 2][ahead:][:1], height)
                prefetch_pixels(cotangents, targets[place][ahead:][:1], width)
            for i in range(0, height, LANES):
                stack(patches, tile, i, from_patch(gathered(4, pixels, reads, tile, i)))
            for j in range(0, width, LANES):
                stack(tiles, tile, j, from_tile(gathered(2, cotangents, targets, tile, j)))
        for p in range(16):
            for i in range(0, height, TILE_ROWS):
                multiply_columns(
                    sums[p][i:], 0, width, run == first, patches[p], i, tiles[p][:count]
                )
    count = 0
    for channel in range(height):
        for j in range(0, width, LANES):
            taps, marks = to_filter(stacked(sums, channel, j)), floats(0)
            for tap in range(9):
                store(filters[9 * channel + tap], j, taps[tap // 3][tap % 3])
                marks += taps[tap // 3][tap % 3] * 0
            for entry in range(9 * channel, 9 * (channel + math.isnan(total(marks)))):
                if is_marked(filters[entry][j : j + LANES]):
                    marked[count, 0], marked[count, 1], count = entry, j, count + 1
    direct = viewed(sums, count, LANES)
    fill(viewed(direct), 0.0)
    for run in range(first, last if count else first):
        located = locate_tiles(tiling, run * plan.depth, plan.depth)
        for i in range(count):
            terms = _direct_sum(pixels, cotangents, located, marked[i, 0], marked[i, 1])
            store(direct[i], 0, load(direct[i], 0) + terms)
    for i in range(count):
        mend(filters[marked[i, 0]][marked[i, 1] :][:LANES], direct[i])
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
