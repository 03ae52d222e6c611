"""What the checker reads off a jaxpr: its rules, its loops, its precision and its thresholds."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend.core import ClosedJaxpr, JaxprEqn, Literal, jaxprs_in_params

from fvjp._jax import is_float
from fvjp._jax.primitive import call_p

COMPARISONS = {"lt", "le", "gt", "ge", "eq", "ne", "max", "min", "clamp"}
SAME_VALUES = {"convert_element_type", "broadcast_in_dim", "reshape", "squeeze", "copy", "abs"}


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


def thresholds(jaxpr: Any) -> list[float]:
    """The magnitudes at which an input meets a constant that the function compares against.

    `x / 6 + 0.5 < 1` gives 1 and 3: the constant, and the input that reaches it.
    """
    found: list[float] = []
    consts = {
        var: float(np.ravel(const)[0])
        for var, const in zip(jaxpr.jaxpr.constvars, jaxpr.consts)
        if np.size(const) == 1 and is_float(var.aval)
    }
    _collect_thresholds(jaxpr.jaxpr, consts, found)
    rounded = (abs(float(np.float32(c))) for c in found if 1e-30 < abs(c) < 1e30)
    return list(dict.fromkeys(rounded))


def _collect_thresholds(jaxpr: Any, consts: dict[Any, float], found: list[float]) -> None:
    lines: dict[Any, tuple[float, float]] = {}  # A variable as slope * something + offset.

    def constant(atom: Any) -> float | None:
        if not isinstance(atom, Literal):
            return consts.get(atom)
        return float(np.real(atom.val)) if np.ndim(atom.val) == 0 and is_number(atom) else None

    def is_number(atom: Any) -> bool:
        return jnp.issubdtype(atom.aval.dtype, jnp.number)

    for eqn in jaxpr.eqns:
        name, known = eqn.primitive.name, [constant(v) for v in eqn.invars]
        # A loop's condition holds a tolerance, which is no threshold of the function.
        for sub in jaxprs_in_params({k: v for k, v in eqn.params.items() if k != "cond_jaxpr"}):
            passed = zip(reversed(sub.invars), reversed(known))
            _collect_thresholds(sub, {v: c for v, c in passed if c is not None}, found)
        values = [c for c in known if c is not None]
        unknown = [v for v, c in zip(eqn.invars, known) if c is None]
        if not unknown and values and (name in SAME_VALUES or name == "neg"):
            consts[eqn.outvars[0]] = -values[0] if name == "neg" else values[0]
        if (
            len(unknown) != 1
            or isinstance(unknown[0], Literal)
            or not hasattr(unknown[0].aval, "dtype")
        ):
            continue
        slope, offset = lines.get(unknown[0], (1.0, 0.0))
        if name in COMPARISONS and is_float(unknown[0].aval):
            found += [c for value in values for c in ((value - offset) / slope, value)]
        if name in SAME_VALUES or name in ("max", "min", "clamp"):
            lines[eqn.outvars[0]] = slope, offset
        elif name in ("add", "sub") and values:
            lines[eqn.outvars[0]] = (
                (slope, offset + values[0])
                if name == "add"
                else (slope, offset - values[0])
                if known[0] is None
                else (-slope, values[0] - offset)
            )
        elif name in ("mul", "div") and values and 0 < abs(values[0]) < np.inf:
            factor = values[0] if name == "mul" else 1 / values[0]
            if (name == "mul" or known[0] is None) and slope * factor != 0:
                lines[eqn.outvars[0]] = slope * factor, offset * factor
