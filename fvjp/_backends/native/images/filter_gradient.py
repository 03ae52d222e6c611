"""The gradient of a convolution's filters: a matrix product whose sum runs over the positions.

In a padded copy of the images, each entry of a filter reads at a fixed offset from each position.
So the left factor is never packed.
"""

import itertools
import math
from dataclasses import replace
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array

from fvjp._backends.native.images.padding import padded
from fvjp._backends.native.images.windows import Sweep, locate, sweep_of, table_for
from fvjp._backends.native.multiplying import (
    PANEL,
    ceiling,
    multiply_at,
    prefetch_share,
    rounded_up,
    word_dtype,
)
from fvjp._backends.native.products import Plan, block_of, plan_product
from fvjp._backends.native.runtime import (
    LANES,
    TILE_ROWS,
    Buffer,
    Result,
    Scratch,
    Task,
    blocks,
    load_words,
    native,
    share,
    store,
    transpose_block,
)
from fvjp._backends.native.sums import added_up
from fvjp._ops.spatial.windows import Window

_DEPTH = 128
"""Positions at a time. Their panel and their pixels then stay in the first cache."""


@native(
    x="groups words",
    offsets="entries",
    g="positions all_outputs",
    dw="parts groups outputs entries",
)
def _filter_gradient(
    task: Task,
    x: Buffer,
    offsets: Buffer,
    g: Buffer,
    dw: Buffer,
    sweep: Sweep,
    batch: int,
    pixel: int,
    table: Buffer,
    panels: Buffer,
    sums: Buffer,
    plan: Plan,
) -> None:
    """`x` has `batch` images, and `pixel` words from one pixel to the next."""
    _, _, outputs, entries = dw.shape
    positions = batch * sweep.target[0] * sweep.target[1] * sweep.target[2]
    group, part, top, column, height, width = block_of(task, plan, entries, outputs)
    left, tiles = group * outputs + column, blocks(height, TILE_ROWS)
    first, last = share(Task(part, plan.parts), blocks(positions, plan.depth))
    for run in range(first, last):
        start = run * plan.depth
        targets, reads = locate(sweep, 0, batch, start, plan.depth, table)
        places = reads[0][: len(targets)]
        for k in range(len(places)):
            places[k] *= pixel
            upper, other = g[start + k], positions + start + k
            lower = g[other] if other < len(g) else upper[:0]
            for j in range(0, width, LANES):
                store(panels[j // PANEL, k], j % PANEL, load_words(panels, upper, lower, left + j))
        for j in range(0, width, PANEL):
            for tile in range(tiles):
                i, panel = tile * TILE_ROWS, panels[j // PANEL]
                for ahead in range(start + plan.depth, len(g), positions):
                    rows = g[ahead : ahead + plan.depth]
                    prefetch_share(Task(tile, tiles), rows, left + j, min(width - j, PANEL))
                multiply_at(
                    sums[i:],
                    j,
                    width - j,
                    run == first,
                    x[group],
                    offsets[top + i :],
                    places,
                    panel,
                )
    filters = dw[part, group][column : column + width]
    for j in range(0, width, LANES):
        for i in range(0, height, LANES):
            transpose_block(sums[i:height], j, filters[j:], top + i)


def _offsets(window: Window, shape: tuple[int, ...]) -> Array:
    """Where each entry of a filter reads one group's words, for the first position."""
    count, _, *_, pixel = shape
    each = [range(0, s.span, s.dilation) for s in window]
    taps = np.ravel_multi_index(np.array([*itertools.product(*each)]).T, shape[2:-1]) * pixel
    channels = np.add.outer(np.arange(count) * math.prod(shape[1:]), np.arange(pixel))
    return jnp.asarray(np.add.outer(channels, taps).ravel(), np.int32)


def filter_gradient(images: Array, g: Array, window: Window, groups: int) -> Any:
    """For operands that lie channels last."""
    channels, outputs = images.shape[-1] // groups, g.shape[-1] // groups
    # A tile then reads one cache line after the other.
    pixel = channels if channels % LANES else LANES
    x, window = padded(images, window, pixel, word_dtype(g.dtype), after=[g])
    if x.size >= 2**31:
        return NotImplemented
    x = x.reshape(groups, -1, *x.shape[1:])
    offsets = _offsets(window, x.shape[1:])
    sweep = sweep_of(tuple(replace(slide, kernel=1) for slide in window))
    batch, entries = x.shape[2], len(offsets)
    plan = plan_product(groups, entries, outputs, batch * math.prod(sweep.target), 1, False)
    # Whole tiles, and whole vectors too, since the sums are stored transposed.
    rows = rounded_up(plan.rows, math.lcm(TILE_ROWS, LANES))
    plan = plan._replace(rows=rows, depth=min(plan.depth, _DEPTH))
    dw = _filter_gradient(
        x.reshape(groups, -1),
        offsets,
        g.reshape(-1, g.shape[-1]),
        Result((plan.parts, groups, outputs, entries), np.float32 if plan.parts > 1 else g.dtype),
        sweep,
        batch,
        pixel,
        table_for(sweep, plan.depth),
        Scratch((plan.columns // PANEL, plan.depth, PANEL), word_dtype(g.dtype)),
        Scratch((plan.rows, plan.columns + LANES)),
        plan,
        tasks=groups * plan.parts * ceiling(entries, plan.rows) * ceiling(outputs, plan.columns),
    )
    return added_up(dw, g.dtype)
