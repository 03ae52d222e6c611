"""Pixels of four channels, read and added to at any places. That takes a fraction of the time of
gathering each channel by itself.

Four vectors hold `LANES` such pixels, one vector for each channel.
"""

from typing import Any

import numpy as np
from llvmlite import ir
from numba.core import cgutils, types

from fvjp._backends.native.runtime.buffers import BufferType, View
from fvjp._backends.native.runtime.machine import LANES
from fvjp._backends.native.runtime.primitives import F32, I32, I64, Code, primitive
from fvjp._backends.native.runtime.vectors import FLOATS, repeated

QUAD = 4

_PIXEL, _CHANNELS = ir.VectorType(F32, QUAD), types.UniTuple(FLOATS, QUAD)
_SIZE = QUAD * LANES


def _picked(code: Code, a: Any, b: Any, order: Any) -> Any:
    return code.shuffle_vector(a, b, ir.VectorType(I32, len(order))([*order]))


def _joined(code: Code, vectors: list[Any]) -> Any:
    while len(vectors) > 1:
        order = range(2 * vectors[0].type.count)
        vectors = [_picked(code, a, b, order) for a, b in zip(vectors[::2], vectors[1::2])]
    return vectors[0]


def _pointers(code: Code, room: View, places: Any) -> list[Any]:
    """A place out of range means the last pixel."""
    last = repeated(code, code.trunc(code.sub(room.shape[0], I64(1)), I32))
    places = code.select(code.icmp_unsigned("<", places, last), places, last)
    numbers = [code.zext(code.extract_element(places, I32(i)), I64) for i in range(LANES)]
    code.require_order(I64(QUAD), room.shape[1], I64(QUAD))
    room.shape[1] = I64(QUAD)
    return [room[number].pointer(_PIXEL) for number in numbers]


def _is_room(room: BufferType) -> bool:
    return (room.element, room.ndim) == (np.float32, 2)


@primitive
def load_quads(room: BufferType, _: Any) -> Any:
    """`load_quads(room, places)`: the channels of `room[places]`."""

    def emit(code: Code, x: Any, places: Any) -> Any:
        pointers = _pointers(code, View.of(code, room, x), places)
        whole = _joined(code, [code.load(pointer, align=4) for pointer in pointers])
        channels = [_picked(code, whole, whole, range(c, _SIZE, QUAD)) for c in range(QUAD)]
        return cgutils.pack_array(code.builder, channels)

    return (_CHANNELS, emit) if _is_room(room) else None


def _writer(adds: bool, doc: str) -> Any:
    def write_quads(room: BufferType, _: Any, kind: Any) -> Any:
        def emit(code: Code, x: Any, places: Any, channels: Any) -> None:
            whole = _joined(code, cgutils.unpack_tuple(code.builder, channels))
            whole = _picked(
                code, whole, whole, np.arange(_SIZE).reshape(QUAD, -1).T.ravel().tolist()
            )
            for i, pointer in enumerate(_pointers(code, View.of(code, room, x), places)):
                pixel = _picked(code, whole, whole, range(QUAD * i, QUAD * (i + 1)))
                pixel = code.fadd(code.load(pointer, align=4), pixel) if adds else pixel
                code.store(pixel, pointer, align=4)

        return (types.none, emit) if _is_room(room) and kind == _CHANNELS else None

    write_quads.__doc__ = doc
    return primitive(write_quads)


store_quads = _writer(False, "`store_quads(room, places, channels)`: into `room[places]`.")
add_quads = _writer(True, "The same, but added, one place after the other. They may repeat.")
