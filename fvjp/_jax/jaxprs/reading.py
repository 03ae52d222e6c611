"""What the checker reads off a jaxpr: its rules, its loops and its precision."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
from jax.extend.core import ClosedJaxpr, JaxprEqn, jaxprs_in_params

from fvjp._jax.primitive import Call, call_p
from fvjp._jax.tracing import is_float


@dataclass(frozen=True)
class Rule:
    """A hand-written derivative: its function's name, and the `file:line` of the rule."""

    name: str
    source: str

    def __str__(self) -> str:
        return f"{self.name} ({self.source})"


def avals(atoms: Iterable[Any]) -> list[Any]:
    return [atom.aval for atom in atoms]


def rule_of(eqn: JaxprEqn) -> Rule | None:
    """The rule that this equation calls, if it calls one."""
    if eqn.primitive is call_p:
        call = eqn.params["call"]
        return Rule(call.name, call.source) if call.source else None
    if eqn.primitive.name not in ("custom_vjp_call", "custom_jvp_call"):
        return None
    derivative = eqn.params.get("bwd") or eqn.params["jvp_jaxpr_fun"]
    name, _, function_at = eqn.params["call_jaxpr"].jaxpr.debug_info.func_src_info.partition(" at ")
    _, _, rule_at = derivative.debug_info.func_src_info.partition(" at ")
    # `defjvps` wraps the author's rules in a function of JAX's own.
    wrapped = not rule_at or "custom_derivatives.py" in rule_at
    return Rule(name, function_at if wrapped else rule_at)


def call_of(eqn: JaxprEqn) -> Call | None:
    """The fvjp call that this equation makes, if it makes one."""
    return eqn.params["call"] if eqn.primitive is call_p else None


def forward_of(eqn: JaxprEqn) -> ClosedJaxpr:
    """The function that a rule, or another opaque call, stands for."""
    if eqn.primitive is call_p:
        return jax.make_jaxpr(eqn.params["call"].plain)(*(v.aval for v in eqn.invars))
    return eqn.params["call_jaxpr"]


def equations(jaxpr: Any, *, into_rules: bool = True) -> Iterator[JaxprEqn]:
    """Every equation, at any depth."""
    for eqn in getattr(jaxpr, "jaxpr", jaxpr).eqns:
        yield eqn
        if into_rules or rule_of(eqn) is None:
            inner = [forward_of(eqn)] if eqn.primitive is call_p else jaxprs_in_params(eqn.params)
            for sub in inner:
                yield from equations(sub, into_rules=into_rules)


def rules_in(jaxpr: ClosedJaxpr) -> list[Rule]:
    """The outermost rules, which are those that decide the gradient."""
    found = (rule_of(eqn) for eqn in equations(jaxpr, into_rules=False))
    return list(dict.fromkeys(rule for rule in found if rule))


def has_inexact_rule(jaxpr: ClosedJaxpr) -> bool:
    """Whether a rule says that it departs from the derivative somewhere."""
    calls = map(call_of, equations(jaxpr, into_rules=False))
    return any(call and call.is_inexact for call in calls)


def is_one_rule(jaxpr: Any) -> bool:
    """Whether the function is a single call of a rule on its own arguments."""
    eqns = getattr(jaxpr, "jaxpr", jaxpr).eqns
    if len(eqns) != 1:
        return False
    if eqns[0].primitive.name == "jit":
        return is_one_rule(eqns[0].params["jaxpr"])
    return rule_of(eqns[0]) is not None


def coarsest_eps(jaxpr: ClosedJaxpr) -> float:
    """The spacing at 1 of the least precise float that the function takes or computes."""
    types = [*jaxpr.in_avals, *(v.aval for eqn in equations(jaxpr) for v in eqn.outvars)]
    return max(float(jnp.finfo(a.dtype).eps) for a in types if hasattr(a, "dtype") and is_float(a))


def is_counted_loop(eqn: JaxprEqn) -> bool:
    """Whether this is a `scan` that only repeats its body, as `fori_loop` makes."""
    if eqn.primitive.name != "scan":
        return False
    body = eqn.params["jaxpr"]
    outer = [a.shape for a in avals([*eqn.invars, *eqn.outvars])]
    return outer == [a.shape for a in (*body.in_avals, *body.out_avals)]


def iterates(jaxpr: ClosedJaxpr) -> bool:
    return any(eqn.primitive.name == "while" or is_counted_loop(eqn) for eqn in equations(jaxpr))


def needs_distinct_indices(jaxpr: ClosedJaxpr) -> bool:
    """Whether a repeated index would leave the function's own value undefined."""
    return any(
        eqn.primitive.name == "scatter" or eqn.params.get("unique_indices")
        for eqn in equations(jaxpr)
    )


def primitive_names(jaxpr: ClosedJaxpr) -> set[str]:
    return {eqn.primitive.name for eqn in equations(jaxpr)}


def calls_back(jaxpr: ClosedJaxpr) -> bool:
    return any("callback" in eqn.params for eqn in equations(jaxpr))
