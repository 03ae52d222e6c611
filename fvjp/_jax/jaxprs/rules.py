"""Where a jaxpr has a hand-written derivative.

A rule has a forward that can be read, and so differentiated without it. An opaque primitive does
not: only finite differences can check its derivative.
"""

import inspect
import sys
from dataclasses import dataclass
from functools import cache, partial
from typing import Any
from weakref import WeakKeyDictionary

import jax
from jax.extend.core import ClosedJaxpr, JaxprEqn, Primitive, jaxprs_in_params
from jax.interpreters import ad

from fvjp._jax.primitive import Call, call_p
from fvjp._jax.tracing import is_differentiable

HIJAX = "call_hi_primitive"
CALLS = {"custom_vjp_call", "custom_jvp_call", HIJAX, call_p.name}
CONTROL_FLOW = {
    "jit",
    "closed_call",
    "eval_jaxpr",  # What newer JAX calls `closed_call`.
    "custom_vmap_call",
    "remat2",
    "cond",
    "scan",
    "while",
    "shard_map",
}
COMBINERS = {"update_jaxpr", "select_jaxpr", "scatter_jaxpr"}
"""The parameters in which a scatter holds the function that joins two entries."""


@dataclass(frozen=True)
class Rule:
    """A hand-written derivative: its function's name, and the `file:line` of the rule."""

    name: str
    source: str

    def __str__(self) -> str:
        return f"{self.name} ({self.source})"


def source_of(function: Any) -> str:
    """The `file:line` at which a function is written."""
    while isinstance(function, partial):
        # JAX wraps the rules given to `defjvp` in a function of its own, and passes them first.
        rules = function.args[0] if function.args else None
        given = [rule for rule in rules if callable(rule)] if isinstance(rules, tuple) else []
        function = given[0] if given else function.func
    code = getattr(inspect.unwrap(function), "__code__", None)
    return f"{code.co_filename}:{code.co_firstlineno}" if code else "unknown source"


def call_of(eqn: JaxprEqn) -> Call | None:
    """The fvjp call that this equation makes, if it makes one."""
    return eqn.params["call"] if eqn.primitive is call_p else None


def is_call(eqn: JaxprEqn) -> bool:
    """Whether this is a rule, or another call that has a `forward_of`."""
    return eqn.primitive.name in CALLS


_forwards: WeakKeyDictionary[Call, ClosedJaxpr] = WeakKeyDictionary()


def forward_of(eqn: JaxprEqn) -> ClosedJaxpr:
    """The function that a call stands for."""
    avals = [v.aval for v in eqn.invars]
    if call := call_of(eqn):
        if call not in _forwards:
            _forwards[call] = jax.make_jaxpr(call.plain)(*avals)
        return _forwards[call]
    if eqn.primitive.name == HIJAX:
        return jax.make_jaxpr(partial(eqn.primitive.to_lojax, **eqn.params))(*avals)
    return eqn.params["call_jaxpr"]


def rule_of(eqn: JaxprEqn) -> Rule | None:
    """The rule that this equation calls, if it calls one."""
    if call := call_of(eqn):
        return Rule(call.name, call.source) if call.source else None
    if eqn.primitive.name == HIJAX:
        return _hijax_rule(eqn.params["_prim"])
    if not is_call(eqn):
        return None
    derivative = eqn.params.get("bwd") or eqn.params["jvp_jaxpr_fun"]
    name, function_at = name_and_source(eqn.params["call_jaxpr"])
    _, _, rule_at = derivative.debug_info.func_src_info.partition(" at ")
    # `defjvps` wraps the author's rules in a function of JAX's own.
    wrapped = not rule_at or "custom_derivatives.py" in rule_at
    return Rule(name, function_at if wrapped else rule_at)


def name_and_source(jaxpr: Any) -> tuple[str, str]:
    """Of the function that was traced."""
    name, _, source = getattr(jaxpr, "jaxpr", jaxpr).debug_info.func_src_info.partition(" at ")
    return name, source


def _hijax_rule(primitive: Any) -> Rule | None:
    kind = type(primitive)
    if kind.__name__ == "VmapOf":
        return _hijax_rule(primitive.prim)
    if kind.__name__ in ("CustomVJPTraced", "CustomJVPTraced"):
        return Rule(*name_and_source(primitive.traced.jaxpr))
    if kind.__module__.startswith("jax.") and kind.__name__ != "CustomRoot":
        return None  # Such as `checkpoint`, which only holds other equations.
    written = (vars(kind).get(name) for name in ("vjp_bwd_retval", "vjp_bwd", "jvp"))
    return Rule(kind.__name__, source_of(next(filter(None, written), kind.expand)))


@cache
def _homes(primitive: Primitive) -> list[str]:
    """The modules of JAX that hold a primitive."""
    own = [name for name in list(sys.modules) if name.startswith("jax._src.")]
    return [name for name in own if any(x is primitive for x in vars(sys.modules[name]).values())]


def is_foreign(eqn: JaxprEqn) -> bool:
    """Whether this is a primitive from outside JAX."""
    return eqn.primitive is not call_p and not _homes(eqn.primitive)


def is_linear_algebra(eqn: JaxprEqn) -> bool:
    """Whether this is a factorization or a solver."""
    return "jax._src.lax.linalg" in _homes(eqn.primitive)


def opaque_rule_of(eqn: JaxprEqn) -> Rule | None:
    """The derivative of a primitive that is foreign, of linear algebra, or holds unknown code."""
    name = eqn.primitive.name
    sides = (eqn.invars, eqn.outvars)
    if not all(any(_has_tangent(v.aval) for v in side) for side in sides):
        return None
    held = jaxprs_in_params({k: v for k, v in eqn.params.items() if k not in COMBINERS})
    hides_code = name not in CALLS | CONTROL_FLOW and any(True for _ in held)
    if hides_code or is_foreign(eqn) or is_linear_algebra(eqn):
        return Rule(name, source_of(ad.primitive_jvps.get(eqn.primitive)))
    return None


def _has_tangent(aval: Any) -> bool:
    return not hasattr(aval, "dtype") or is_differentiable(aval)
