"""The report's row for each argument, and the point that its figure shows."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np

from fvjp.check.judge.verdict import Outcome, Verdict
from fvjp.check.report.records import MOST_ROUNDING, Row, Section, Status
from fvjp.check.survey.case import Case
from fvjp.check.survey.findings import Sighting, row_at
from fvjp.check.survey.section import cut_section
from fvjp.check.survey.shrink import worst_entry
from fvjp.check.trace.kinds import Kind
from fvjp.check.trace.points import EXAMPLE, Vector


class Table:
    def __init__(self, case: Case) -> None:
        self._case, inputs = case, case.subject.inputs
        described = zip(case.arguments.names, inputs.shapes, inputs.dtypes, case.held)
        self.rows = [
            Row(name, shape, dtype.name, Status.SETTING if held else Status.NOT_CHECKED)
            for name, shape, dtype, held in described
        ]
        self._sections: dict[Status, Callable[[], Section]] = {}

    @property
    def section(self) -> Callable[[], Section] | None:
        gravest = (Status.FAULT, Status.CONVENTION, Status.AGREES)
        return next((self._sections[each] for each in gravest if each in self._sections), None)

    def add_verdict(self, inputs: str, verdict: Verdict) -> None:
        """One on the gradient, at the example's own shapes. Only its right arrays are entered."""
        split = self._case.subject.inputs.split
        if inputs == EXAMPLE:
            self._add_example(verdict)
        for leaf, wrong in enumerate(split(verdict.wrong)):
            row = self.rows[leaf]
            if row.verdict is Status.NOT_CHECKED and not wrong.any():
                self.rows[leaf] = replace(row, verdict=Status.AGREES)
            is_new = row.verdict not in (Status.CONVENTION, Status.FAULT, Status.SETTING)
            if is_new and wrong.any() and verdict.kind is Outcome.CONVENTION:
                shown = _with_ones(self._case, verdict)
                self._enter(leaf, Status.CONVENTION, inputs, shown, split)
                self.offer_section(Status.CONVENTION, self._case, inputs, shown)
        self.offer_section(Status.AGREES, self._case, inputs, verdict)

    def add_fault(self, found: Sighting) -> list[int]:
        """Returns the arrays whose gradient is wrong there."""
        split = found.case.subject.inputs.split
        leaves = [i for i, wrong in enumerate(split(found.verdict.wrong)) if wrong.any()]
        for leaf in leaves:
            if self.rows[leaf].verdict is not Status.FAULT:
                self._enter(leaf, Status.FAULT, found.inputs, found.verdict, split)
        return leaves

    def offer_section(self, status: Status, case: Case, inputs: str, verdict: Verdict) -> None:
        if status not in self._sections:
            verdict = (
                _with_ones(case, verdict) if verdict.kind in (Kind.GRADIENT, Kind.NAN) else verdict
            )
            where = case.subject.inputs.locate(worst_entry(verdict))
            self._sections[status] = partial(cut_section, case, inputs, verdict, *where)

    def _enter(
        self,
        leaf: int,
        status: Status,
        inputs: str,
        verdict: Verdict,
        split: Callable[[Vector], list[Vector]],
    ) -> None:
        arrays = (split(side)[leaf] for side in (verdict.got, verdict.want, verdict.wrong))
        self.rows[leaf] = row_at(self.rows[leaf], status, inputs, *arrays)

    def _add_example(self, verdict: Verdict) -> None:
        """The error that the user really gets, which float64 does not show."""
        subject, tolerance = self._case.subject, self._case.judge.tolerance
        truth = np.where(np.isfinite(verdict.want), verdict.want, verdict.got)
        own, known = subject.own_rule(verdict.point).gradient, np.isfinite(truth) & ~verdict.wrong
        own, truth = np.where(known, own, 0), np.where(known, truth, 0)
        sizes = np.sqrt(
            subject.inputs.per_array(np.sum, truth**2 + tolerance.unsaturated_gradient**2 * 1e-4)
        )
        # A gradient that is zero but for rounding, as a key's bias has, has no size of its own.
        sizes = np.where(sizes > 1e-13 * sizes.max(), sizes, sizes.max() or 1.0)
        arrays = zip(*map(subject.inputs.split, (own, truth, known, verdict.wrong)))
        for leaf, (got, want, among, wrong) in enumerate(arrays):
            if self.rows[leaf].verdict is Status.NOT_CHECKED and among.any() and not wrong.any():
                relative = float(np.linalg.norm(got - want) / sizes[leaf])
                status = Status.AGREES if relative <= MOST_ROUNDING else Status.ROUNDING
                row = row_at(self.rows[leaf], status, EXAMPLE, got, want, among)
                self.rows[leaf] = replace(row, relative=relative)


def _with_ones(case: Case, verdict: Verdict) -> Verdict:
    """The same difference for a cotangent of ones, which is easier to read."""
    judge = case.judge
    point = verdict.point.pulling(1.0 * ~judge.tolerance.masked)
    got, want = case.subject.rule(point).gradient, judge.reference(point).gradient
    differs = ~np.isclose(got, want, rtol=1e-3) & np.isfinite(want)
    if not differs[verdict.wrong].all():
        return verdict
    return replace(verdict, point=point, got=got, want=want)
