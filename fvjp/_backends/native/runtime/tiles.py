"""A tile of a matrix product: `TILE_ROWS` rows of a few vectors of sums, held in registers.

Its factors are words, each a float32 or a pair of bfloat16 that are neighbours in the sum.
"""

from typing import Any

import numpy as np
from llvmlite import ir
from numba.core import cgutils, types
from numba.extending import models, register_model

from fvjp._backends.native.runtime.buffers import BufferType, View
from fvjp._backends.native.runtime.formats import BrainFloats
from fvjp._backends.native.runtime.machine import LANES, TILE_ROWS, TILE_VECTORS
from fvjp._backends.native.runtime.primitives import F32, I64, Code, primitive
from fvjp._backends.native.runtime.vectors import repeated

_VECTOR = ir.VectorType(F32, LANES)


class TileType(types.Type):
    def __init__(self, vectors: int, rows: int = TILE_ROWS) -> None:
        self.vectors = vectors
        self.places = [(i, j) for i in range(rows) for j in range(vectors)]
        super().__init__(f"tile of {rows} rows of {vectors} vectors")


@register_model(TileType)
class _Model(models.PrimitiveModel):
    def __init__(self, manager: Any, kind: TileType) -> None:
        super().__init__(manager, kind, ir.ArrayType(_VECTOR, len(kind.places)))


def _pointers(tile: TileType, sums: View, column: Any) -> list[Any]:
    starts = [sums.code.add(column, I64(LANES * j)) for j in range(tile.vectors)]
    return [sums[I64(i)].span(starts[j], LANES, _VECTOR) for i, j in tile.places]


@primitive
def zero_tile(vectors: Any) -> Any:
    if not isinstance(vectors, types.IntegerLiteral):
        return None
    tile = TileType(vectors.literal_value)
    return tile, lambda code, _: ir.ArrayType(_VECTOR, len(tile.places))(None)


@primitive
def zero_row() -> Any:
    """A tile of one row, as wide as any."""
    tile = TileType(TILE_VECTORS, rows=1)
    return tile, lambda code: ir.ArrayType(_VECTOR, len(tile.places))(None)


@primitive
def plus_stored(tile: TileType, sums: BufferType, start: Any) -> Any:
    """`plus_stored(tile, sums, column)`: the tile plus the first rows of `sums`."""

    def emit(code: Code, values: Any, x: Any, column: Any) -> Any:
        pointers = _pointers(tile, View.of(code, sums, x), code.index(column, start))
        terms = zip(cgutils.unpack_tuple(code.builder, values), pointers)
        return cgutils.pack_array(
            code.builder, [code.fadd(a, code.load(p, align=4)) for a, p in terms]
        )

    return tile, emit


@primitive
def store_tile(tile: TileType, sums: BufferType, start: Any) -> Any:
    """`store_tile(tile, sums, column)`."""

    def emit(code: Code, values: Any, x: Any, column: Any) -> None:
        pointers = _pointers(tile, View.of(code, sums, x), code.index(column, start))
        for place, pointer in enumerate(pointers):
            code.store(code.extract_value(values, place), pointer, align=4)

    return types.none, emit


@primitive
def add_outer(tile: TileType, lefts: Any, start: Any, right: BufferType) -> Any:
    """`add_outer(tile, lefts, k, right)`: row `i` gains `lefts[i][k]` times the start of `right`.

    For one buffer in place of the tuple, it gains `lefts[k + i]` times that.
    """

    def multiply_add(code: Code, a: Any, b: Any, total: Any) -> Any:
        if right.element == np.float32:
            return code.intrinsic(f"llvm.fmuladd.v{LANES}f32", _VECTOR, a, b, total)
        a, b = (code.bitcast(x, BrainFloats(2 * LANES)) for x in (a, b))
        return code.intrinsic("llvm.x86.avx512bf16.dpbf16ps.512", _VECTOR, total, a, b)

    def emit(code: Code, sums: Any, left: Any, k: Any, row: Any) -> Any:
        k, view = code.index(k, start), View.of(code, right, row)
        if isinstance(lefts, BufferType):
            whole = View.of(code, lefts, left)
            entries = [whole[code.add(k, I64(i))] for i in range(TILE_ROWS)]
        else:
            rows = cgutils.unpack_tuple(code.builder, left)
            entries = [View.of(code, lefts.dtype, each)[k] for each in rows]
        if {entry.element for entry in entries} != {right.element}:
            raise TypeError("a tile's factors must hold words of one kind")
        pointers = [view.span(I64(LANES * j), LANES, _VECTOR) for j in range(tile.vectors)]
        vectors = [code.load(pointer, align=4) for pointer in pointers]
        for i, entry in enumerate(entries):
            factor = repeated(code, code.load(entry.pointer(F32), align=1))
            for j, vector in enumerate(vectors):
                place = i * tile.vectors + j
                total = multiply_add(code, factor, vector, code.extract_value(sums, place))
                sums = code.insert_value(sums, total, place)
        return sums

    return tile, emit
