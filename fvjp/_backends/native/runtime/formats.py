"""Between what a buffer stores and what a loop computes with, for one number or a vector."""

from typing import Any

import jax.numpy as jnp
import numpy as np
from llvmlite import ir
from numba import from_dtype
from numba.core import types

from fvjp._backends.native.runtime.machine import LANES, MULTIPLIES_PAIRS
from fvjp._backends.native.runtime.primitives import F32, I16, I32, Code

_FLOATS = {2: ir.HalfType(), 4: F32, 8: ir.DoubleType()}


class BrainFloats(ir.Type):
    """LLVM's vector of bfloat16, which llvmlite lacks."""

    def __init__(self, count: int) -> None:
        self.count = count

    def _to_string(self) -> str:
        return f"<{self.count} x bfloat>"

    def __eq__(self, other: object) -> bool:
        return str(self) == str(other)

    def __hash__(self) -> int:
        return self.count


def stored_type(element: np.dtype[Any]) -> Any:
    return _FLOATS[element.itemsize] if element.kind == "f" else ir.IntType(8 * element.itemsize)


def number_type(element: np.dtype[Any]) -> Any:
    """Half precision is read as float32, and bytes and bools as int32."""
    if element.itemsize < 4:
        return types.float32 if jnp.issubdtype(element, jnp.floating) else types.int32
    return from_dtype(element)


def shaped_like(value: Any, element: Any) -> Any:
    """The LLVM type of as many of `element` as `value` has."""
    is_vector = isinstance(value.type, ir.VectorType)
    return ir.VectorType(element, value.type.count) if is_vector else element


def constant(kind: Any, number: float) -> Any:
    return ir.Constant(kind, [number] * kind.count if isinstance(kind, ir.VectorType) else number)


def decoded(code: Code, raw: Any, element: np.dtype[Any]) -> Any:
    floats, integers = shaped_like(raw, F32), shaped_like(raw, I32)
    if element == jnp.bfloat16:
        return code.bitcast(code.shl(code.zext(raw, integers), constant(integers, 16)), floats)
    if element == np.float16:
        return code.fpext(raw, floats)
    return code.sext(raw, integers) if element.itemsize < 4 else raw


def encoded(code: Code, value: Any, element: np.dtype[Any]) -> Any:
    kind = shaped_like(value, stored_type(element))
    if element == jnp.bfloat16:
        return _rounded_to_bfloat16(code, value)
    if element == np.float16:
        return code.fptrunc(value, kind)
    return code.trunc(value, kind) if element.itemsize < 4 else value


def _rounded_to_bfloat16(code: Code, value: Any) -> Any:
    """To the nearest, and at a tie to the even neighbour."""
    halves, integers = shaped_like(value, I16), shaped_like(value, I32)
    if MULTIPLIES_PAIRS and value.type == ir.VectorType(F32, LANES):
        name = "llvm.x86.avx512bf16.cvtneps2bf16.512"
        return code.bitcast(code.intrinsic(name, BrainFloats(LANES), value), halves)
    bits, sixteen = code.bitcast(value, integers), constant(integers, 16)
    is_odd = code.and_(code.lshr(bits, sixteen), constant(integers, 1))
    nearest = code.lshr(code.add(code.add(bits, constant(integers, 0x7FFF)), is_odd), sixteen)
    is_nan = code.fcmp_unordered("uno", value, value)
    return code.trunc(code.select(is_nan, constant(integers, 0x7FC0), nearest), halves)
