"""A convolution's three products, as matrix products whose left factor is read where it lies.

Winograd's method is left out, as it breaks ties and turns infinities into NaN.
"""

import math
from dataclasses import replace
from typing import Any

import jax.numpy as jnp
from jax import Array

from fvjp._backends.native.functions import copy
from fvjp._backends.native.images import depthwise
from fvjp._backends.native.images.filters import packed, unpacked
from fvjp._backends.native.images.windows import (
    Sweep,
    is_addressable,
    locate,
    positions_in,
    sweep_of,
    table_for,
)
from fvjp._backends.native.multiplying import (
    CACHED_WORDS,
    PANEL,
    Pixels,
    ceiling,
    entries_of,
    factor_dtype,
    multiply_columns,
    multiply_pixels,
    numbers_per_word,
    pack_rows,
    staggered,
    word_dtype,
)
from fvjp._backends.native.products import Plan, even_blocks, multiply, plan_product
from fvjp._backends.native.runtime import (
    LANES,
    THREADS,
    TILE_ROWS,
    Buffer,
    Result,
    Scratch,
    Task,
    blocks,
    load_words,
    native,
    per_word,
    share,
    store,
    viewed,
)
from fvjp._core import DType
from fvjp._core.kernel import shapes_channels_last
from fvjp._jax import channels_first, channels_last
from fvjp._ops.spatial.windows import Window, counts, kernels, sizes

_MOST_POSITIONS = 24 * TILE_ROWS
"""In a task. Enough to repay bringing a panel into the cache."""


@native(x="pixels channels", panels="groups panels taps words width", y="positions outputs")
def _convolve(
    task: Task,
    x: Buffer,
    zeros: Buffer,
    panels: Buffer,
    y: Buffer,
    sweep: Sweep,
    table: Buffer,
    sums: Buffer,
    positions: int,
    panels_at_once: int,
) -> None:
    groups, count, _, depth, _ = panels.shape
    batch = len(y) // (sweep.target[0] * sweep.target[1] * sweep.target[2])
    outputs, runs = y.shape[1] // groups, blocks(groups * count, panels_at_once)
    run, rest = divmod(task.number, task.of // runs)
    block, phase = divmod(rest, len(sweep.phases))
    targets, reads = locate(sweep, phase, batch, block * positions, positions, table)
    places, taps_at_once = sweep.taps[phase, 3], max(CACHED_WORDS // (depth * PANEL), 1)
    for number in range(run * panels_at_once, min((run + 1) * panels_at_once, groups * count)):
        group, panel = divmod(number, count)
        pixels = Pixels(viewed(x), group * (x.shape[1] // groups), x.shape[1], zeros)
        width, column = min(PANEL, outputs - panel * PANEL), group * outputs + panel * PANEL
        for tap in range(0, max(len(reads), 1), taps_at_once):
            some = reads[tap : tap + taps_at_once]
            for i in range(0, len(targets), TILE_ROWS):
                tile = sums[i:] if len(some) < len(reads) else sums
                multiply_pixels(
                    tile, 0, width, tap == 0, pixels, some, i, places[tap:], panels[group, panel]
                )
                if tap + taps_at_once >= len(reads):
                    for row in range(min(TILE_ROWS, len(targets) - i)):
                        copy(tile[row], y[targets[i + row]][column : column + width])


def _apply(x: Array, panels: Array, sweep: Sweep, outputs: int, dtype: DType) -> Array:
    groups, count, taps, depth, _ = panels.shape
    batch, phases = len(x), len(sweep.phases)
    total = batch * positions_in(sweep)
    positions = even_blocks(total, _MOST_POSITIONS, TILE_ROWS)
    at_once = max(CACHED_WORDS // (taps * depth * PANEL), 1)
    if ceiling(total, positions) * phases < 4 * THREADS:
        at_once = 1
    return _convolve(
        x.reshape(-1, x.shape[-1]),
        jnp.zeros(depth * numbers_per_word(x.dtype), x.dtype),
        panels,
        Result((batch * math.prod(sweep.target), outputs), dtype),
        sweep,
        table_for(sweep, positions),
        Scratch((positions, PANEL)),
        positions,
        at_once,
        tasks=ceiling(groups * count, at_once) * ceiling(total, positions) * phases,
    )


def _in_whole_words(x: Array, dim: int, groups: int = 1) -> Array:
    """`x` as a factor, in which each group's part of `dim` fills whole words."""
    x = x.astype(factor_dtype(x.dtype))
    if x.shape[dim] // groups % numbers_per_word(x.dtype) == 0:
        return x
    before, after = x.shape[:dim], x.shape[dim:][1:]
    padding = [(0, 0)] * (len(before) + 1) + [(0, 1)] + [(0, 0)] * len(after)
    return jnp.pad(x.reshape(*before, groups, -1, *after), padding).reshape(*before, -1, *after)


def _joining_taps(x: Array, window: Window, groups: int) -> tuple[Array, Window, int]:
    """With few channels, a window's row is read as one long pixel, which joins so many taps."""
    *others, last = window
    if groups > 1 or last.dilation > 1 or x.shape[-1] >= LANES * numbers_per_word(x.dtype):
        return x, window, 1
    margins = [(0, 0)] * (x.ndim - 2) + [(last.before, max(last.after, 0)), (0, 0)]
    x = jnp.pad(x, margins)
    return x, (*others, replace(last, size=x.shape[-2], kernel=1, before=0)), last.kernel


def _is_pointwise(window: Window, groups: int) -> bool:
    return groups == 1 and all(
        (s.kernel, s.stride, s.before, s.after) == (1, 1, 0, 0) for s in window
    )


def _matrix(x: Array) -> Array:
    return x.reshape(1, -1, x.shape[-1])


def correlate(x: Array, w: Array, *, window: Window, groups: int) -> Any:
    if not is_addressable(len(x), window):
        return NotImplemented
    shapes_channels_last().add((len(x), len(w), *counts(window)))
    images, shape = channels_last(x), (len(x), *counts(window), len(w))
    if w.shape[:2] == (groups, 1) and groups > 1:
        y = depthwise.apply(images, w, sweep_of(window))
    elif _is_pointwise(window, groups):
        y = multiply(_matrix(images), w.reshape(1, len(w), -1), None, True, False, x.dtype)
    else:
        images, window, joined = _joining_taps(_in_whole_words(images, -1, groups), window, groups)
        filters = _in_whole_words(w, 1)
        panels = packed(filters.reshape(groups, len(w) // groups, filters.shape[1], -1), False)
        panels = panels.reshape(*panels.shape[:2], -1, joined * panels.shape[3], PANEL)
        y = _apply(images, panels, sweep_of(window), len(w), x.dtype)
    return channels_first(y.reshape(shape))


def correlate_transposed(g: Array, w: Array, *, window: Window, groups: int) -> Any:
    if not is_addressable(len(g), window):
        return NotImplemented
    images, channels = channels_last(g), groups * w.shape[1]
    shapes_channels_last().add((len(g), channels, *sizes(window)))
    if w.shape[:2] == (groups, 1) and groups > 1:
        x = depthwise.apply(images, w, sweep_of(window, True))
    elif _is_pointwise(window, groups):
        x = multiply(_matrix(images), w.reshape(1, len(w), -1), None, True, True, g.dtype)
    else:
        filters = _in_whole_words(w, 0, groups)
        panels = packed(filters.reshape(groups, len(filters) // groups, w.shape[1], -1), True)
        x = _apply(
            _in_whole_words(images, -1, groups), panels, sweep_of(window, True), channels, g.dtype
        )
    return channels_first(x.reshape(len(g), *sizes(window), channels))


@native(x="pixels channels", g="positions all_outputs", dw="groups parts entries outputs")
def _filter_gradient(
    task: Task,
    x: Buffer,
    zeros: Buffer,
    g: Buffer,
    dw: Buffer,
    sweep: Sweep,
    table: Buffer,
    left: Buffer,
    panels: Buffer,
    sums: Buffer,
    plan: Plan,
) -> None:
    """The left factor has a row for each entry of a window, a tap's channels after another's."""
    groups, _, entries, outputs = dw.shape
    batch, channels = len(g) // (sweep.target[0] * sweep.target[1] * sweep.target[2]), len(zeros)
    rest, across = divmod(task.number, blocks(outputs, plan.columns))
    rest, down = divmod(rest, blocks(entries, plan.rows))
    group, part = divmod(rest, plan.parts)
    top, column = down * plan.rows, across * plan.columns
    height, width = min(plan.rows, entries - top), min(plan.columns, outputs - column)
    pixels = Pixels(viewed(x), group * (x.shape[1] // groups), x.shape[1], zeros)
    first, last = share(Task(part, plan.parts), blocks(len(g), plan.depth))
    for run in range(first, last):
        start, pair = run * plan.depth, per_word(panels)
        targets, reads = locate(sweep, 0, batch, start, plan.depth, table)
        count = blocks(len(targets), pair)
        pack_rows(g[start : start + plan.depth], group * outputs + column, width, panels)
        for word in range(count):
            for tap in range(top // channels, blocks(top + height, channels)):
                upper = entries_of(pixels, reads[tap, word * pair])
                lower = entries_of(pixels, reads[tap, word * pair + pair - 1])
                offset = tap * channels - top
                for c in range(max(-offset, 0), min(channels, height - offset), LANES):
                    store(left[word], offset + c, load_words(left, upper, lower, c))
        for j in range(0, width, PANEL):
            for i in range(0, height, TILE_ROWS):
                multiply_columns(
                    sums[i:], j, width - j, run == first, left, i, panels[j // PANEL][:count]
                )
    for i in range(height):
        copy(sums[i], dw[group, part, top + i][column : column + width])


def filter_gradient(x: Array, g: Array, *, window: Window, groups: int) -> Any:
    if not is_addressable(len(x), window):
        return NotImplemented
    images, cotangents = channels_last(x), channels_last(g)
    channels, outputs = x.shape[1] // groups, g.shape[1] // groups
    shape, taps = (g.shape[1], channels, *kernels(window)), math.prod(kernels(window))
    if channels == outputs == 1 and groups > 1:
        return depthwise.filter_gradient(images, cotangents, sweep_of(window)).reshape(shape)
    if _is_pointwise(window, groups):
        return multiply(_matrix(cotangents), _matrix(images), None, False, True, g.dtype).reshape(
            shape
        )
    factor, pair = factor_dtype(x.dtype), numbers_per_word(x.dtype)
    images, window, joined = _joining_taps(images.astype(factor), window, groups)
    sweep, positions = sweep_of(window), g.size // g.shape[1]
    plan = plan_product(groups, taps * channels, outputs, positions, pair, False)
    sums = _filter_gradient(
        images.reshape(-1, images.shape[-1]),
        jnp.zeros(joined * channels, factor),
        cotangents.reshape(positions, -1).astype(factor),
        Result((groups, plan.parts, taps * channels, outputs)),
        sweep,
        table_for(sweep, plan.depth),
        Scratch((plan.depth // pair, staggered(plan.rows)), word_dtype(factor)),
        Scratch((plan.columns // PANEL, plan.depth // pair, PANEL), word_dtype(factor)),
        Scratch((plan.rows, plan.columns + LANES)),
        plan,
        tasks=groups
        * plan.parts
        * ceiling(taps * channels, plan.rows)
        * ceiling(outputs, plan.columns),
    )
    return unpacked(sums.reshape(groups, plan.parts, taps, channels, outputs), g.dtype).reshape(
        shape
    )
