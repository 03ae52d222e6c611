"""Judges every probe of a case, and keeps what the report needs."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from fvjp.check.judge.tolerance import FLOOR
from fvjp.check.judge.verdict import Outcome, Verdict
from fvjp.check.report.records import Finding, Reproduction, Row, Section, Status
from fvjp.check.search.probes import Probe
from fvjp.check.survey.case import Case
from fvjp.check.survey.causes import DECLARE, is_linear, likely_cause
from fvjp.check.survey.section import cut_section
from fvjp.check.survey.shrink import Shrinker, layout_of, worst_entry
from fvjp.check.trace.kinds import Kind

MAX_FINDINGS = 3
RANKS = [Status.NOT_CHECKED, Status.AGREES, Status.CONVENTION, Status.FAULT]
MESSAGES = {
    Kind.GRADIENT: "The {derivative} of {name} is wrong on {inputs}.",
    Kind.LINEARITY: "The backward is not linear in the cotangent: {name} is wrong on {inputs}.",
    Kind.KINK: "The {derivative} of {name} is no valid subgradient on {inputs}.",
    Kind.NAN: "The {derivative} of {name} is not finite on {inputs}, where the true one is.",
    Kind.OVERFLOW: "The {derivative} of {name} overflows in {dtype} on {inputs}.",
    Kind.PRECISION: "The {derivative} of {name} is lost in {dtype} on {inputs}, unlike autodiff's.",
    Kind.VALUE: "The value under differentiation is not the function's own, on {inputs}.",
}
REMARKS: dict[Kind | Outcome, str] = {
    Outcome.AUTODIFF: "The gradient is not finite on {}, through no rule's fault.",
    Outcome.DECLARED: "Not judged where {rules} departs from the derivative on purpose, as on {}.",
    Outcome.CANCELS: "In its own dtype the backward loses digits that autodiff keeps, on {}.",
}
AGAINST_PYTORCH = {
    Kind.GRADIENT: "The gradient of {name} differs from PyTorch's on {inputs}.",
    Kind.KINK: "The gradient of {name} follows another convention than PyTorch's on {inputs}.",
    Kind.VALUE: "The value differs from PyTorch's on {inputs}.",
}


class Survey:
    def __init__(self, f: Callable[..., Any], case: Case) -> None:
        self.f, self.case, self.judge = f, case, case.judge
        inputs = case.subject.inputs
        self.rows = [
            Row(name, shape, dtype.name, Status.SETTING if held else Status.NOT_CHECKED)
            for name, shape, dtype, held in zip(
                case.arguments.names, inputs.shapes, inputs.dtypes, case.held
            )
        ]
        self.findings: list[Finding] = []
        self.points = 0
        self.is_conclusive = False
        """Whether some point really bore the rules out."""
        self.skipped: list[str] = []
        self.remarks: dict[str, str] = {}
        self.section: Callable[[], Section] | None = None
        self._section_rank = -1
        self._errors = np.full(len(self.rows), -1.0)
        for probe in case.probes():
            self._visit(probe)
            faulty = self.findings and (
                self.judge.tolerance.ignored.all() or self.findings[-1].kind is Kind.VALUE
            )
            if faulty or len(self.findings) >= MAX_FINDINGS:
                break

    def _visit(self, probe: Probe) -> None:
        verdict = self.judge(probe)
        if verdict.kind in REMARKS:
            rules = " or ".join(rule.name for rule in verdict.rules)
            remark = REMARKS[verdict.kind].format(probe.name, rules=rules)
            self.remarks.setdefault(verdict.kind, remark)
            return
        if verdict.kind is Outcome.SKIPPED:
            self.skipped.append(probe.name)
            return
        self.points += 1
        self.is_conclusive = self.is_conclusive or self._confirms(verdict)
        if verdict.kind is not Kind.VALUE:
            self._update_rows(probe, self._with_ones(verdict))
        if verdict.is_fault:
            self.findings.append(self._explain(probe, verdict))
        if verdict.is_fault and verdict.kind is not Kind.VALUE:
            layout = self.case.subject.inputs
            faulty = layout.per_array(np.any, verdict.wrong) > 0
            self.judge = self.judge.ignoring(layout.per_entry(faulty))

    def _confirms(self, verdict: Verdict) -> bool:
        """Not so for a cotangent of zeros, or where rounding could explain any error."""
        if verdict.is_fault or not verdict.point.cotangent.any():
            return False
        tolerance = self.judge.tolerance
        scale = np.abs(verdict.want) + tolerance.floor(verdict.point) / FLOOR
        far = np.abs(verdict.got - verdict.want) > 0.1 * scale + 1e-9 * scale.max()
        return not (far & ~verdict.wrong & ~tolerance.ignored).any()

    def _with_ones(self, verdict: Verdict) -> Verdict:
        """The same difference for a cotangent of ones, which is easier to read."""
        judge = self.judge
        all_shown = verdict.kind is Outcome.CONVENTION and all(
            r.verdict is Status.CONVENTION for r in self.rows
        )
        if verdict.kind not in (Outcome.CONVENTION, Kind.GRADIENT, Kind.NAN) or all_shown:
            return verdict
        point = verdict.point.pulling(1.0 * ~judge.tolerance.masked)
        got, want = self.case.subject.rule(point).gradient, judge.reference(point).gradient
        differs = ~np.isclose(got, want, rtol=1e-3) & np.isfinite(want)
        if not differs[verdict.wrong].all():
            return verdict
        return replace(verdict, point=point, got=got, want=want)

    def _update_rows(self, probe: Probe, verdict: Verdict) -> None:
        """Keep, for each argument, its gravest verdict and the largest relative error with it."""
        layout, judge = self.case.subject.inputs, self.judge
        error = np.abs(verdict.got - verdict.want)
        size = np.abs(verdict.want) + judge.tolerance.floor(verdict.point) / FLOOR + 1e-300
        parts = zip(*map(layout.split, (verdict.wrong, verdict.got, verdict.want, error / size)))
        for leaf, (wrong, got, want, relative) in enumerate(parts):
            row = self.rows[leaf]
            if row.verdict in (Status.SETTING, Status.FAULT):
                continue
            label = Status.FAULT if verdict.is_fault else Status.CONVENTION
            label = label if wrong.any() else Status.AGREES
            if RANKS.index(label) > RANKS.index(row.verdict):
                self.rows[leaf], self._errors[leaf] = replace(row, verdict=label), -1
            elif label is not Status.AGREES or row.verdict is not Status.AGREES:
                continue
            if label is Status.AGREES:
                innocent = (
                    verdict.kind is Outcome.AGREES and not verdict.rounded and not probe.extreme
                )
                if not innocent or judge.by_differences or not got.size:
                    continue
                scores = np.nan_to_num(relative, nan=-1)
            else:
                scores = np.where(wrong, np.nan_to_num(np.abs(got - want), nan=np.inf), -1)
            index = tuple(map(int, np.unravel_index(np.argmax(scores), got.shape)))
            if scores[index] > self._errors[leaf]:
                self._errors[leaf] = scores[index]
                a, b = float(got[index]) + 0.0, float(want[index]) + 0.0
                self.rows[leaf] = Row(
                    row.name, row.shape, row.dtype, label, abs(a - b), index, probe.name, a, b
                )
                self._offer_section(probe, verdict, leaf, index, RANKS.index(label))
        self._offer_section(probe, verdict, *layout.locate(0), 0)

    def _offer_section(
        self, probe: Probe, verdict: Verdict, leaf: int, index: tuple[int, ...], rank: int
    ) -> None:
        if rank > self._section_rank:
            self._section_rank = rank
            self.section = partial(cut_section, self.case, probe.name, verdict, leaf, index)

    def _explain(self, probe: Probe, verdict: Verdict) -> Finding:
        subject, names = self.case.subject, self.case.arguments.names
        leaf = layout_of(self.case, verdict).locate(worst_entry(verdict))[0]
        kind, cause = Kind(verdict.kind), likely_cause(subject, verdict, leaf, names)
        if kind in (Kind.GRADIENT, Kind.NAN) and not is_linear(subject, verdict):
            kind = Kind.LINEARITY
            cause = f"It clips, normalises or ignores the cotangent. {DECLARE}"
        messages = MESSAGES
        if self.case.options.against:
            messages = MESSAGES | AGAINST_PYTORCH
            cause = None if kind in (Kind.KINK, Kind.VALUE) else cause

        small, shrunk = Shrinker(self.f, self.case, self.judge, probe, verdict).shrink()
        layout = layout_of(small, shrunk)
        reproduction = Reproduction(
            small.args_at(shrunk.point),
            small.subject.outputs.arrays(shrunk.point.cotangent),
            layout.split(shrunk.got)[leaf],
            layout.split(shrunk.want)[leaf],
            layout.locate(worst_entry(shrunk))[1],
        )
        name = None if kind is Kind.VALUE else names[leaf]
        message = messages[kind].format(
            derivative="gradient" if subject.order == 1 else f"derivative of order {subject.order}",
            name=name,
            inputs=probe.name,
            dtype=layout.dtypes[leaf].name,
        )
        rules = list(verdict.rules)
        return Finding(kind, message, rules, name, probe.name, cause, subject.order, reproduction)
