"""Entrywise equations that are put off, and then written into a loop as Python text."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cache, cached_property
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array

from fvjp._backends.native import runtime, self_gated
from fvjp._core.kernel import KernelCall
from fvjp._jax.jaxprs.interpreter import Interpreter, bind
from fvjp._jax.jaxprs.rules import call_of

_ARITHMETIC = {
    "add": "{0} + {1}",
    "add_any": "{0} + {1}",
    "sub": "{0} - {1}",
    "mul": "{0} * {1}",
    "div": "{0} / {1}",
    "neg": "-{0}",
    "abs": "abs({0})",
    "square": "{0} * {0}",
    "integer_pow": "{0} * {0}",
    "sqrt": "sqrt({0})",
    "rsqrt": "1 / sqrt({0})",
    "lt": "{0} < {1}",
    "le": "{0} <= {1}",
    "gt": "{0} > {1}",
    "ge": "{0} >= {1}",
    "eq": "{0} == {1}",
    "ne": "{0} != {1}",
}
_LOGIC = {"and": "{0} & {1}", "or": "{0} | {1}", "not": "{0} ^ 1"}
_VIEWS = ("broadcast_in_dim", "reshape", "stop_gradient")
_KERNELS = {
    "gated": "gated_vector({0}, {gate})",
    "normal_gated": "gated_vector({0}, {gate})",
    "gated_backward": "{0} * gated_slope({1}, {gate})",
    "normal_gated_backward": "{0} * gated_slope({1}, {gate})",
}
_FLOATS = (np.float32, jnp.bfloat16, np.float16)


def expression_for(eqn: Any) -> str | None:
    """The result's vector from those of the operands, which stand as `{0}`, `{1}` and so on."""
    name, call, given = eqn.primitive.name, call_of(eqn), [x.aval.dtype for x in eqn.invars]
    if len(eqn.outvars) != 1:
        return None
    dtype = eqn.outvars[0].aval.dtype
    if not all(each in (*_FLOATS, bool) for each in (*given, dtype)):
        return None
    if name in _VIEWS:
        order = eqn.params.get("dimensions") or eqn.params.get("broadcast_dimensions", ())
        return "{0}" if sorted(order) == list(order) else None
    if name == "select_n":
        return "where({0}, {2}, {1})" if len(given) == 3 and dtype != np.bool else None
    if name == "convert_element_type":
        if given == [np.bool]:
            return "{0}" if dtype == np.bool else "where({0}, 1, 0)"
        text = "{0} != 0" if dtype == np.bool else "{0}"
    elif bool in given:
        return _LOGIC.get(name)
    elif name in _ARITHMETIC and eqn.params.get("y", 2) == 2:
        text = _ARITHMETIC[name]
    elif isinstance(call, KernelCall) and call.name in _KERNELS and call.static is not None:
        text = _KERNELS[call.name].replace("{gate}", str(self_gated.gate_of(**call.static)))
    else:
        return None
    return f"rounded_to_{dtype}({text})" if dtype.itemsize == 2 else text


@dataclass(eq=False)
class Term:
    """An equation that has an `expression`, and has not been evaluated."""

    eqn: Any
    args: list[Any]
    expression: str

    @property
    def aval(self) -> Any:
        return self.eqn.outvars[0].aval

    @cached_property
    def array(self) -> Array:
        return bind(self.eqn, [*map(evaluated, self.args)], self.eqn.params)[0]

    @cached_property
    def sources(self) -> set[int]:
        """The identities of the arrays that it reads, numbers aside."""
        each = (x.sources if type(x) is Term else {id(x)} if x.ndim else () for x in self.args)
        return set().union(*each)


def evaluated(x: Any) -> Any:
    return x.array if type(x) is Term else x


class Deferring(Interpreter):
    """Replays a jaxpr, with a `Term` for each equation that has an expression and `fits` a loop."""

    def fits(self, eqn: Any) -> bool:
        raise NotImplementedError

    def equation(self, eqn: Any, args: list[Any]) -> Sequence[Any]:
        if (expression := expression_for(eqn)) and self.fits(eqn):
            return [Term(eqn, args, expression)]
        if eqn.primitive.name == "jit":
            return self.run(eqn.params["jaxpr"], *args)
        return self.other(eqn, args)

    def other(self, eqn: Any, args: list[Any]) -> Sequence[Any]:
        return bind(eqn, [*map(evaluated, args)], eqn.params)


@dataclass
class Writer:
    """The statements that compute terms' vectors, and the operands that they read."""

    statements: list[str] = field(default_factory=list)
    operands: list[Any] = field(default_factory=list)
    names: dict[Any, str] = field(default_factory=dict)

    def passed(self, value: Any) -> str:
        self.operands.append(value)
        return f"operands[{len(self.operands) - 1}]"

    def loaded(self, x: Array, reader: Term | None) -> str:
        """The text for the loop's present vector of an array."""
        raise NotImplementedError

    def vector(self, x: Any, reader: Term | None = None) -> str:
        # What a broadcast array gives depends on which dims its reader stretches.
        is_stretched = reader and type(x) is not Term and x.shape not in ((), reader.aval.shape)
        key = (id(x), reader) if is_stretched else id(x)
        if key in self.names:
            return self.names[key]
        if type(x) is Term:
            text = x.expression.format(*(self.vector(each, x) for each in x.args))
        else:
            if x.ndim:
                text = self.loaded(x, reader)
            elif isinstance(x, Array):
                text = f"floats({self.passed(jnp.ravel(x))}[0])"
            else:
                text = f"floats({self.passed(float(x))})"
            text += " != 0" if x.dtype == np.bool else ""
        name = f"vector{len(self.statements)}"
        self.statements.append(f"{name} = {text}")
        self.names[key] = name
        return name


@cache
def function_of(text: str) -> Callable[..., Any]:
    """The one function that `text` defines. Its docstring is that text, for the cache on disk."""
    found: dict[str, Any] = {}
    names = {**vars(runtime), **vars(self_gated), "__name__": __name__}
    exec(text, names, found)  # The text holds only this package's own words.
    (function,) = found.values()
    function.__doc__ = text
    return function
