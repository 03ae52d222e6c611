"""Where the tiles and their patches lie, and when the method pays."""

import math
from typing import NamedTuple

import numpy as np
from jax import Array

from fvjp._backends.native.images.windows import (
    Sweep,
    locate,
    sweep_of,
    table_for,
)
from fvjp._backends.native.multiplying import ceiling
from fvjp._backends.native.runtime import LANES, Buffer, compiled
from fvjp._ops.spatial.windows import Slide, Window, counts

_FEWEST_CHANNELS = LANES
"""On either side, and twice that for the filters. With fewer, the transforms take longer than the
products that they spare."""
_FEWEST_TILES = 32
"""That repay transforming the filters."""
_FEWEST_PRODUCTS = 1 << 26
"""Of the direct sum. Fewer take too little time to repay compiling two more loops."""


class Tiling(NamedTuple):
    """Two windows of stride 2: of 4×4 over the operand, and of 2×2 over the result."""

    patches: Sweep
    tiles: Sweep
    patch_table: Buffer
    tile_table: Buffer
    batch: int
    total: int


def _halved(window: Window) -> tuple[Window, Window]:
    return (
        tuple(Slide(s.size, ceiling(s.count, 2), 4, 2, before=s.before) for s in window),
        tuple(Slide(s.count, ceiling(s.count, 2), 2, 2) for s in window),
    )


def tiles_in(window: Window) -> int:
    """Of one image."""
    return math.prod(counts(_halved(window)[1]))


def pays(g: Array, channels: int, window: Window, groups: int, for_filters: bool = False) -> bool:
    """For a cotangent in PyTorch's shape. Half precision would round the transformed factors."""
    tiles = tiles_in(window)
    return (
        [(s.kernel, s.stride, s.dilation) for s in window] == [(3, 1, 1)] * 2
        and (g.dtype, groups) == (np.float32, 1)
        and min(g.shape[1], channels) >= _FEWEST_CHANNELS * (1 + for_filters)
        and 9 * g.size * channels >= _FEWEST_PRODUCTS
        and len(g) * tiles >= _FEWEST_TILES
        and 3 * tiles <= math.prod(counts(window))  # Most of a tile is inside the image.
        and len(g) * math.prod(s.size + s.count + 4 for s in window) < 2**31
    )


def tiling_of(window: Window, batch: int, at_once: int) -> Tiling:
    patches, tiles = map(sweep_of, _halved(window))
    tables = table_for(patches, at_once), table_for(tiles, at_once)
    return Tiling(patches, tiles, *tables, batch, batch * tiles_in(window))


@compiled
def locate_tiles(tiling: Tiling, first: int, most: int) -> tuple[int, Buffer, Buffer]:
    """The count of tiles, and `[place, tile]` the pixels of their patches and their own."""
    numbers, patches = locate(tiling.patches, 0, tiling.batch, first, most, tiling.patch_table)
    _, tiles = locate(tiling.tiles, 0, tiling.batch, first, most, tiling.tile_table)
    return len(numbers), patches, tiles


@compiled
def corner_of(place: int) -> int:
    """Where in the patch the window of a tile's place starts."""
    return place // 2 * 4 + place % 2


@compiled
def tap_of(tap: int) -> int:
    """How far from there a tap reads."""
    return tap // 3 * 4 + tap % 3
