"""A convolution's three products, as matrix products whose left factor is read where it lies."""

import math
from dataclasses import replace
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array

from fvjp._backends.native.functions import copy, fill
from fvjp._backends.native.images import depthwise, winograd
from fvjp._backends.native.images.filter_gradient import filter_gradient as dense_filter_gradient
from fvjp._backends.native.images.filters import packed
from fvjp._backends.native.images.folding import folded
from fvjp._backends.native.images.padding import padded
from fvjp._backends.native.images.planes import are_planes, flat_planes, from_pixels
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
    factor_dtype,
    multiply_pixels,
    numbers_per_word,
    prefetch_pixels,
    rounded_up,
)
from fvjp._backends.native.products import even_blocks, multiply
from fvjp._backends.native.runtime import (
    LANES,
    THREADS,
    TILE_ROWS,
    Buffer,
    Result,
    Scratch,
    Task,
    blocks,
    native,
    viewed,
)
from fvjp._backends.native.sums import added_up
from fvjp._backends.native.transposing import transposed
from fvjp._core import DType, Shape
from fvjp._core.kernel import shapes_channels_last
from fvjp._jax import channels_last
from fvjp._ops.spatial.windows import Slide, Window, counts, kernels, sizes

_PICTURE_CHANNELS = 4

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
    fill(zeros, 0.0)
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
        results = Pixels(viewed(y), column, y.shape[1], zeros)
        for tap in range(0, max(len(reads), 1), taps_at_once):
            some, is_last = reads[tap : tap + taps_at_once], tap + taps_at_once >= len(reads)
            for i in range(0, len(targets), TILE_ROWS):
                tile = sums[i:] if len(some) < len(reads) else sums
                if is_last:
                    prefetch_pixels(results, targets[i : i + TILE_ROWS], width)
                if panel == 0 and len(some):  # The last tap reads what no earlier tile has.
                    ahead = some[len(some) - 1][i + TILE_ROWS : i + 2 * TILE_ROWS]
                    prefetch_pixels(pixels, ahead, len(zeros))
                multiply_pixels(
                    tile, 0, width, tap == 0, pixels, some, i, places[tap:], panels[group, panel]
                )
                if is_last:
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
        Scratch((depth * numbers_per_word(x.dtype),), x.dtype),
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
    channels, pair = x.shape[-1], numbers_per_word(x.dtype)
    if groups > 1 or window[-1].dilation > 1 or channels >= LANES * pair:
        return _in_whole_words(x, -1, groups), window, 1
    found, (*others, last) = padded(x, window, rounded_up(channels, pair), factor_dtype(x.dtype))
    return found[0], (*others, replace(last, kernel=1)), last.kernel


def _is_pointwise(window: Window, groups: int) -> bool:
    return groups == 1 and all(
        (s.kernel, s.stride, s.before, s.after) == (1, 1, 0, 0) for s in window
    )


def _is_alone(*shapes: Shape) -> bool:
    """Whether these are the images of a program's first convolution, as in an eager call.

    Its result goes back to PyTorch's layout at once, unless it reads a picture's few channels: then
    it is likely to be a network's first layer.
    """
    # The pair is no image's shape, so it only marks that there has been a first.
    known, pair = shapes_channels_last(), (*min(shapes), *max(shapes))
    if not known and min(shape[1] for shape in shapes) > _PICTURE_CHANNELS:
        known.add(pair)
    return pair in known and are_planes(*shapes)


def _pixels(x: Array, is_alone: bool) -> Array:
    """XLA cancels its own transposes where they meet, but is slower at those that stay."""
    if not is_alone:
        return channels_last(x)
    return transposed(flat_planes(x)).reshape(len(x), *x.shape[2:], -1)


def _images(y: Array, shape: Shape, is_alone: bool) -> Array:
    if not is_alone:
        return from_pixels(y, shape)
    return transposed(y.reshape(shape[0], -1, shape[1])).reshape(shape)


def _matrix(x: Array) -> Array:
    return _pixels(x, are_planes(x.shape)).reshape(1, -1, x.shape[1])


def _mix_channels(x: Array, w: Array, is_transposed: bool, shape: Shape) -> Array:
    """A pointwise convolution is one matrix product in either layout."""
    matrix = w.reshape(1, len(w), -1)
    if are_planes(x.shape, shape):
        # Turned once, or each image's product would pack the weights anew.
        left = transposed(matrix) if is_transposed else matrix
        return multiply(left, flat_planes(x), None, True, True, x.dtype).reshape(shape)
    return from_pixels(multiply(_matrix(x), matrix, None, True, is_transposed, x.dtype), shape)


def correlate(x: Array, w: Array, *, window: Window, groups: int) -> Any:
    if not is_addressable(len(x), window):
        return NotImplemented
    shape = len(x), len(w), *counts(window)
    if depthwise.takes(w.shape, groups):
        return depthwise.apply(x, w, sweep_of(window), shape, False)
    if _is_pointwise(window, groups):
        return _mix_channels(x, w, False, shape)
    is_alone = _is_alone(x.shape, shape)
    images, window, joined = _joining_taps(_pixels(x, is_alone), window, groups)
    filters = _in_whole_words(w, 1)
    panels = packed(filters.reshape(groups, len(w) // groups, filters.shape[1], -1), False, images)
    panels = panels.reshape(*panels.shape[:2], -1, joined * panels.shape[3], PANEL)
    return _images(_apply(images, panels, sweep_of(window), len(w), x.dtype), shape, is_alone)


def _turned(w: Array, images: Array, groups: int = 1) -> Array:
    filters = _in_whole_words(w, 0, groups)
    return packed(filters.reshape(groups, len(filters) // groups, w.shape[1], -1), True, images)


def _is_thin(channels: int, last: Slide) -> bool:
    return 2 * channels <= LANES and last.kernel > 1 and last.dilation == 1


def _with_joined_taps(g: Array, w: Array, window: Window, dtype: DType) -> Array:
    """A transpose to few channels, in which a window's row fills the vectors as one long pixel."""
    *others, last = window
    rows = jnp.moveaxis(w, -1, 1).reshape(len(w), last.kernel * w.shape[1], -1)
    sweep = sweep_of((*others, Slide(last.count, last.count, 1)), True)
    return folded(_apply(g, _turned(rows, g), sweep, rows.shape[1], np.float32), last, dtype)


def correlate_transposed(
    g: Array, w: Array, *, window: Window, groups: int, is_gradient: bool
) -> Any:
    if not is_addressable(len(g), window):
        return NotImplemented
    shape = len(g), groups * w.shape[1], *sizes(window)
    if depthwise.takes(w.shape, groups):
        return depthwise.apply(g, w, sweep_of(window, True), shape, True)
    if _is_pointwise(window, groups):
        return _mix_channels(g, w, True, shape)
    is_alone = _is_alone(g.shape, shape)
    images = _in_whole_words(_pixels(g, is_alone), -1, groups)
    if is_gradient and winograd.pays(g, shape[1], window, groups):
        dx = winograd.input_gradient(images, _turned(w, images)[0], window, shape[1])
    elif groups == 1 and _is_thin(shape[1], window[-1]):
        dx = _with_joined_taps(images, w, window, g.dtype)
    else:
        dx = _apply(images, _turned(w, images, groups), sweep_of(window, True), shape[1], g.dtype)
    return _images(dx, shape, is_alone)


def filter_gradient(x: Array, g: Array, *, window: Window, groups: int) -> Any:
    if not is_addressable(len(x), window):
        return NotImplemented
    shape = g.shape[1], x.shape[1] // groups, *kernels(window)
    if depthwise.takes(shape, groups):
        dw = depthwise.filter_gradient(x, g, sweep_of(window), shape[1])
    elif not _is_pointwise(window, groups):
        is_alone = _is_alone(x.shape, g.shape)
        operands = _pixels(x, is_alone), _pixels(g, is_alone), window
        if winograd.pays(g, x.shape[1], window, groups, for_filters=True):
            dw = winograd.filter_gradient(*operands)
        else:
            dw = dense_filter_gradient(*operands, groups)
    elif are_planes(x.shape, g.shape) and 2 * math.prod(x.shape[2:]) >= min(shape[:2]):
        # Each image's own gradient then costs less than transposing the operands.
        each = multiply(flat_planes(g), flat_planes(x), None, True, False, np.float32)
        dw = added_up(each, g.dtype)
    else:
        dw = multiply(_matrix(g), _matrix(x), None, False, True, g.dtype)
    return dw if dw is NotImplemented else dw.reshape(shape)
