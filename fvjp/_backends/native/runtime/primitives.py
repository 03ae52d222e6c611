"""Teaches Numba a function or an operator that is a few LLVM instructions."""

from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba.core import cgutils, types
from numba.core.typing.templates import AbstractTemplate, infer_global, signature
from numba.extending import lower_builtin, register_jitable

from fvjp._backends.native.runtime.machine import CHECKS_BOUNDS

I8, I16, I32, I64 = map(ir.IntType, (8, 16, 32, 64))
F32 = ir.FloatType()
POINTER = I8.as_pointer()

Definition = Callable[..., tuple[Any, Callable[..., Any]] | None]
"""From the arguments' types to the result's type and `emit(code, *values)`, or `None` to refuse."""


class Code:
    """The function that is being generated."""

    def __init__(self, context: Any, builder: Any) -> None:
        self.context, self.builder = context, builder

    def __getattr__(self, instruction: str) -> Any:
        return getattr(self.builder, instruction)

    def cast(self, value: Any, source: Any, target: Any) -> Any:
        return self.context.cast(self.builder, value, source, target)

    def index(self, value: Any, source: Any) -> Any:
        return self.cast(value, source, types.int64)

    def intrinsic(self, name: str, result: Any, *operands: Any) -> Any:
        kind = ir.FunctionType(result, [x.type for x in operands])
        return self.call(cgutils.get_or_insert_function(self.module, kind, name), operands)

    def require_order(self, *values: Any) -> None:
        """Where bounds are checked, stop the loop unless these integers do not decrease."""
        for low, high in zip(values, values[1:]) if CHECKS_BOUNDS else ():  # noqa: RUF007
            with self.if_then(self.icmp_signed(">", low, high), likely=False):
                self.ret(I32(1))  # Any status but 0 is an exception to Numba.


def define(key: Any, definition: Definition, *patterns: tuple[Any, ...]) -> None:
    """Have calls of `key` whose types fit one of the `patterns` compile as `definition` says."""

    class Template(AbstractTemplate):
        prefer_literal = True

        def generic(self, args: Any, kws: Any) -> Any:
            found = None if kws else definition(*args)
            return found and signature(found[0], *args)

    Template.key = staticmethod(key)  # type: ignore[attr-defined]
    infer_global(key, types.Function(Template))

    def lower(context: Any, builder: Any, called: Any, values: Any) -> Any:
        result, emit = definition(*called.args)  # type: ignore[misc]
        value = emit(Code(context, builder), *values)
        return context.get_dummy_value() if result is types.none else value

    for pattern in patterns:
        lower_builtin(key, *pattern)(lower)


def primitive(definition: Definition) -> Any:
    """A function for loops to call. It has no meaning outside them."""

    def key(*args: Any) -> Any:
        raise TypeError(f"{definition.__name__} works only in a native loop")

    key.__name__, key.__doc__ = definition.__name__, definition.__doc__
    define(key, definition, (types.VarArg(types.Any),))
    return key


OPTIONS = {
    "no_cpython_wrapper": True,
    "no_cfunc_wrapper": True,
    "_nrt": False,
    "error_model": "numpy",
}
"""Code that allocates nothing and needs no interpreter."""


def compiled(function: Callable[..., Any], *, inline: bool = True) -> Any:
    """A Python function for loops to call. It is compiled once for all integer arguments."""
    return register_jitable(forceinline=inline, **OPTIONS)(function)
