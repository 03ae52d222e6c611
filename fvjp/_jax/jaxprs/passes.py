"""The forward and the backward pass, in a program that gives some values and then gradients."""

from collections.abc import Sequence
from typing import Any

from jax.extend.core import ClosedJaxpr, DropVar, Literal


def variables(atoms: Sequence[Any]) -> list[Any]:
    return [atom for atom in atoms if not isinstance(atom, Literal)]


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
