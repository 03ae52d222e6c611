"""The smallest and plainest input that still shows a fault."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from fvjp.check.judge.judge import Judge
from fvjp.check.judge.kinks import one_result
from fvjp.check.judge.verdict import Verdict
from fvjp.check.search.probes import Probe
from fvjp.check.survey.case import Case
from fvjp.check.trace.arguments import from_parts
from fvjp.check.trace.kinds import Kind
from fvjp.check.trace.points import Layout, Point, Vector, join
from fvjp.check.trace.subject import Program
from fvjp.check.trace.tracing import BrokenRule, trace

READABLE = 16
"""Inputs with more entries than this are worth compiling again at a smaller shape."""


def layout_of(case: Case, verdict: Verdict) -> Layout:
    return case.subject.outputs if verdict.kind is Kind.VALUE else case.subject.inputs


def program_of(case: Case, verdict: Verdict) -> Program:
    """The one whose gradient the verdict is on."""
    if verdict.in_body:
        return case.subject.every_body
    in_own_dtype = verdict.kind in (Kind.OVERFLOW, Kind.PRECISION)
    return case.subject.own_rule if in_own_dtype else case.subject.rule


def worst_entry(verdict: Verdict, among: Vector | bool = True) -> int:
    error = np.nan_to_num(np.abs(verdict.got - verdict.want), nan=np.inf)
    return int(np.argmax(np.where(verdict.wrong & among, error, -1)))


class Shrinker:
    def __init__(self, case: Case, judge: Judge, probe: Probe, verdict: Verdict) -> None:
        self.judges = {case: judge}
        self.case, self.probe, self.verdict = case, probe, verdict
        self.leaf = layout_of(case, verdict).locate(worst_entry(verdict))[0]

    def shrink(self) -> tuple[Case, Verdict]:
        if not (self.case.parent or self.verdict.in_body):
            self._cut_shapes()
        self._cut_cotangent()
        small = self.case.subject.inputs.size <= 1000 and not self.case.judge.composite
        for _, x in zip(range(24 if small else 3), self._plainer_inputs()):
            x = self.case.region.nearest(x)
            if not np.array_equal(x, self.verdict.point.x):
                self._attempt(self.case, self.verdict.point.at(x))
        return self.case, self.verdict

    def _attempt(self, case: Case, point: Point) -> bool:
        found = self.judges.get(case, case.judge)(replace(self.probe, point=point))
        if found.kind != self.verdict.kind:
            return False
        is_wrong = bool(layout_of(case, found).split(found.wrong)[self.leaf].any())
        if is_wrong:
            self.case, self.verdict = case, found
        return is_wrong

    def _worst(self) -> int:
        return worst_entry(self.verdict, layout_of(self.case, self.verdict).only(self.leaf))

    def _cut_shapes(self) -> None:
        """Cut every long dim down to a window around the worst entry."""
        case, point = self.case, self.verdict.point
        inputs, outputs = case.subject.inputs, case.subject.outputs
        # An index would not survive the cut, and a whole model is too slow to compile again.
        too_tangled = point.fixed or len(inputs.sizes) > 4 or case.subject.order > 1
        if inputs.size <= READABLE or too_tangled:
            return
        layout = layout_of(case, self.verdict)
        leaf, index = layout.locate(self._worst())
        long = sorted({n for shape in inputs.shapes for n in shape if n > 1})
        windows = {}
        for rank, n in enumerate(long):  # Dims that differ must go on differing.
            width = min(n, rank + 2)
            at = dict(zip(layout.shapes[leaf], index)).get(n, 0)
            start = min(at - at % 2, n - width)
            windows[n] = slice(start, start + width)

        def cut(array: Vector) -> Vector:
            return array[tuple(windows.get(n, slice(None)) for n in array.shape)]

        parts = [cut(a) for a in inputs.arrays(point.x)]
        args = case.arguments.example(from_parts(parts, case.arguments.leaves.pairs), ())
        try:
            traced = trace(case.arguments.f, args, case.options, case.arguments.symmetric)
            smaller, subject = Case(traced, case.options, case), traced.subject
        except (BrokenRule, TypeError, ValueError):  # It takes no other shape.
            return
        cotangent = join([cut(g) for g in outputs.split(point.cotangent)])
        if len(cotangent) != subject.outputs.size:
            cotangent = smaller.example.cotangent * np.abs(point.cotangent).max()
        is_inside = np.array_equal(smaller.region.nearest(smaller.example.x), smaller.example.x)
        if subject.count == case.subject.count and is_inside:
            self._attempt(smaller, smaller.example.pulling(cotangent))

    def _cut_cotangent(self) -> None:
        case, point, position = self.case, self.verdict.point, self._worst()
        if self.verdict.kind is Kind.VALUE or not point.cotangent.any():
            return

        run = program_of(case, self.verdict)

        def error(cotangent: Vector) -> float:
            got = run(point.pulling(cotangent)).gradient[position]
            want = case.judge.reference(point.pulling(cotangent)).gradient[position]
            return abs(got - np.nan_to_num(want))

        single, ones = one_result(point.cotangent, error), np.ones_like(point.cotangent)
        # A NaN shows under any cotangent, so no one entry of it is to blame.
        is_nan = not np.isfinite(self.verdict.got[position])
        for cotangent in [ones] if is_nan else [(single != 0) * 1.0, single, ones]:
            if self._attempt(case, point.pulling(cotangent)):
                return

    def _plainer_inputs(self) -> Iterator[Vector]:
        """Each candidate is made from the best input so far."""
        for digits in (1, 2):
            yield significant(self.verdict.point.x, digits)
        size = self.case.subject.inputs.size
        chunks = 1
        while chunks < 2 * size:
            for entries in np.array_split(np.arange(size), min(chunks, size)):
                x = self.verdict.point.x.copy()
                bystanders = (
                    entries
                    if self.verdict.kind is Kind.VALUE
                    else entries[~self.verdict.wrong[entries]]
                )
                x[bystanders] = np.sign(x[bystanders])
                yield x
            chunks *= 4


def significant(x: Vector, digits: int) -> Vector:
    unit = 10.0 ** (np.floor(np.log10(np.where(x == 0, 1, np.abs(x)))) - digits + 1)
    return np.where(np.isfinite(x), np.round(x / unit) * unit, x)
