"""Judges every probe of a case, then its variants, and keeps what the report needs."""

import warnings
from collections.abc import Iterator
from dataclasses import replace
from itertools import chain, islice

import jax.numpy as jnp
import numpy as np

from fvjp._jax import jaxprs
from fvjp.check.judge.tolerance import FLOOR
from fvjp.check.judge.verdict import Outcome, Verdict
from fvjp.check.report.records import Finding, Status
from fvjp.check.search.probes import Probe
from fvjp.check.survey.budget import Clock
from fvjp.check.survey.case import Case
from fvjp.check.survey.findings import Sighting, diagnosis, finding_of
from fvjp.check.survey.shrink import Shrinker, layout_of, worst_entry
from fvjp.check.survey.table import Table
from fvjp.check.survey.transformations import Transformation, transformations
from fvjp.check.survey.variants import Variant, Variants
from fvjp.check.trace.arguments import describe
from fvjp.check.trace.kinds import Kind
from fvjp.check.trace.points import EXAMPLE
from fvjp.check.trace.tracing import BrokenRule

MAX_FINDINGS = 3
LEAST_POINTS = 8
"""The example under each cotangent, which no budget cuts short."""
FIRST_SHARE = 0.6
"""Of the budget, what the example's own shapes get first, however long they took to compile."""
SHRINKING_SHARE = 0.25
"""Of the budget again, to find a smaller shape with the same fault."""
REMARKS: dict[Kind | Outcome, str] = {
    Outcome.AUTODIFF: "The gradient is not finite on {}, through no rule's fault.",
    Outcome.DECLARED: "Not judged where {rules} departs from the derivative on purpose, as on {}.",
    Outcome.CANCELS: "In its own dtype the backward loses digits that autodiff keeps, on {}.",
    Kind.PRECISION: "The example is not in half precision, where the gradient is lost on {}.",
}


class Survey:
    def __init__(self, case: Case, clock: Clock, budget: float) -> None:
        self.case, self._clock, self._budget = case, clock, budget
        self._judge = case.judge
        self.table = Table(case)
        self.findings: list[Finding] = []
        self.points = 0
        self.is_conclusive = False
        """Whether some point really bore the rules out."""
        self.is_complete = True
        """Whether the search ended within its budget."""
        self.skipped: list[str] = []
        self.tried: list[str] = []
        self.raised: dict[str, str] = {}
        """The variants that the forward accepts and the backward does not, each with its error."""
        self.remarks: dict[str, str] = {}
        self._variants = Variants(case)
        self._run()

    def _run(self) -> None:
        probes, is_first_order = self.case.probes(), self.case.subject.order == 1
        setup = self._clock.seconds
        for probe in islice(probes, LEAST_POINTS):
            if not self._is_over:
                self._visit(probe)
        self._visit_until(probes, self._clock.seconds + FIRST_SHARE * self._budget)
        for variant in self._variants.declared() if is_first_order else ():
            if not self.findings:
                self._try(variant, is_declared=True)
        if is_first_order:
            with warnings.catch_warnings(action="ignore"):  # Of calls the user never made.
                self._try_others(setup)
        self._visit_until(probes, self._budget)
        self.is_complete &= self._is_over or next(probes, None) is None

    def _try_others(self, setup: float) -> None:
        """`setup` is the seconds that the example took to compile."""
        modes = transformations(self.case) if self.case.options.search else ()
        others: Iterator[Variant | Transformation]
        others = chain(self._variants.likely(), modes, self._variants.rare())
        longest = 0.0
        while not self.findings and (other := next(others, None)):
            # One that is begun is compiled to its end, so there must be time for it.
            if not self._has_time(max(longest, setup / 2)):
                break
            start = self._clock.seconds
            if isinstance(other, Variant):
                self._try(other)
            else:
                self._transform(other)
            longest = max(longest, self._clock.seconds - start)

    def _has_time(self, more: float = 0) -> bool:
        """If not, the search is marked as cut short."""
        has_time = self._clock.seconds + more < self._budget
        self.is_complete &= has_time
        return has_time

    @property
    def _is_over(self) -> bool:
        if not self.findings:
            return False
        is_moot = self._judge.tolerance.ignored.all() or self.findings[-1].kind is Kind.VALUE
        return bool(is_moot) or len(self.findings) >= MAX_FINDINGS

    # The example's own shapes

    def _visit_until(self, probes: Iterator[Probe], seconds: float) -> None:
        while not self._is_over and self._clock.seconds < seconds:
            if (probe := next(probes, None)) is None:
                return
            self._visit(probe)

    def _visit(self, probe: Probe) -> None:
        verdict = self._judge(probe)
        if probe.name == EXAMPLE and verdict.kind in (Outcome.SKIPPED, Outcome.AUTODIFF):
            self.findings.append(self._unjudged_example())
        elif self._count(probe.name, verdict) and verdict.kind is not Kind.VALUE:
            self.is_conclusive = self.is_conclusive or self._confirms(verdict)
            self.table.add_verdict(probe.name, verdict)
        # Shrinking may lose the fault of another argument, which then gets a finding of its own.
        while verdict.is_fault:
            leaves = self._record(Sighting(self.case, verdict, probe.name, {}), probe)
            self._judge = self._judge.ignoring(self.case.subject.inputs.only(*leaves))
            if self._is_over or not (verdict.wrong & ~self._judge.tolerance.ignored).any():
                break
            verdict = self._judge(probe)

    def _count(self, inputs: str, verdict: Verdict) -> bool:
        """Whether the point was judged."""
        if verdict.kind is Outcome.SKIPPED:
            self.skipped.append(inputs)
        elif not (verdict.is_fault or verdict.passes):
            self._remark(inputs, verdict)
        self.points += verdict.is_fault or verdict.passes
        return verdict.is_fault or verdict.passes

    def _remark(self, inputs: str, verdict: Verdict) -> None:
        rules = " or ".join(rule.name for rule in verdict.rules)
        self.remarks.setdefault(verdict.kind, REMARKS[verdict.kind].format(inputs, rules=rules))

    def _confirms(self, verdict: Verdict) -> bool:
        """Not so for a cotangent of zeros, or where rounding could explain any error."""
        if verdict.is_fault or not verdict.point.cotangent.any():
            return False
        tolerance = self._judge.tolerance
        scale = np.abs(verdict.want) + tolerance.floor(verdict.point) / FLOOR
        far = np.abs(verdict.got - verdict.want) > 0.1 * scale + 1e-9 * scale.max()
        return not (far & ~verdict.wrong & ~tolerance.ignored).any()

    def _unjudged_example(self) -> Finding:
        case, tolerance = self.case, self._judge.tolerance
        point = case.example.pulling(case.example.cotangent * ~tolerance.masked)
        value, gradient = case.subject.own_rule(point)
        lost = ~np.isfinite(gradient) & ~tolerance.ignored
        if not tolerance.finite(value):
            return Finding(Kind.UNCHECKED, "The function is not finite on the example.")
        if not lost.any():
            message = "The example could not be judged: its true gradient could not be found."
            return Finding(Kind.UNCHECKED, message)
        verdict = Verdict(Kind.NAN, point, gradient, np.full_like(gradient, np.nan), lost)
        found = Sighting(case, verdict, EXAMPLE, {})
        leaves = self.table.add_fault(found)
        self._judge = self._judge.ignoring(case.subject.inputs.only(*leaves))
        finding = finding_of(found, leaves[0], Kind.NAN, diagnosis(found, leaves[0])[1])
        return replace(
            finding, message=f"The gradient of {finding.argument} is not finite on the example."
        )

    def _record(self, found: Sighting, probe: Probe | None) -> list[int]:
        """Shrinks the input if it has its probe. Returns the arrays whose gradient is wrong."""
        case, verdict = found.case, found.verdict
        leaf = layout_of(case, verdict).locate(worst_entry(verdict))[0]
        kind, cause = diagnosis(found, leaf)
        if probe:
            if kind is not Kind.VALUE:
                self.table.offer_section(Status.FAULT, case, found.inputs, verdict)
            judge = self._judge if case is self.case else case.judge
            case, verdict = Shrinker(case, judge, probe, verdict).shrink()
            found = found._replace(case=case, verdict=verdict)
        self.findings.append(finding_of(found, leaf, kind, cause))
        return [] if kind is Kind.VALUE else self.table.add_fault(found)

    # Other shapes, options and transformations

    def _try(self, variant: Variant, is_declared: bool = False) -> None:
        name = self._variants.describe(variant)
        try:
            case = self._variants.case_of(variant)
        except BrokenRule as broken:
            if is_declared:
                self.findings.append(Finding(broken.kind, f"On {name}: {broken}", [*broken.rules]))
            elif not variant.dtype:
                self.raised[name] = str(broken)
            return
        except Exception as error:  # The forward may refuse it in any way, and at any stage.
            if is_declared:
                raise ValueError(f"{name} was asked for, but {error}") from error
            return
        self.tried.append(name)
        for probe in case.probes():
            verdict, inputs = case.judge(probe), self._variants.describe(variant, probe.name)
            if variant.dtype == jnp.bfloat16 and not self._holds_in_half(case, inputs, verdict):
                continue
            if self._count(inputs, verdict) and verdict.is_fault:
                variant, case, probe, verdict = self._smallest(variant, case, probe, verdict)
                inputs = self._variants.describe(variant, probe.name)
                self._record(Sighting(case, verdict, inputs, self._variants.kwargs(variant)), probe)
                return
            if not (is_declared or self._has_time()):
                return

    def _holds_in_half(self, case: Case, inputs: str, verdict: Verdict) -> bool:
        """Only a forward that widens its inputs shows that it is meant for half precision."""
        if verdict.kind is Kind.PRECISION and not jaxprs.widens_an_input(case.subject.own):
            self._remark(inputs, verdict)
            return False
        return verdict.passes or verdict.kind is Kind.PRECISION

    def _smallest(
        self, variant: Variant, case: Case, probe: Probe, verdict: Verdict
    ) -> tuple[Variant, Case, Probe, Verdict]:
        """The same fault, with each size in turn as small as it can be."""
        end = self._clock.seconds + SHRINKING_SHARE * self._budget
        sizes = sorted({n for shape in variant.shapes for n in shape}, reverse=True)
        if verdict.kind is Kind.PRECISION:
            sizes += sizes[:1]  # With fewer places to add into, a shorter sum loses as much.
        for size in () if verdict.in_body else sizes:
            left, at = self._variants.smaller(variant, size), 0
            # The smallest is tried first, and then the rest by bisection.
            while left and self._clock.seconds < end:
                if found := self._again(left[at], probe.name, verdict.kind):
                    variant, (case, probe, verdict) = left[at], found
                left = left[:at] if found else left[at + 1 :]
                at = len(left) // 2
        return variant, case, probe, verdict

    def _again(
        self, variant: Variant, inputs: str, kind: str
    ) -> tuple[Case, Probe, Verdict] | None:
        try:
            case = self._variants.case_of(variant)
        except Exception:  # As in `_try`.
            return None
        probe = next((each for each in case.probes() if each.name == inputs), None)
        return (case, probe, found) if probe and (found := case.judge(probe)).kind == kind else None

    def _transform(self, transformation: Transformation) -> None:
        name = f"{EXAMPLE} {transformation.name}"
        try:
            verdicts = list(transformation.verdicts())
        except Exception as error:  # The user's rules may raise anything.
            self.raised[name] = f"It raises {describe(error)}"
            return
        self.tried.append(name)
        for kind, verdict in verdicts:
            inputs = f"{kind}{',' * (kind != EXAMPLE)} {transformation.name}"
            if self._count(inputs, verdict) and verdict.is_fault:
                rules = self.case.subject.rules
                verdict = replace(verdict, rules=rules if len(rules) == 1 else ())
                self._record(Sighting(self.case, verdict, inputs, {}, transformed=True), None)
                return
