"""The images' gradient: 16 matrix products, whose sums run over the output's channels."""

import math
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array

from fvjp._backends.native.images.winograd.tiling import (
    Tiling,
    corner_of,
    locate_tiles,
    tiles_in,
    tiling_of,
)
from fvjp._backends.native.images.winograd.transforms import (
    from_filter,
    from_patch,
    gathered,
    is_marked,
    mend,
    square_of,
    stack,
    stacked,
    to_tile,
)
from fvjp._backends.native.multiplying import (
    PANEL,
    Pixels,
    ceiling,
    entries_of,
    multiply_pixels,
    multiply_rows,
    prefetch_pixels,
    prefetch_share,
    strip,
)
from fvjp._backends.native.products import even_blocks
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
    store,
    total,
    viewed,
)
from fvjp._ops.spatial.windows import Slide, Window, counts

_DEPTH = 64
"""Channels at a time. Their transformed filters and a task's sums then fit in the second cache."""
_MOST_TILES = 16 * TILE_ROWS
"""In a task. Enough to repay transforming the filters."""


@square_of
def _turned_filter(i: int, j: int, panel: Buffer, k: int, at: int) -> Vector:
    return load(viewed(panel[8 - (i % 3 * 3 + j % 3), k][at:], LANES), 0)


@compiled
def _store_tiles(sums: Buffer, targets: Buffer, first: int, dx: Pixels) -> bool:
    """A strip of them, from the tile `first` on. The result says whether an entry is marked."""
    marks = floats(0)
    for row in range(TILE_ROWS):
        for j in range(0, len(dx.zeros), LANES):
            found = to_tile(stacked(sums, row, j))
            for place, entries in enumerate((found[0][0], found[0][1], found[1][0], found[1][1])):
                if targets[place, first + row] >= 0:
                    store(entries_of(dx, targets[place, first + row]), j, entries)
                    marks += entries * 0
    return math.isnan(total(marks))


@compiled
def _mend_tiles(
    g: Pixels, reads: Buffer, targets: Buffer, first: int, direct: Any, dx: Pixels
) -> None:
    panel, turned, sums = direct
    for place in range(4):
        pixels, has_marks = targets[place][first : first + TILE_ROWS], False
        for row in range(TILE_ROWS):
            has_marks |= is_marked(entries_of(dx, pixels[row]))
        for line in range(3 * has_marks):
            some, taps = reads[corner_of(place) + 4 * line :][:3], turned[3 * line :]
            multiply_pixels(sums, 0, len(dx.zeros), line == 0, g, some, first, taps, panel)
        for row in range(TILE_ROWS * has_marks):
            if pixels[row] >= 0:
                mend(entries_of(dx, pixels[row]), sums[row])


@native(g="pixels outputs", panels="panels taps outputs width", turned="taps")
def _input_gradient(
    task: Task,
    g: Buffer,
    zeros: Buffer,
    panels: Buffer,
    turned: Buffer,
    dx: Buffer,
    tiling: Tiling,
    filters: Buffer,
    patches: Buffer,
    sums: Buffer,
    at_once: int,
) -> None:
    block, number = divmod(task.number, len(panels))
    count, reads, targets = locate_tiles(tiling, block * at_once, at_once)
    panel, width, outputs = panels[number], min(PANEL, dx.shape[1] - number * PANEL), g.shape[1]
    results = Pixels(viewed(dx), number * PANEL, dx.shape[1], zeros[:width])
    whole = Pixels(viewed(g), 0, outputs, zeros[:outputs])
    for first in range(0, outputs, _DEPTH):
        depth = min(_DEPTH, outputs - first)
        pixels, is_last = Pixels(viewed(g), first, outputs, zeros[:depth]), first + depth == outputs
        for k in range(depth):
            for j in range(0, width, LANES):
                stack(filters, k, j, from_filter(_turned_filter(panel, first + k, j)))
        for i in range(0, count, TILE_ROWS):
            own = sums[i // TILE_ROWS % len(sums)]
            for row in range(TILE_ROWS):
                for k in range(0, depth, LANES):
                    stack(patches, row, k, from_patch(gathered(4, pixels, reads, i + row, k)))
            for p in range(16):
                if p % 4 >= 2:  # A patch's other columns are those of the one before.
                    prefetch_pixels(pixels, reads[p][i + TILE_ROWS : i + 2 * TILE_ROWS], depth)
                elif is_last and p % 4 == 0:
                    prefetch_pixels(results, targets[p // 4][i : i + TILE_ROWS], width)
                elif not is_last and p % 4 == 1:
                    part = Task(i // TILE_ROWS, blocks(count, TILE_ROWS))
                    for tap in range(p // 4, 9, 4):
                        prefetch_share(part, panel[tap][first + depth :][:_DEPTH], 0, width)
                rows = strip(patches[p], 0, 0)
                multiply_rows(own[p], 0, width, first == 0, rows, filters[p][:depth])
            if is_last and _store_tiles(own, targets, i, results):
                _mend_tiles(whole, reads, targets, i, (panel, turned, own[0]), results)


def input_gradient(g: Array, panels: Array, window: Window, channels: int) -> Array:
    """For a cotangent that lies channels last."""
    outputs = g.shape[-1]
    window = tuple(Slide(s.count, s.size, 3, before=2 - s.before) for s in window)
    at_once = even_blocks(len(g) * tiles_in(window), _MOST_TILES, TILE_ROWS)
    tiling = tiling_of(window, len(g), at_once)
    return _input_gradient(
        g.reshape(-1, outputs),
        jnp.zeros(max(outputs, PANEL), g.dtype),
        panels,
        jnp.asarray(np.arange(9)[::-1], np.int32),
        Result((len(g) * math.prod(counts(window)), channels)),
        tiling,
        Scratch((16, _DEPTH + 1, PANEL)),  # The extra row spreads the planes over the cache.
        Scratch((16, TILE_ROWS, _DEPTH)),
        Scratch((at_once // TILE_ROWS if outputs > _DEPTH else 1, 16, TILE_ROWS, PANEL)),
        at_once,
        tasks=len(panels) * ceiling(tiling.total, at_once),
    )
