"""The forward and the backward pass, in a program that gives some values and then gradients."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from jax.extend.core import ClosedJaxpr, DropVar, JaxprEqn, Literal

from fvjp._jax.jaxprs.reading import ENTRYWISE
from fvjp._jax.jaxprs.rules import call_of
from fvjp._jax.primitive import Traced
from fvjp._jax.tracing import is_symbolic

_VIEWS = {"reshape", "squeeze", "broadcast_in_dim", "stop_gradient", "convert_element_type"}


def variables(atoms: Sequence[Any]) -> list[Any]:
    return [atom for atom in atoms if not isinstance(atom, Literal)]


def called_by(eqn: JaxprEqn, args: Sequence[Any]) -> tuple[ClosedJaxpr, Sequence[Any]] | None:
    """The program that an equation calls, and its operands."""
    if isinstance(call := call_of(eqn), Traced):
        return call.jaxpr, call.operands(args)
    return (eqn.params["jaxpr"], args) if eqn.primitive.name == "jit" else None


def entrywise_steps(eqn: JaxprEqn) -> float:
    """Its entrywise primitives, and infinity if it has others."""
    if inner := called_by(eqn, eqn.invars):
        return sum(map(entrywise_steps, inner[0].eqns))
    name = eqn.primitive.name
    return 0 if name in _VIEWS else 1 if name in ENTRYWISE else np.inf


def is_entrywise(eqn: JaxprEqn) -> bool:
    return entrywise_steps(eqn) < np.inf


def is_plain(aval: Any) -> bool:
    """An op's equations were traced for automatic axes, and would not run under others."""
    if not hasattr(aval, "sharding") or is_symbolic(aval.size):
        return False
    return not (aval.sharding.mesh.explicit_axes or aval.sharding.mesh.manual_axes)


def forward_length(jaxpr: Any, values: int) -> int:
    """How many equations it takes to compute the first `values` results."""
    ends = set(variables(jaxpr.outvars[:values]))
    return max((i + 1 for i, eqn in enumerate(jaxpr.eqns) if ends & {*eqn.outvars}), default=0)


def with_late_reads(closed: ClosedJaxpr, values: int) -> tuple[ClosedJaxpr, list[int]]:
    """With more results: what the backward pass computes directly from each input.

    The list says which input each of these has read, be it through a view.
    """
    jaxpr = closed.jaxpr
    boundary, ends = forward_length(jaxpr, values), set(variables(jaxpr.outvars))
    origins = {var: place for place, var in enumerate(jaxpr.invars)}
    reads: dict[tuple[int, Any], None] = {}
    for i, eqn in enumerate(jaxpr.eqns):
        operands = variables(eqn.invars)
        for var in filter(origins.__contains__, operands):
            place, kind = origins[var], (var.aval.size, var.aval.dtype)
            for result in eqn.outvars:
                if len(operands) == 1 and (result.aval.size, result.aval.dtype) == kind:
                    origins[result] = place
                elif i >= boundary and result not in ends and not isinstance(result, DropVar):
                    reads[place, result] = None
    longer = jaxpr.replace(outvars=[*jaxpr.outvars, *(var for _, var in reads)])
    return ClosedJaxpr(longer, closed.consts), [place for place, _ in reads]
