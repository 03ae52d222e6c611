"""What every matrix product shares: packing its factors, and multiplying them a tile at a time.

The right factor is packed into panels, `[words, PANEL]`. The left is read `TILE_ROWS` rows at a
time. Sums gather in float32, in a buffer whose rows and columns fill whole tiles.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np

from fvjp._backends.native.runtime import (
    LANES,
    MULTIPLIES_PAIRS,
    TILE_ROWS,
    TILE_VECTORS,
    Buffer,
    Task,
    add_outer,
    as_words,
    blocks,
    compiled,
    load_words,
    per_word,
    plus_stored,
    prefetch,
    share,
    store,
    store_tile,
    transpose_block,
    viewed,
    zero_row,
    zero_tile,
)
from fvjp._core import DType

PANEL = TILE_VECTORS * LANES

CACHED_WORDS = 96 * 1024
"""Of the right factor, that a task keeps at hand: well within a core's second-level cache."""


def factor_dtype(dtype: DType) -> np.dtype[Any]:
    """What half precision is multiplied in."""
    return np.dtype(dtype if dtype == jnp.bfloat16 and MULTIPLIES_PAIRS else np.float32)


def word_dtype(dtype: DType) -> np.dtype[Any]:
    return np.dtype(np.uint32 if factor_dtype(dtype) == jnp.bfloat16 else np.float32)


def numbers_per_word(dtype: DType) -> int:
    return 4 // factor_dtype(dtype).itemsize


def ceiling(size: int, block: int) -> int:
    return -(-size // block)


def rounded_up(size: int, block: int) -> int:
    return ceiling(size, block) * block


def staggered(size: int) -> int:
    """A row length of an odd number of cache lines, so that a column spreads over the cache."""
    return (ceiling(size, LANES) | 1) * LANES


@compiled
def rows_of_word(source: Buffer, word: int, packed: Buffer) -> tuple[Buffer, Buffer]:
    """The rows that a word takes its numbers from. The second may be empty."""
    first = word * per_word(packed)
    return source[first], source[first + 1] if first + 1 < len(source) else source[first][:0]


_WORDS_AHEAD = 8
"""A processor does not foresee the jump from a short piece of one row to that of the next."""


@compiled
def _prefetch_word(source: Buffer, word: int, first: int, count: int, packed: Buffer) -> None:
    for row in range(word * per_word(packed), (word + 1) * per_word(packed)):
        prefetch(source, row * source.shape[1] + first, count)


@compiled
def prefetch_share(part: Task, rows: Buffer, first: int, count: int) -> None:
    """Has a part of the next block fetched beside each tile's product, which hides the wait."""
    for row in range(*share(part, len(rows))):
        prefetch(rows, row * rows.shape[1] + first, count)


@compiled
def pack_rows(source: Buffer, first: int, count: int, panels: Buffer) -> None:
    """From `source[k, first + column]` for `count` columns."""
    for word in range(blocks(len(source), per_word(panels))):
        upper, lower = rows_of_word(source, word, panels)
        _prefetch_word(source, word + _WORDS_AHEAD, first, count, panels)
        for j in range(0, count, LANES):
            store(panels[j // PANEL, word], j % PANEL, load_words(panels, upper, lower, first + j))


@compiled
def pack_columns(source: Buffer, first: int, count: int, panels: Buffer) -> None:
    """From `source[column, first + word]` for `count` words."""
    for j in range(0, len(source), LANES):
        for word in range(0, count, LANES):
            for row in range(j + LANES, j + 2 * LANES):
                prefetch(source, row * source.shape[1] + first + word, LANES)
            transpose_block(source[j:], first + word, panels[j // PANEL][word:], j % PANEL)


@compiled
def pack_left(source: Buffer, first: int, count: int, packed: Buffer) -> None:
    """`packed[word, row]` from `source[k, first + row]` for `count` rows, then 0 to end a tile."""
    for word in range(blocks(len(source), per_word(packed))):
        upper, lower = rows_of_word(source, word, packed)
        upper, lower = upper[: first + count], lower[: first + count]
        _prefetch_word(source, word + _WORDS_AHEAD, first, count, packed)
        for i in range(0, blocks(count, TILE_ROWS) * TILE_ROWS, LANES):
            store(packed[word], i, load_words(packed, upper, lower, first + i))


def _for_any_width(add_products: Callable[..., Any]) -> Any:
    """`multiply(sums, column, width, is_first, *factors)`, for a tile of `width` columns.

    It adds to the first rows of `sums`, from `column` on, or with `is_first` overwrites them.
    """
    add_products = compiled(add_products)

    def on_tile(zeros: Any, sums: Buffer, column: int, is_first: bool, factors: Any) -> None:
        # From zero, and not from the sums so far, beside which small terms would be lost.
        tile = add_products(zeros, *factors)
        store_tile(tile if is_first else plus_stored(tile, sums, column), sums, column)

    on_tile = compiled(on_tile, inline=False)

    def multiply(sums: Buffer, column: int, width: int, is_first: bool, *factors: Any) -> None:
        if TILE_VECTORS == 1 or width <= LANES:
            on_tile(zero_tile(1), sums, column, is_first, factors)
        elif width <= 2 * LANES:
            on_tile(zero_tile(2), sums, column, is_first, factors)
        elif width <= 3 * LANES:
            on_tile(zero_tile(3), sums, column, is_first, factors)
        else:
            on_tile(zero_tile(4), sums, column, is_first, factors)

    return compiled(multiply)


@compiled
def strip(matrix: Buffer, row: int, start: int) -> tuple[Buffer, ...]:
    """A tile's rows as words, from the entry `start` on. Past the last, it is that one again."""
    last = len(matrix) - 1
    return (
        as_words(matrix[row][start:]),
        as_words(matrix[min(row + 1, last)][start:]),
        as_words(matrix[min(row + 2, last)][start:]),
        as_words(matrix[min(row + 3, last)][start:]),
        as_words(matrix[min(row + 4, last)][start:]),
        as_words(matrix[min(row + 5, last)][start:]),
    )


@_for_any_width
def multiply_rows(tile: Any, rows: tuple[Buffer, ...], panel: Buffer) -> Any:
    """The left factor is a `strip`."""
    panel = viewed(panel, len(panel), PANEL)
    for word in range(len(panel)):
        tile = add_outer(tile, rows, word, panel[word])
    return tile


@_for_any_width
def multiply_columns(tile: Any, packed: Buffer, row: int, panel: Buffer) -> Any:
    """The left factor is `packed[word, row + i]`."""
    panel = viewed(panel, len(panel), PANEL)
    for word in range(len(panel)):
        tile = add_outer(tile, packed[word], row, panel[word])
    return tile


@_for_any_width
def multiply_at(tile: Any, words: Buffer, offsets: Buffer, places: Buffer, panel: Buffer) -> Any:
    """The left factor is `words[offsets[i] + places[k]]`. Past the last row it is that again."""
    panel, last = viewed(panel, len(panel), PANEL), len(offsets) - 1
    rows = (
        words[offsets[0] :],
        words[offsets[min(1, last)] :],
        words[offsets[min(2, last)] :],
        words[offsets[min(3, last)] :],
        words[offsets[min(4, last)] :],
        words[offsets[min(5, last)] :],
    )
    for k in range(len(places)):
        tile = add_outer(tile, rows, places[k], panel[k])
    return tile


_WORDS_AT_ONCE = 128
"""Of a panel, which then stay in the first cache for all the rows."""


@compiled
def multiply_block(
    left: Buffer, start: int, panels: Buffer, depth: int, width: int, sums: Buffer, first: int = 0
) -> None:
    """`sums[:, first:width]` is `left[:, start:]` times the first `depth` words of the panels."""
    for j in range(first, width, PANEL):
        for word in range(0, depth, _WORDS_AT_ONCE):
            panel = panels[j // PANEL][word : min(word + _WORDS_AT_ONCE, depth)]
            for i in range(0, len(left), TILE_ROWS):
                rows = strip(left, i, start + word * per_word(panels))
                multiply_rows(sums[i:], j, width - j, word == 0, rows, panel)


@compiled
def multiply_row(row: Buffer, panel: Buffer, sums: Buffer, column: int) -> None:
    """For a left factor of one row, which a whole tile would repeat."""
    tile, words, panel = zero_row(), (as_words(row),), viewed(panel, len(panel), PANEL)
    for word in range(len(panel)):
        tile = add_outer(tile, words, word, panel[word])
    store_tile(tile, sums, column)


class Pixels(NamedTuple):
    """Pixel `p` has the entries `flat[start + p·stride:]`, and pixel −1 has `zeros`."""

    flat: Buffer
    start: int
    stride: int
    zeros: Buffer


@compiled
def entries_of(pixels: Pixels, pixel: int) -> Buffer:
    start = pixels.start + max(pixel, 0) * pixels.stride
    return viewed(pixels.zeros if pixel < 0 else pixels.flat[start:], len(pixels.zeros))


@compiled
def prefetch_pixels(pixels: Pixels, some: Buffer, count: int) -> None:
    for i in range(len(some)):
        prefetch(pixels.flat, pixels.start + some[i] * pixels.stride, count)


@_for_any_width
def multiply_pixels(
    tile: Any, pixels: Pixels, reads: Buffer, row: int, taps: Buffer, panel: Buffer
) -> Any:
    """Row `i` of the left factor is the pixels `reads[t, row + i]`, each for `panel[taps[t]]`."""
    for t in range(len(reads)):
        at, part = reads[t][row:], viewed(panel[taps[t]], panel.shape[1], PANEL)
        rows = (
            as_words(entries_of(pixels, at[0])),
            as_words(entries_of(pixels, at[1])),
            as_words(entries_of(pixels, at[2])),
            as_words(entries_of(pixels, at[3])),
            as_words(entries_of(pixels, at[4])),
            as_words(entries_of(pixels, at[5])),
        )
        for word in range(len(part)):
            tile = add_outer(tile, rows, word, part[word])
    return tile
