"""Judges every probe of a case, and keeps what the report needs."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import jax
import numpy as np

from fvjp.check.case import Case
from fvjp.check.causes import DECLARE, is_linear, likely_cause
from fvjp.check.probes import Probe
from fvjp.check.report import Finding, Reproduction, Row, Section
from fvjp.check.shrink import Shrinker, layout_of, worst_entry
from fvjp.check.verdict import Verdict
from fvjp.check.yardstick import FLOOR

MAX_FINDINGS = 3
RANKS = ["not checked", "agrees", "convention", "FAULT"]
MESSAGES = {
    "gradient": "The {derivative} of {name} is wrong on {inputs}.",
    "linearity": "The backward is not linear in the cotangent: {name} is wrong on {inputs}.",
    "kink": "The {derivative} of {name} is no valid subgradient on {inputs}.",
    "nan": "The {derivative} of {name} is not finite on {inputs}, where the true one is.",
    "overflow": "The {derivative} of {name} overflows in {dtype} on {inputs}.",
    "precision": "The {derivative} of {name} is lost in {dtype} on {inputs}, unlike autodiff's.",
    "value": "The value under differentiation is not the function's own, on {inputs}.",
}
REMARKS = {
    "autodiff": "The gradient is not finite on {}, through no rule's fault.",
    "clamped": "Not judged where binary_cross_entropy clamps as PyTorch does, as on {}.",
    "cancels": "In its own dtype the backward loses digits that autodiff keeps, on {}.",
}
AGAINST_PYTORCH = {
    "gradient": "The gradient of {name} differs from PyTorch's on {inputs}.",
    "kink": "The gradient of {name} follows another convention than PyTorch's on {inputs}.",
    "value": "The value differs from PyTorch's on {inputs}.",
}


class Survey:
    def __init__(self, f: Callable[..., Any], case: Case) -> None:
        self.f, self.case = f, case
        inputs = case.subject.inputs
        self.rows = [
            Row(name, shape, dtype.name, "setting" if held else "not checked")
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
                case.judge.stick.ignored.all() or self.findings[-1].kind == "value"
            )
            if faulty or len(self.findings) >= MAX_FINDINGS:
                break

    def _visit(self, probe: Probe) -> None:
        verdict = self.case.judge(probe)
        if verdict.kind in REMARKS:
            self.remarks.setdefault(verdict.kind, REMARKS[verdict.kind].format(probe.name))
            return
        if verdict.kind == "skipped":
            self.skipped.append(probe.name)
            return
        self.points += 1
        self.is_conclusive = self.is_conclusive or self._confirms(verdict)
        if verdict.kind != "value":
            self._update_rows(probe, self._with_ones(verdict))
        if verdict.is_fault:
            self.findings.append(self._explain(probe, verdict))
        if verdict.is_fault and verdict.kind != "value":
            layout = self.case.subject.inputs
            self.case.judge.stick.ignored |= layout.spread(layout.each(np.any, verdict.wrong) > 0)

    def _confirms(self, verdict: Verdict) -> bool:
        """Not so for a cotangent of zeros, or where rounding could explain any error."""
        if verdict.is_fault or not verdict.point.cotangent.any():
            return False
        stick = self.case.judge.stick
        scale = np.abs(verdict.want) + stick.floor(verdict.point) / FLOOR
        far = np.abs(verdict.got - verdict.want) > 0.1 * scale + 1e-9 * scale.max()
        return not (far & ~verdict.wrong & ~stick.ignored).any()

    def _with_ones(self, verdict: Verdict) -> Verdict:
        """The same difference for a cotangent of ones, which is easier to read."""
        judge = self.case.judge
        all_shown = verdict.kind == "convention" and all(
            r.verdict == verdict.kind for r in self.rows
        )
        if verdict.kind not in ("convention", "gradient", "nan") or all_shown:
            return verdict
        point = verdict.point.pulling(1.0 * ~judge.stick.masked)
        got, want = self.case.subject.rule(point).gradient, judge.reference(point).gradient
        differs = ~np.isclose(got, want, rtol=1e-3) & np.isfinite(want)
        if not differs[verdict.wrong].all():
            return verdict
        return replace(verdict, point=point, got=got, want=want)

    def _update_rows(self, probe: Probe, verdict: Verdict) -> None:
        """Keep, for each argument, its gravest verdict and the largest relative error with it."""
        layout, judge = self.case.subject.inputs, self.case.judge
        error = np.abs(verdict.got - verdict.want)
        size = np.abs(verdict.want) + judge.stick.floor(verdict.point) / FLOOR + 1e-300
        parts = zip(*map(layout.split, (verdict.wrong, verdict.got, verdict.want, error / size)))
        for leaf, (wrong, got, want, relative) in enumerate(parts):
            row = self.rows[leaf]
            if row.verdict in ("setting", "FAULT"):
                continue
            label = "agrees" if not wrong.any() else "FAULT" if verdict.is_fault else "convention"
            if RANKS.index(label) > RANKS.index(row.verdict):
                self.rows[leaf], self._errors[leaf] = replace(row, verdict=label), -1
            elif label != "agrees" or row.verdict != "agrees":
                continue
            if label == "agrees":
                innocent = verdict.kind == "agrees" and not verdict.rounded and not probe.extreme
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
        kind, cause = verdict.kind, likely_cause(subject, verdict, leaf, names)
        if kind in ("gradient", "nan") and not is_linear(subject, verdict):
            kind = "linearity"
            cause = f"It clips, normalises or ignores the cotangent. {DECLARE}"
        messages = MESSAGES
        if self.case.options.against:
            messages = MESSAGES | AGAINST_PYTORCH
            cause = None if kind in ("kink", "value") else cause

        small, shrunk = Shrinker(self.f, self.case, probe, verdict).shrink()
        layout = layout_of(small, shrunk)
        reproduction = Reproduction(
            small.args_at(shrunk.point),
            small.subject.outputs.arrays(shrunk.point.cotangent),
            layout.split(shrunk.got)[leaf],
            layout.split(shrunk.want)[leaf],
            layout.locate(worst_entry(shrunk))[1],
        )
        name = None if kind == "value" else names[leaf]
        message = messages[kind].format(
            derivative="gradient" if subject.order == 1 else f"derivative of order {subject.order}",
            name=name,
            inputs=probe.name,
            dtype=layout.dtypes[leaf].name,
        )
        rules = list(verdict.rules)
        return Finding(kind, message, rules, name, probe.name, cause, subject.order, reproduction)


def cut_section(
    case: Case, inputs: str, verdict: Verdict, leaf: int, index: tuple[int, ...]
) -> Section:
    subject, judge, point = case.subject, case.judge, verdict.point
    layout = subject.inputs
    offset = np.ravel_multi_index(index, layout.shapes[leaf]) if index else 0
    position = int(layout.starts[leaf] + offset)
    centre = point.x[position]
    positions = centre + (abs(centre) or 1.0) * np.linspace(-1.5, 1.5, 121)
    rule = subject.own_rule if verdict.kind in ("overflow", "precision") else subject.rule
    got, want = [], []
    with np.errstate(all="ignore"), jax.debug_nans(False), jax.debug_infs(False):
        for value in positions:
            moved = point.at(np.where(np.arange(layout.size) == position, value, point.x))
            got.append(rule(moved).gradient[position])
            if judge.by_differences:
                zeros = np.zeros(layout.size)
                want.append(
                    judge.differences.entry(moved, zeros, position, judge.stick.floor(point))
                )
            else:
                want.append(judge.reference(moved).gradient[position])
        errors = layout.split(np.abs(verdict.got - verdict.want))[leaf]
        is_rounding = errors < layout.split(1e-3 * judge.stick.floor(point))[leaf]
        errors = np.where(is_rounding, 0, errors)
    if judge.by_differences:  # What they did not measure is not known to be an error.
        errors = np.where(
            np.isfinite(layout.split(verdict.got)[leaf]), np.nan_to_num(errors), np.nan
        )
    entry = case.arguments.names[leaf] + (str(list(index)) if index else "")
    return Section(entry, inputs, positions, np.array(got), np.array(want), errors, index)
