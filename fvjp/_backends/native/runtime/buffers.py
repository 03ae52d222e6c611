"""The typed, contiguous arrays that loops read and write.

`x[i]` and `x[i, j]` are smaller buffers, or numbers once every dim is given, and `x[a:b]` cuts the
first dim. Half precision reads as float32, and is rounded when it is written.
"""

import operator
from typing import Any

import jax.numpy as jnp
import numpy as np
from llvmlite import ir
from numba.core import cgutils, types
from numba.extending import make_attribute_wrapper, models, register_model

from fvjp._backends.native.runtime.formats import decoded, encoded, number_type, stored_type
from fvjp._backends.native.runtime.machine import CACHE_LINE
from fvjp._backends.native.runtime.primitives import I32, I64, POINTER, Code, define, primitive


class BufferType(types.Type):
    def __init__(self, dtype: Any, ndim: int) -> None:
        self.element, self.ndim = np.dtype(dtype), ndim
        super().__init__(f"{self.element.name}[{ndim}d]")


@register_model(BufferType)
class _Model(models.StructModel):
    def __init__(self, manager: Any, kind: BufferType) -> None:
        members = [("data", types.voidptr), ("shape", types.UniTuple(types.int64, kind.ndim))]
        super().__init__(manager, kind, members)


make_attribute_wrapper(BufferType, "shape", "shape")


class View:
    """A buffer while code is generated."""

    def __init__(self, code: Code, element: np.dtype[Any], data: Any, shape: list[Any]) -> None:
        self.code, self.element, self.data, self.shape = code, element, data, shape

    @classmethod
    def of(cls, code: Code, kind: BufferType, value: Any) -> "View":
        shape = cgutils.unpack_tuple(code.builder, code.extract_value(value, 1))
        return cls(code, kind.element, code.extract_value(value, 0), shape)

    def value(self) -> Any:
        shape = cgutils.pack_array(self.code.builder, self.shape)
        return cgutils.make_anonymous_struct(self.code.builder, [self.data, shape])

    def size(self, first_dim: int = 0) -> Any:
        size = I64(1)
        for length in self.shape[first_dim:]:
            size = self.code.mul(size, length)
        return size

    def at(self, start: Any, shape: list[Any]) -> "View":
        """The buffer of this shape that begins at `start` along the first dim."""
        offset = self.code.mul(self.code.mul(start, self.size(1)), I64(self.element.itemsize))
        return View(self.code, self.element, self.code.gep(self.data, [offset]), shape)

    def __getitem__(self, index: Any) -> "View":
        self.code.require_order(I64(0), index, self.code.sub(self.shape[0], I64(1)))
        return self.at(index, self.shape[1:])

    def pointer(self, kind: Any) -> Any:
        return self.code.bitcast(self.data, kind.as_pointer())

    def span(self, start: Any, count: int, kind: Any) -> Any:
        """A pointer to `count` entries of a row, which must all be there."""
        self.code.require_order(I64(0), start, self.code.sub(self.shape[0], I64(count)))
        return self.at(start, []).pointer(kind)


def _indexed(code: Code, kind: BufferType, x: Any, index_type: Any, index: Any) -> View:
    view = View.of(code, kind, x)
    if isinstance(index_type, types.Integer):
        return view[code.index(index, index_type)]
    for place, each in enumerate(index_type):
        view = view[code.index(code.extract_value(index, place), each)]
    return view


def _dims_left(kind: BufferType, index: Any) -> int:
    return kind.ndim - (1 if isinstance(index, types.Integer) else len(index))


def _get(kind: Any, index_type: Any) -> Any:
    if not isinstance(kind, BufferType):
        return None

    def cut(code: Code, x: Any, bounds: Any) -> Any:
        view, start, stop = View.of(code, kind, x), *(code.extract_value(bounds, i) for i in (0, 1))
        stop = code.select(code.icmp_signed("<", stop, view.shape[0]), stop, view.shape[0])
        code.require_order(I64(0), start, stop)
        return view.at(start, [code.sub(stop, start), *view.shape[1:]]).value()

    def entry(code: Code, x: Any, index: Any) -> Any:
        view = _indexed(code, kind, x, index_type, index)
        if view.shape:
            return view.value()
        raw = code.load(view.pointer(stored_type(kind.element)), align=1)
        return decoded(code, raw, kind.element)

    if isinstance(index_type, types.SliceType):
        return kind, cut
    ndim = _dims_left(kind, index_type)
    return BufferType(kind.element, ndim) if ndim else number_type(kind.element), entry


def _set(kind: Any, index_type: Any, value_type: Any) -> Any:
    if not isinstance(kind, BufferType) or _dims_left(kind, index_type):
        return None

    def emit(code: Code, x: Any, index: Any, value: Any) -> None:
        raw = encoded(code, code.cast(value, value_type, number_type(kind.element)), kind.element)
        code.store(raw, _indexed(code, kind, x, index_type, index).pointer(raw.type), align=1)

    return types.none, emit


def _length(kind: Any) -> Any:
    if isinstance(kind, BufferType):
        return types.int64, lambda code, x: View.of(code, kind, x).shape[0]
    return None


define(operator.getitem, _get, (BufferType, types.Any))
define(operator.setitem, _set, (BufferType, types.Any, types.Any))
define(len, _length, (BufferType,))


@primitive
def viewed(kind: BufferType, *sizes: Any) -> Any:
    """`viewed(x, *shape)`: the start of `x` in another shape, or all of it in one dim."""

    def emit(code: Code, x: Any, *values: Any) -> Any:
        view = View.of(code, kind, x)
        shape = [*map(code.index, values, sizes)] or [view.size()]
        found = View(code, kind.element, view.data, shape)
        code.require_order(I64(0), found.size(), view.size())
        return found.value()

    return BufferType(kind.element, max(len(sizes), 1)), emit


def _in_pairs(kind: BufferType, element: Any) -> Any:
    def emit(code: Code, x: Any) -> Any:
        view = View.of(code, kind, x)
        view.shape[-1] = code.ashr(view.shape[-1], I64(1))
        return view.value()

    return BufferType(element, kind.ndim), emit


@primitive
def as_words(kind: BufferType) -> Any:
    """A buffer of bfloat16, whose rows are even, as pairs in 32 bits each. Others are unchanged."""
    return _in_pairs(kind, np.uint32) if kind.element == jnp.bfloat16 else (kind, lambda _, x: x)


@primitive
def as_doubles(kind: BufferType) -> Any:
    """A buffer of uint32 as half as many float64, which JAX by default cannot hold."""
    return _in_pairs(kind, np.float64) if kind.element == np.uint32 else None


@primitive
def per_word(kind: BufferType) -> Any:
    """How many numbers a word of this packed buffer holds."""
    return types.int64, lambda code, x: I64(2 if kind.element == np.uint32 else 1)


@primitive
def fields(address: Any) -> Any:
    """The 64-bit fields of a C struct. For the dispatcher alone, since it has no length."""

    def emit(code: Code, value: Any) -> Any:
        data = code.inttoptr(code.index(value, address), POINTER)
        return View(code, np.dtype(np.int64), data, [ir.Constant(I64, 1 << 40)]).value()

    return BufferType(np.int64, 1), emit


@primitive
def prefetch(kind: BufferType, start: Any, count: Any) -> Any:
    """`prefetch(x, start, count)`: has these entries of flat `x` brought into the cache.

    They need not exist, since a processor ignores a hint that it cannot follow.
    """

    def emit(code: Code, x: Any, *values: Any) -> None:
        first, length = (
            code.mul(code.index(*each), I64(kind.element.itemsize))
            for each in zip(values, (start, count))
        )
        data = code.gep(View.of(code, kind, x).data, [first])
        with cgutils.for_range_slice(code.builder, I64(0), length, I64(CACHE_LINE)) as (offset, _):
            code.intrinsic(
                "llvm.prefetch.p0", ir.VoidType(), code.gep(data, [offset]), I32(0), I32(2), I32(1)
            )

    return types.none, emit
