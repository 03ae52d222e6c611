"""The method's matrices, applied to both dims of a square of 4×4 vectors.

A square is a tuple of its rows. Where a matrix has fewer than four rows or columns, the others are
placeholders, for which LLVM generates no code.
"""

import math
from collections.abc import Callable
from typing import Any, TypeAlias

from fvjp._backends.native.multiplying import Pixels, entries_of
from fvjp._backends.native.runtime import (
    LANES,
    Buffer,
    Vector,
    compiled,
    floats,
    load,
    store,
    total,
    viewed,
    where,
)

Four: TypeAlias = tuple[Vector, Vector, Vector, Vector]
Square: TypeAlias = tuple[Four, Four, Four, Four]

_LEAST_SHARE = 2.0**-16
"""Of its terms' magnitudes, that a sum must keep. Rounding leaves about 2⁻²² of a true zero."""


def _on_both_dims(product: Callable[..., Four]) -> Any:
    """From `M·v` for a vector of four to `M·square·Mᵀ`."""
    product = compiled(product)

    def on_columns(s: Square) -> Square:
        return (
            product(s[0][0], s[1][0], s[2][0], s[3][0]),
            product(s[0][1], s[1][1], s[2][1], s[3][1]),
            product(s[0][2], s[1][2], s[2][2], s[3][2]),
            product(s[0][3], s[1][3], s[2][3], s[3][3]),
        )

    transposing = compiled(on_columns)
    return compiled(lambda square: transposing(transposing(square)))


@_on_both_dims
def from_patch(a: Vector, b: Vector, c: Vector, d: Vector) -> Four:
    """`Bᵀ`."""
    return a - c, b + c, c - b, b - d


@_on_both_dims
def from_filter(a: Vector, b: Vector, c: Vector, _: Vector) -> Four:
    """`G`."""
    return a, (a + c + b) * 0.5, (a + c - b) * 0.5, c


@_on_both_dims
def from_tile(a: Vector, b: Vector, _: Vector, __: Vector) -> Four:
    """`A`."""
    return a, a + b, a - b, -b


@_on_both_dims
def _to_tile(a: Vector, b: Vector, c: Vector, d: Vector) -> Four:
    """`Aᵀ`."""
    return a + b + c, b - c - d, a, a


@_on_both_dims
def _tile_magnitudes(a: Vector, b: Vector, c: Vector, d: Vector) -> Four:
    return abs(b) + abs(c) + abs(a), abs(b) + abs(c) + abs(d), a, a


@_on_both_dims
def _to_filter(a: Vector, b: Vector, c: Vector, d: Vector) -> Four:
    """`Gᵀ`."""
    return a + (b + c) * 0.5, (b - c) * 0.5, (b + c) * 0.5 + d, a


@_on_both_dims
def _filter_magnitudes(a: Vector, b: Vector, c: Vector, d: Vector) -> Four:
    middle = (abs(b) + abs(c)) * 0.5
    return abs(a) + middle, middle, middle + abs(d), a


def square_of(entry: Callable[..., Vector]) -> Any:
    """From `entry(i, j, *source)` to a function of `source` that gives the square."""
    entry = compiled(entry)
    row = compiled(
        lambda i, s: (entry(i, 0, *s), entry(i, 1, *s), entry(i, 2, *s), entry(i, 3, *s))
    )
    return compiled(
        lambda *source: (row(0, source), row(1, source), row(2, source), row(3, source))
    )


@square_of
def _unless_cancelled(i: int, j: int, found: Square, magnitudes: Square) -> Vector:
    return where(abs(found[i][j]) - magnitudes[i][j] * _LEAST_SHARE >= 0, found[i][j], math.nan)


@compiled
def to_tile(terms: Square) -> Square:
    """NaN marks an entry that has to be computed directly."""
    return _unless_cancelled(_to_tile(terms), _tile_magnitudes(terms))


@compiled
def to_filter(terms: Square) -> Square:
    """With the same marks."""
    return _unless_cancelled(_to_filter(terms), _filter_magnitudes(terms))


@compiled
def is_marked(row: Buffer) -> bool:
    marks = floats(0)
    for i in range(0, len(row), LANES):
        marks += load(row, i) * 0
    return math.isnan(total(marks))


@compiled
def mend(row: Buffer, direct: Buffer) -> None:
    """The other entries stay, so that none depends on which of its neighbours were marked."""
    for i in range(0, len(row), LANES):
        store(row, i, where(load(row, i) == load(row, i), load(row, i), load(direct, i)))


@square_of
def gathered(i: int, j: int, side: int, pixels: Pixels, reads: Buffer, tile: int, at: int) -> Any:
    """The `side`² pixels `reads[:, tile]`, from the channel `at` on."""
    return load(entries_of(pixels, reads[i % side * side + j % side, tile]), at)


@square_of
def stacked(i: int, j: int, planes: Buffer, row: int, at: int) -> Vector:
    """From `planes[:, row, at:]`."""
    return load(viewed(planes[4 * i + j, row][at:], LANES), 0)


@compiled
def _store_row(planes: Buffer, row: int, at: int, four: Four) -> None:
    store(viewed(planes[0, row][at:], LANES), 0, four[0])
    store(viewed(planes[1, row][at:], LANES), 0, four[1])
    store(viewed(planes[2, row][at:], LANES), 0, four[2])
    store(viewed(planes[3, row][at:], LANES), 0, four[3])


@compiled
def stack(planes: Buffer, row: int, at: int, square: Square) -> None:
    """Into `planes[:, row, at:]`."""
    _store_row(planes, row, at, square[0])
    _store_row(planes[4:], row, at, square[1])
    _store_row(planes[8:], row, at, square[2])
    _store_row(planes[12:], row, at, square[3])
