"""Vectors of `LANES` numbers, with Python's operators. A number beside one goes to every lane.

`load` and `store` stop at the end of their row, so a loop needs no code for a row's last entries.
"""

import operator
from collections.abc import Callable
from functools import partial
from typing import Any

import jax.numpy as jnp
import numpy as np
from llvmlite import ir
from numba.core import types
from numba.extending import models, register_model

from fvjp._backends.native.runtime.buffers import BufferType, View
from fvjp._backends.native.runtime.formats import (
    constant,
    decoded,
    encoded,
    number_type,
    stored_type,
)
from fvjp._backends.native.runtime.machine import LANES
from fvjp._backends.native.runtime.primitives import I32, I64, Code, define, primitive


class VectorType(types.Type):
    def __init__(self, number: Any) -> None:
        self.number = number
        super().__init__(f"vector of {number}")


@register_model(VectorType)
class _Model(models.PrimitiveModel):
    def __init__(self, manager: Any, kind: VectorType) -> None:
        element = manager.lookup(kind.number).get_value_type()
        super().__init__(manager, kind, ir.VectorType(element, LANES))


FLOATS, INTEGERS = VectorType(types.float32), VectorType(types.int32)
WORDS, MASK = VectorType(types.uint32), VectorType(types.boolean)


def repeated(code: Code, number: Any) -> Any:
    one = code.insert_element(ir.VectorType(number.type, LANES)(ir.Undefined), number, I32(0))
    return code.shuffle_vector(one, one, constant(ir.VectorType(I32, LANES), 0))


def _as(code: Code, kind: VectorType, source: Any, value: Any) -> Any:
    return value if source == kind else repeated(code, code.cast(value, source, kind.number))


def _common(*kinds: Any) -> VectorType | None:
    vectors = {kind for kind in kinds if isinstance(kind, VectorType)}
    return vectors.pop() if len(vectors) == 1 else None


def _arithmetic(on_floats: str | None, on_integers: str | None, left: Any, right: Any) -> Any:
    kind = _common(left, right)
    if kind is None:
        return None

    def emit(code: Code, a: Any, b: Any) -> Any:
        a, b = _as(code, kind, left, a), _as(code, kind, right, b)
        if isinstance(kind.number, types.Float):
            return getattr(code, on_floats or "")(a, b, flags=("contract",))
        return getattr(code, on_integers or "")(a, b)

    return kind, emit


def _comparison(symbol: str, left: Any, right: Any) -> Any:
    kind = _common(left, right)
    if kind is None:
        return None

    def emit(code: Code, a: Any, b: Any) -> Any:
        if isinstance(kind.number, types.Float):
            compare = code.fcmp_unordered if symbol == "!=" else code.fcmp_ordered
        else:
            compare = code.icmp_signed if kind.number.signed else code.icmp_unsigned
        return compare(symbol, _as(code, kind, left, a), _as(code, kind, right, b))

    return MASK, emit


_PAIRS = (VectorType, VectorType), (VectorType, types.Number), (types.Number, VectorType)
for _name, _instructions in {
    "add": ("fadd", "add"),
    "sub": ("fsub", "sub"),
    "mul": ("fmul", "mul"),
    "truediv": ("fdiv", None),
    "and": (None, "and_"),
    "or": (None, "or_"),
    "xor": (None, "xor"),
    "lshift": (None, "shl"),
    "rshift": (None, "lshr"),
}.items():
    for _form in (f"__{_name}__", f"__i{_name}__"):
        define(getattr(operator, _form), partial(_arithmetic, *_instructions), *_PAIRS)
for _name, _symbol in {
    "lt": "<",
    "le": "<=",
    "gt": ">",
    "ge": ">=",
    "eq": "==",
    "ne": "!=",
}.items():
    define(getattr(operator, _name), partial(_comparison, _symbol), *_PAIRS)


def _unary(emit: Callable[[Code, Any], Any], kind: Any) -> Any:
    return (kind, emit) if kind == FLOATS else None


def _intrinsic(name: str) -> Callable[[Code, Any], Any]:
    return lambda code, x: code.intrinsic(f"llvm.{name}.v{LANES}f32", x.type, x)


define(operator.neg, partial(_unary, lambda code, x: code.fneg(x)), (VectorType,))
define(abs, partial(_unary, _intrinsic("fabs")), (VectorType,))


@primitive
def sqrt(kind: VectorType) -> Any:
    return _unary(_intrinsic("sqrt"), kind)


@primitive
def where(mask: Any, left: Any, right: Any) -> Any:
    kind = _common(left, right) or FLOATS
    return kind, lambda code, m, a, b: code.select(
        m, _as(code, kind, left, a), _as(code, kind, right, b)
    )


def _converter(number: Any, doc: str) -> Any:
    kind = VectorType(number)

    def convert(source: Any) -> Any:
        def emit(code: Code, x: Any) -> Any:
            if not isinstance(source, VectorType):
                return _as(code, kind, source, x)
            target, is_float = code.context.get_value_type(kind), isinstance(number, types.Float)
            if isinstance(source.number, types.Integer):
                return code.sitofp(x, target) if is_float else x
            if not is_float:
                return code.fptosi(x, target)
            return (code.fpext if number.bitwidth == 64 else code.fptrunc)(x, target)

        return kind, emit

    convert.__doc__ = doc
    return primitive(convert)


floats = _converter(types.float32, "A number in every lane, or a vector's values, as float32.")
doubles = _converter(types.float64, "The same as float64.")
integers = _converter(types.int32, "The same as int32. Floats must be in range.")
words = _converter(types.uint32, "The same as uint32, which wraps around.")


def _rounder(dtype: Any) -> Any:
    element = np.dtype(dtype)

    def rounded(kind: VectorType) -> Any:
        """The nearest floats that this half precision holds."""
        return _unary(lambda code, x: decoded(code, encoded(code, x, element), element), kind)

    return primitive(rounded)


rounded_to_bfloat16, rounded_to_float16 = _rounder(jnp.bfloat16), _rounder(np.float16)


@primitive
def reinterpreted(kind: VectorType) -> Any:
    """The bits of floats as words, or the reverse."""
    target = WORDS if kind == FLOATS else FLOATS
    return target, lambda code, x: code.bitcast(x, code.context.get_value_type(target))


def _lane_numbers() -> Any:
    return ir.VectorType(I32, LANES)([*range(LANES)])


@primitive
def lanes() -> Any:
    """0, 1, 2 and so on."""
    return INTEGERS, lambda code: _lane_numbers()


def _exchanged(code: Code, x: Any, step: int) -> Any:
    return code.shuffle_vector(x, x, ir.VectorType(I32, LANES)([i ^ step for i in range(LANES)]))


@primitive
def exchanged(kind: VectorType, step: Any) -> Any:
    """`exchanged(x, step)`: lane `i` gets lane `i ^ step`, for a constant `step`."""
    if not isinstance(step, types.IntegerLiteral):
        return None
    return kind, lambda code, x, _: _exchanged(code, x, step.literal_value)


def _across(combine: Callable[[Code, Any, Any], Any], doc: str) -> Any:
    def reduction(kind: VectorType) -> Any:
        def emit(code: Code, x: Any) -> Any:
            for step in (8, 4, 2, 1):
                x = combine(code, x, _exchanged(code, x, step))
            return code.extract_element(x, I32(0))

        return kind.number, emit

    reduction.__doc__ = doc
    return primitive(reduction)


total = _across(lambda code, a, b: code.fadd(a, b), "The sum of the lanes.")
highest = _across(
    lambda code, a, b: code.select(code.fcmp_ordered(">", a, b), a, b),
    "The largest of the lanes, none of which may be NaN.",
)


def _whole_or_part(
    row: View, start: Any, whole: Callable[..., Any], part: Callable[..., Any]
) -> list[tuple[Any, Any]]:
    """Emits `whole(pointer)` for a vector inside the row, else `part(suffix, pointer, mask)`."""
    code, kind = row.code, ir.VectorType(stored_type(row.element), LANES)
    code.require_order(I64(0), start)
    pointer, left = row.at(start, []).pointer(kind), code.sub(row.shape[0], start)
    with code.if_else(code.icmp_signed(">=", left, I64(LANES)), likely=True) as (inside, at_end):
        with inside:
            branches = [(whole(pointer), code.block)]
        with at_end:
            count = code.select(code.icmp_signed(">", left, I64(0)), code.trunc(left, I32), I32(0))
            mask = code.icmp_signed("<", _lane_numbers(), repeated(code, count))
            letter = "f" if row.element.kind == "f" else "i"
            suffix = f"v{LANES}{letter}{8 * row.element.itemsize}.p0"
            branches.append((part(suffix, pointer, mask), code.block))
    return branches


def load_from(row: View, start: Any, fill: Any = None) -> Any:
    code, kind = row.code, ir.VectorType(stored_type(row.element), LANES)

    def whole(pointer: Any) -> Any:
        return decoded(code, code.load(pointer, align=1), row.element)

    def part(suffix: str, pointer: Any, mask: Any) -> Any:
        raw = code.intrinsic(f"llvm.masked.load.{suffix}", kind, pointer, I32(1), mask, kind(None))
        found = decoded(code, raw, row.element)
        return found if fill is None else code.select(mask, found, fill)

    branches = _whole_or_part(row, start, whole, part)
    merged = code.phi(branches[0][0].type)
    for branch in branches:
        merged.add_incoming(*branch)
    return merged


def store_to(row: View, start: Any, vector: Any) -> None:
    code = row.code
    raw = encoded(code, vector, row.element)

    def part(suffix: str, pointer: Any, mask: Any) -> None:
        code.intrinsic(f"llvm.masked.store.{suffix}", ir.VoidType(), raw, pointer, I32(1), mask)

    _whole_or_part(row, start, lambda pointer: code.store(raw, pointer, align=1), part)


@primitive
def load(row: BufferType, start: Any, fill: Any = None) -> Any:
    """`load(row, start, fill=0)`: the entries from `start` on, with `fill` past the row's end."""
    kind = VectorType(number_type(row.element))

    def emit(code: Code, x: Any, i: Any, *given: Any) -> Any:
        fills = [_as(code, kind, fill, value) for value in given]
        return load_from(View.of(code, row, x), code.index(i, start), *fills)

    return (kind, emit) if row.ndim == 1 else None


@primitive
def store(row: BufferType, start: Any, source: Any) -> Any:
    """`store(row, start, vector)`: as much of the vector as fits in the row."""
    kind = VectorType(number_type(row.element))

    def emit(code: Code, x: Any, i: Any, vector: Any) -> None:
        store_to(View.of(code, row, x), code.index(i, start), _as(code, kind, source, vector))

    return (types.none, emit) if row.ndim == 1 else None


@primitive
def load_words(packed: BufferType, row: BufferType, other: BufferType, start: Any) -> Any:
    """`load_words(packed, first, second, start)`: words of the kind that `packed` holds.

    A pair of bfloat16 has an entry of each row. Floats come from the first row alone.
    """
    is_paired = packed.element == np.uint32

    def emit(code: Code, _: Any, first: Any, second: Any, i: Any) -> Any:
        i, kind = code.index(i, start), ir.VectorType(I32, LANES)
        if not is_paired:
            return load_from(View.of(code, row, first), i)

        def half(x: Any) -> Any:
            value = load_from(View.of(code, row, x), i)
            if row.element == jnp.bfloat16:
                return code.lshr(code.bitcast(value, kind), constant(kind, 16))
            return code.zext(encoded(code, value, np.dtype(jnp.bfloat16)), kind)

        return code.or_(half(first), code.shl(half(second), constant(kind, 16)))

    return WORDS if is_paired else FLOATS, emit


@primitive
def transpose_block(source: BufferType, source_start: Any, target: BufferType, start: Any) -> Any:
    """`transpose_block(source, a, target, b)`: `target[j, b + i] = source[i, a + j]`.

    That is for a square of `LANES`, as far as it is inside `target`. Outside `source` are zeros.
    """

    def line(matrix: View, number: int) -> View:
        is_there = matrix.code.icmp_signed("<", I64(number), matrix.shape[0])
        return matrix.at(I64(number), [matrix.code.select(is_there, matrix.shape[1], I64(0))])

    def emit(code: Code, x: Any, a: Any, y: Any, b: Any) -> None:
        x, a = View.of(code, source, x), code.index(a, source_start)
        y, b = View.of(code, target, y), code.index(b, start)
        vectors, half = [load_from(line(x, i), a) for i in range(LANES)], LANES // 2
        zips = [[first + j // 2 + LANES * (j % 2) for j in range(LANES)] for first in (0, half)]
        for _ in range(4):
            vectors = [
                code.shuffle_vector(vectors[i], vectors[i + half], ir.VectorType(I32, LANES)(order))
                for i in range(half)
                for order in zips
            ]
        for j, vector in enumerate(vectors):
            with code.if_then(code.icmp_signed("<", I64(j), y.shape[0]), likely=True):
                store_to(y[I64(j)], b, vector)

    return types.none, emit
