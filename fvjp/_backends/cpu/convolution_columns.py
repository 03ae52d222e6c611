"""A convolution's three products as matrix products, for the CPU.

Each window of the input is copied into one column of a matrix. That matrix is larger than the
input by the number of taps, so it is made a tile at a time, small enough to stay in the cache.
"""

import itertools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import reduce

import jax.numpy as jnp
from jax import Array, lax

from fvjp._core import Shape
from fvjp._ops.spatial.windows import Slide, Window, counts, kernels, pad_spatial, padded, sizes

TILE_SIZE = 1 << 21
"""Entries in one tile's columns: 8 MB of float32, which a shared cache holds."""

WHOLE_SIZE = 1 << 22
"""Up to here, columns that spill from the cache cost less than copying the tiles in and out."""

_WIDE_IMAGE = 512
"""Windows from which an image fills a matrix product, and costs more to copy than the filters."""

_FEW_SHARED = 8
"""A tile is tall if it has this many rows for each one that it shares with the next."""

_FEW_FILTERS = 64
"""So few that copying the columns once more costs a tenth of their product with `g`."""


@dataclass(frozen=True)
class _Tile:
    """Some rows of windows in some images."""

    first_image: Array | int
    images: int
    first_row: Array | int
    window: Window

    def _start(self, stride: int) -> list[Array | int]:
        return [self.first_image, 0, self.first_row * stride, *[0] * (len(self.window) - 1)]

    def of_input(self, x: Array) -> Array:
        shape = self.images, x.shape[1], *sizes(self.window)
        return lax.dynamic_slice(x, self._start(self.window[0].stride), shape)

    def into_input(self, x: Array, part: Array) -> Array:
        return lax.dynamic_update_slice(x, part, self._start(self.window[0].stride))

    def of_output(self, y: Array) -> Array:
        shape = self.images, y.shape[1], *counts(self.window)
        return lax.dynamic_slice(y, self._start(1), shape)

    def into_output(self, y: Array, part: Array) -> Array:
        return lax.dynamic_update_slice(y, part, self._start(1))


def _in_blocks(
    step: Callable[[Array, Array | int, int], Array], total: Array, length: int, most: int
) -> Array:
    """Fold `step(total, start, size)` over blocks of at most `most` that cover `length`."""
    most = max(1, min(most, length))
    # A size that leaves no rest is compiled once, not twice.
    size = next((n for n in range(most, most // 2, -1) if length % n == 0), most)
    count, rest = divmod(length, size)
    if count == 1:
        total = step(total, 0, size)
    else:
        total = lax.fori_loop(0, count, lambda i, total: step(total, i * size, size), total)
    return step(total, count * size, rest) if rest else total


class _Tiling:
    """Splits a convolution by images and, where one image is too large, by rows."""

    def __init__(self, images: int, column: int, filters: int, window: Window) -> None:
        self.images, self.window = images, window
        # Every tile reads all the filters, which must not cost more than the tile itself.
        self.most_rows = max(TILE_SIZE, filters) // (column * math.prod(counts(window)[1:]))
        self.is_whole = images * column * math.prod(counts(window)) <= max(WHOLE_SIZE, filters)
        self.splits_rows = self.most_rows < window[0].count
        self.margins = [(0, 0)] * len(window)
        """Where rows are split, their padding must be part of the input."""
        if self.splits_rows:
            self.margins[0] = window[0].before, window[0].after

    def fold(self, step: Callable[[Array, _Tile], Array], total: Array) -> Array:
        rows, *others = self.window

        def over_rows(total: Array, image: Array | int, images: int) -> Array:
            def one(total: Array, row: Array | int, count: int) -> Array:
                size = (count - 1) * rows.stride + rows.span
                part = replace(rows, size=size, count=count, before=0) if self.splits_rows else rows
                return step(total, _Tile(image, images, row, (part, *others)))

            return _in_blocks(one, total, rows.count, self.most_rows)

        return _in_blocks(over_rows, total, self.images, self.most_rows // rows.count)


def is_wide(window: Window) -> bool:
    return math.prod(counts(window)) >= _WIDE_IMAGE


def cuts_patches(window: Window) -> bool:
    """Whether the windows adjoin without overlap, so that the columns are only a transpose."""
    return all(slide.kernel == slide.span == slide.stride for slide in window)


def _rows(y: Array, groups: int) -> Array:
    """`[images, channels, *counts]` as `[groups, channels of a group, windows]`."""
    return y.swapaxes(0, 1).reshape(groups, y.shape[1] // groups, -1)


def _columns(x: Array, window: Window, groups: int) -> Array:
    """`[images, channels, *sizes]` as `[groups, channels of a group · taps, windows]`."""
    x, window = padded(x, window)
    x, rank = x.swapaxes(0, 1), len(window)
    if cuts_patches(window):
        x = x.reshape(*x.shape[:2], *(n for s in window for n in (s.count, s.kernel)))
        x = jnp.moveaxis(x, range(3, x.ndim, 2), range(1, 1 + rank))
    else:
        for back, slide in enumerate(reversed(window), 1):
            x = jnp.stack([slide.read(x, tap, -back) for tap in range(slide.kernel)], 1)
    return x.reshape(groups, -1, math.prod(x.shape[-1 - rank :]))


def _add_columns(columns: Array, window: Window) -> Array:
    """`[groups, *kernel, channels of a group, images, *counts]` as `[images, channels, *sizes]`."""
    rank = len(window)
    if cuts_patches(window):
        x = jnp.moveaxis(columns, range(1, 1 + rank), range(4, columns.ndim, 2))
        x = x.reshape(*x.shape[:3], *(slide.count * slide.kernel for slide in window))
        x = pad_spatial(x, [(-slide.before, -slide.after) for slide in window])
    else:
        x = add_taps(lambda tap: columns[:, *tap], window)
    return x.reshape(-1, *x.shape[2:]).swapaxes(0, 1)


def _inner(a: Array, b: Array) -> Array:
    """`a @ b.mT`, spelled so that XLA does not copy `b` to transpose it."""
    if len(a) == 1:
        return jnp.inner(a[0], b[0])[None]
    return jnp.einsum("gik,gjk->gij", a, b)


def _correlate_tile(x: Array, filters: Array, window: Window) -> Array:
    rows = filters @ _columns(x, window, len(filters))
    return rows.reshape(-1, len(x), *counts(window)).swapaxes(0, 1)


def _correlate_tile_by_rows(x: Array, filters: Array, window: Window) -> Array:
    """Each row of the filters on every row of `x`, and then the results shifted and added.

    For 3×3 filters that copies 3 + 3 images, where whole columns are 9.
    """
    rows, *others = window
    each = _correlate_tile(x, filters, (Slide(rows.size, rows.size, kernel=1), *others))
    each = each.reshape(len(x), -1, rows.kernel, *each.shape[2:])
    terms = [rows.read(each[:, :, tap], tap, -len(window)) for tap in range(rows.kernel)]
    return reduce(jnp.add, terms)


def correlate(x: Array, w: Array, window: Window, groups: int) -> Array:
    rows, shape = window[0], (len(x), len(w), *counts(window))
    column = x.shape[1] * math.prod(w.shape[2:])
    tiling = _Tiling(len(x), column // rows.kernel, w.size, window)
    copies_less = rows.stride == 1 and rows.kernel > 1 and len(w) * rows.kernel <= column
    # The rows that neighbouring tiles share would be multiplied twice.
    if copies_less and is_wide(window) and tiling.most_rows >= _FEW_SHARED * (rows.span - 1):
        product = _correlate_tile_by_rows
        filters = w.swapaxes(1, 2).reshape(groups, len(w) // groups * rows.kernel, -1)
    else:
        product, filters = _correlate_tile, w.reshape(groups, len(w) // groups, -1)
        tiling = _Tiling(len(x), column, w.size, window)
    if tiling.is_whole:
        return product(x, filters, window)
    x = pad_spatial(x, tiling.margins)

    def step(y: Array, tile: _Tile) -> Array:
        return tile.into_output(y, product(tile.of_input(x), filters, tile.window))

    return tiling.fold(step, jnp.zeros_like(x, shape=shape))


def spread(g: Array, w: Array, window: Window, groups: int) -> Array:
    channels, kernel = w.shape[1] * groups, w.shape[2:]
    filters = w.reshape(groups, len(w) // groups, -1)

    def taps_first(matrix: Array) -> Array:
        """`[groups, n, channels of a group · taps]` as `[groups, taps · channels, n]`."""
        turned = matrix.reshape(*matrix.shape[:2], w.shape[1], -1).transpose(0, 3, 2, 1)
        return turned.reshape(groups, -1, matrix.shape[1])

    turned = taps_first(filters)

    def product(g: Array, part: Window) -> Array:
        # XLA's fast product takes no transposed left operand, so the smaller one is copied.
        if is_wide(window):
            columns = turned @ _rows(g, groups)
        else:
            rows = g.reshape(len(g), *filters.shape[:2], -1).transpose(1, 0, 3, 2)
            columns = taps_first(rows.reshape(groups, -1, filters.shape[1]) @ filters)
        return _add_columns(columns.reshape(groups, *kernel, -1, len(g), *counts(part)), part)

    def step(x: Array, tile: _Tile) -> Array:
        part = product(tile.of_output(g), tile.window)
        return tile.into_input(x, part + tile.of_input(x) if tiling.splits_rows else part)

    tiling = _Tiling(len(g), channels * math.prod(kernel), w.size, window)
    if tiling.is_whole:
        return product(g, window)
    x = jnp.zeros_like(g, shape=(len(g), channels, *sizes(window)))
    x = tiling.fold(step, pad_spatial(x, tiling.margins))
    return pad_spatial(x, [(-low, -high) for low, high in tiling.margins])


def filter_gradient(x: Array, g: Array, window: Window, groups: int) -> Array:
    shape = g.shape[1], x.shape[1] // groups, *kernels(window)

    def product(x: Array, g: Array, part: Window) -> Array:
        rows, columns = _rows(g, groups), _columns(x, part, groups)
        # A product copies its right operand. For few filters that should be the smaller one.
        few = rows.shape[1] <= _FEW_FILTERS
        return (_inner(columns, rows).mT if few else _inner(rows, columns)).reshape(shape)

    def step(w: Array, tile: _Tile) -> Array:
        return w + product(tile.of_input(x), tile.of_output(g), tile.window)

    tiling = _Tiling(len(x), x.shape[1] * math.prod(shape[2:]), math.prod(shape), window)
    if tiling.is_whole:
        return product(x, g, window)
    x = pad_spatial(x, tiling.margins)
    return tiling.fold(step, jnp.zeros_like(x, shape=shape))


def add_taps(written: Callable[[Shape], Array], window: Window) -> Array:
    """The transpose of `read_taps`: add up what each tap has `written` in every window.

    Entries a stride apart are reached by the same taps, so each such plane is a sum of shifted
    arrays, and no scatter is needed.
    """
    lengths = [-(-slide.size // slide.stride) for slide in window]
    like = written((0,) * len(window))
    lead = like.shape[: -len(window)]
    planes = []
    for phases in itertools.product(*(range(slide.stride) for slide in window)):
        terms = []
        for readers in itertools.product(*map(Slide.readers, window, phases)):
            tap, shifts = zip(*readers)
            widths = [(-d, n + d - s.count) for d, n, s in zip(shifts, lengths, window)]
            terms.append(pad_spatial(written(tap), widths))
        planes.append(
            reduce(jnp.add, terms) if terms else jnp.zeros_like(like, shape=(*lead, *lengths))
        )
    return interleave(planes, window)


def interleave(planes: Sequence[Array], window: Window) -> Array:
    """Weave together one plane for each phase of the strides, given in row-major order."""
    for dim, slide in zip(range(-1, -len(window) - 1, -1), reversed(window)):
        groups = [planes[i : i + slide.stride] for i in range(0, len(planes), slide.stride)]
        shape = list(planes[0].shape)
        shape[dim] *= slide.stride
        planes = [jnp.stack(group, dim).reshape(shape) for group in groups]
    return planes[0][(..., *(slice(slide.size) for slide in window))]
