"""What the checker reads off a jaxpr: its rules, its loops and its precision."""

import math
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import jax.numpy as jnp
from jax.extend.core import ClosedJaxpr, JaxprEqn, jaxprs_in_params

from fvjp._jax.jaxprs.rules import (
    Rule,
    call_of,
    forward_of,
    is_call,
    is_foreign,
    is_linear_algebra,
    opaque_rule_of,
    rule_of,
)
from fvjp._jax.primitive import Call
from fvjp._jax.tracing import is_differentiable

COMPLEX_PARTS = {"complex", "real", "imag"}
ENTRYWISE = {
    *("add", "add_any", "sub", "mul", "div", "neg", "abs", "sign", "max", "min", "clamp", "pow"),
    *("square", "integer_pow", "sqrt", "rsqrt", "exp", "exp2", "expm1", "log", "log1p", "erf"),
    *("erfc", "tanh", "logistic", "sin", "cos", "floor", "round", "is_finite", "select_n", "eq"),
    *("ne", "lt", "le", "gt", "ge", "and", "or", "not", "shift_left", "convert_element_type"),
    *("bitcast_convert_type", "reduce_precision", "optimization_barrier"),
}


def avals(atoms: Iterable[Any]) -> list[Any]:
    return [atom.aval for atom in atoms]


def holds_floats(aval: Any) -> bool:
    return hasattr(aval, "dtype") and is_differentiable(aval)


def inner_jaxprs(eqn: JaxprEqn) -> list[Any]:
    return [forward_of(eqn)] if is_call(eqn) else list(jaxprs_in_params(eqn.params))


def equations(jaxpr: Any, *, into_rules: bool = True) -> Iterator[JaxprEqn]:
    """Every equation, at any depth."""
    for eqn in getattr(jaxpr, "jaxpr", jaxpr).eqns:
        yield eqn
        if into_rules or rule_of(eqn) is None:
            for sub in inner_jaxprs(eqn):
                yield from equations(sub, into_rules=into_rules)


def rules_in(jaxpr: ClosedJaxpr) -> list[Rule]:
    """The outermost rules, which are those that decide the gradient."""
    found = (rule_of(eqn) for eqn in equations(jaxpr, into_rules=False))
    return list(dict.fromkeys(rule for rule in found if rule))


def opaque_rules_in(jaxpr: ClosedJaxpr, *, into_rules: bool) -> list[Rule]:
    found = map(opaque_rule_of, equations(jaxpr, into_rules=into_rules))
    return list(dict.fromkeys(rule for rule in found if rule))


def calls_in(jaxpr: ClosedJaxpr, *, into_rules: bool = True) -> list[Call]:
    """Every fvjp call."""
    return [call for call in map(call_of, equations(jaxpr, into_rules=into_rules)) if call]


def stops_gradient(jaxpr: ClosedJaxpr) -> bool:
    """Whether there is a `stop_gradient` outside every rule."""
    return any(e.primitive.name == "stop_gradient" for e in equations(jaxpr, into_rules=False))


def is_one_rule(jaxpr: Any) -> bool:
    """Whether the function is a single call of a rule on its own arguments."""
    eqns = [e for e in getattr(jaxpr, "jaxpr", jaxpr).eqns if e.primitive.name not in COMPLEX_PARTS]
    if len(eqns) != 1:
        return False
    if eqns[0].primitive.name == "jit":
        return is_one_rule(eqns[0].params["jaxpr"])
    return rule_of(eqns[0]) is not None or is_foreign(eqns[0])


def coarsest_eps(jaxpr: ClosedJaxpr) -> float:
    """The spacing at 1 of the least precise float that the function takes or computes."""
    types: list[Any] = [*jaxpr.in_avals, *(v.aval for eqn in equations(jaxpr) for v in eqn.outvars)]
    return max(float(jnp.finfo(a.dtype).eps) for a in types if holds_floats(a))


def widens_an_input(jaxpr: Any) -> bool:
    """Whether the function casts an argument up to compute with it, and not only to sum it."""
    jaxpr = getattr(jaxpr, "jaxpr", jaxpr)
    given = set(jaxpr.invars)
    summed = [v for eqn in jaxpr.eqns if eqn.primitive.name == "reduce_sum" for v in eqn.invars]
    for eqn in jaxpr.eqns:
        if not any(v is w for v in eqn.invars for w in given if holds_floats(w.aval)):
            continue
        if eqn.primitive.name != "convert_element_type":
            if (is_call(eqn) or eqn.primitive.name == "jit") and any(
                map(widens_an_input, inner_jaxprs(eqn))
            ):
                return True
            continue
        before, after = avals([*eqn.invars, *eqn.outvars])
        is_wider = holds_floats(after) and after.dtype.itemsize > before.dtype.itemsize
        if is_wider and not any(v is eqn.outvars[0] for v in summed):
            return True
    return False


def factorizes(jaxpr: ClosedJaxpr) -> bool:
    return any(map(is_linear_algebra, equations(jaxpr)))


def may_batch_by_hand(jaxpr: ClosedJaxpr) -> bool:
    """Whether `vmap` meets any code that is not JAX's own."""
    names = {"custom_vmap_call", "pallas_call", "ffi_call", "call_hi_primitive"}
    return any(
        eqn.primitive.name in names or "callback" in eqn.params or call_of(eqn) or is_foreign(eqn)
        for eqn in equations(jaxpr)
    )


class Cost(NamedTuple):
    equations: int
    """Which decide the time to compile."""
    entries: int
    """Of all the arrays that a run makes."""


def cost_of(jaxpr: Any) -> Cost:
    count = entries = 0
    for eqn in getattr(jaxpr, "jaxpr", jaxpr).eqns:
        inner = [cost_of(sub) for sub in inner_jaxprs(eqn)]
        repeats = eqn.params["length"] if eqn.primitive.name == "scan" else 1
        count += 1 + sum(cost.equations for cost in inner)
        own = sum(math.prod(getattr(aval, "shape", ())) for aval in avals(eqn.outvars))
        entries += max(own, repeats * sum(cost.entries for cost in inner))
    return Cost(count, entries)


def is_counted_loop(eqn: JaxprEqn) -> bool:
    """Whether this is a `scan` that only repeats its body, as `fori_loop` makes."""
    if eqn.primitive.name != "scan":
        return False
    body = eqn.params["jaxpr"]
    outer = [a.shape for a in avals([*eqn.invars, *eqn.outvars])]
    return outer == [a.shape for a in (*body.in_avals, *body.out_avals)]


def is_counting(condition: ClosedJaxpr) -> bool:
    """Whether a `while_loop` with this condition only counts its steps."""
    eqns = condition.jaxpr.eqns
    return [e.primitive.name for e in eqns] == ["lt"] and not holds_floats(eqns[0].invars[0].aval)


def runs_to_a_tolerance(jaxpr: ClosedJaxpr) -> bool:
    loops = (eqn for eqn in equations(jaxpr) if eqn.primitive.name == "while")
    return any(
        any(map(holds_floats, avals(eqn.outvars))) and not is_counting(eqn.params["cond_jaxpr"])
        for eqn in loops
    )


def iterates(jaxpr: ClosedJaxpr) -> bool:
    return any(eqn.primitive.name == "while" or is_counted_loop(eqn) for eqn in equations(jaxpr))


def needs_distinct_indices(jaxpr: ClosedJaxpr) -> bool:
    """Whether a repeated index would leave the function's own value undefined."""
    return any(
        eqn.primitive.name == "scatter" or eqn.params.get("unique_indices")
        for eqn in equations(jaxpr)
    )


def indexed_sizes(jaxpr: ClosedJaxpr) -> set[int]:
    """The sizes of the dims that a gather indexes."""
    return {
        getattr(eqn.invars[0].aval, "shape", ())[dim]
        for eqn in equations(jaxpr)
        if eqn.primitive.name == "gather"
        for dim in eqn.params["dimension_numbers"].start_index_map
    }


def primitive_names(jaxpr: ClosedJaxpr) -> set[str]:
    return {eqn.primitive.name for eqn in equations(jaxpr)}


def reads_group_sizes(jaxpr: ClosedJaxpr) -> bool:
    """Whether the function may take integers as the sizes of consecutive groups."""
    return any(
        eqn.primitive.name.startswith("ragged_dot")
        or (eqn.primitive.name == "cumsum" and not holds_floats(eqn.outvars[0].aval))
        for eqn in equations(jaxpr)
    )
