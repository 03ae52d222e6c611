"""From a verdict to what the report says of it."""

from typing import Any, NamedTuple

import numpy as np

from fvjp.check.judge.verdict import Verdict
from fvjp.check.report.records import Finding, Reproduction, Row, Status
from fvjp.check.survey.case import Case
from fvjp.check.survey.causes import cause_of, is_linear, nonlinearity
from fvjp.check.survey.shrink import layout_of, worst_entry
from fvjp.check.trace.arguments import from_parts
from fvjp.check.trace.kinds import Kind
from fvjp.check.trace.points import Vector

MESSAGES = {
    Kind.GRADIENT: "The {derivative} of {name} is wrong on {inputs}.",
    Kind.LINEARITY: "The backward is not linear in the cotangent: {name} is wrong on {inputs}.",
    Kind.KINK: "The {derivative} of {name} is no valid subgradient on {inputs}.",
    Kind.NAN: "The {derivative} of {name} is not finite on {inputs}, where the true one is.",
    Kind.OVERFLOW: "The {derivative} of {name} overflows in {dtype} on {inputs}.",
    Kind.PRECISION: "The {derivative} of {name} is lost in {dtype} on {inputs}.",
    Kind.VALUE: "The value under differentiation is not the function's own, on {inputs}.",
}
AGAINST_PYTORCH = {
    Kind.GRADIENT: "The gradient of {name} differs from PyTorch's on {inputs}.",
    Kind.KINK: "The gradient of {name} follows another convention than PyTorch's on {inputs}.",
    Kind.VALUE: "The value differs from PyTorch's on {inputs}.",
}
IN_BODY = {
    Kind.GRADIENT: "The gradient of {name} is wrong on {inputs}: what runs is not its formula.",
    Kind.VALUE: "The value is wrong on {inputs}: what runs is not its formula.",
}
TRANSFORMED = {Kind.VALUE: "The value is wrong on {inputs}."}


class Sighting(NamedTuple):
    """A fault at one point."""

    case: Case
    verdict: Verdict
    inputs: str
    kwargs: dict[str, Any]
    transformed: bool = False
    """It shows under `vmap` or in forward mode, and the plain gradient is right."""


def diagnosis(found: Sighting, leaf: int) -> tuple[Kind, str | None]:
    """The kind and the cause, which show best before the input is shrunk."""
    subject, verdict = found.case.subject, found.verdict
    kind = Kind(verdict.kind)
    if found.transformed:
        return kind, None
    if kind in (Kind.GRADIENT, Kind.NAN) and not is_linear(subject, verdict):
        return Kind.LINEARITY, nonlinearity(subject, verdict.point)
    if found.case.options.against is not None and kind in (Kind.KINK, Kind.VALUE):
        return kind, None
    return kind, cause_of(subject, verdict, leaf, found.case.arguments.names)


def finding_of(found: Sighting, leaf: int, kind: Kind, cause: str | None) -> Finding:
    case, verdict = found.case, found.verdict
    order, results = case.subject.order, case.traced.results
    messages = MESSAGES | (AGAINST_PYTORCH if case.options.against is not None else {})
    messages |= IN_BODY if verdict.in_body else TRANSFORMED if found.transformed else {}
    name = None if kind is Kind.VALUE else case.arguments.names[leaf]
    message = messages[kind].format(
        derivative="gradient" if order == 1 else f"derivative of order {order}",
        name=name,
        inputs=found.inputs,
        dtype=layout_of(case, verdict).dtypes[leaf].name,
    )
    pulled = np.flatnonzero(case.subject.outputs.per_array(np.any, verdict.point.cotangent))
    owners = {results.owners[i] for i in ([leaf] if kind is Kind.VALUE else pulled)}
    is_named = len(owners) == 1 and results.names != ["result"]
    result = results.names[owners.pop()] if is_named else None
    shown = _reproduction(found, leaf)
    return Finding(kind, message, [*verdict.rules], name, found.inputs, cause, order, shown, result)


def _reproduction(found: Sighting, leaf: int) -> Reproduction:
    case, verdict = found.case, found.verdict
    layout, results = layout_of(case, verdict), case.traced.results
    is_value = verdict.kind is Kind.VALUE
    leaves = results if is_value else case.arguments.leaves

    def as_jax_has_it(real: Vector, imag: Vector) -> Vector:
        return real - 1j * imag

    got, want = (
        from_parts(layout.split(side), leaves.pairs, None if is_value else as_jax_has_it)
        for side in (verdict.got, verdict.want)
    )
    parts = case.subject.outputs.arrays(verdict.point.cotangent)
    return Reproduction(
        case.args_at(verdict.point),
        from_parts(parts, results.pairs, as_jax_has_it),
        got[leaves.owners[leaf]],
        want[leaves.owners[leaf]],
        layout.locate(worst_entry(verdict, layout.only(leaf)))[1],
        found.kwargs,
    )


def row_at(row: Row, status: Status, inputs: str, got: Vector, want: Vector, among: Vector) -> Row:
    """`row`, with the worst of these entries."""
    error = np.where(among, np.nan_to_num(np.abs(got - want), nan=np.inf), -1)
    index = tuple(map(int, np.unravel_index(np.argmax(error), got.shape)))
    a, b = float(got[index]) + 0.0, float(want[index]) + 0.0
    return Row(row.name, row.shape, row.dtype, status, abs(a - b), index, inputs, a, b)
