"""Where the rules and the reference differ by more than rounding, in float64."""

from dataclasses import dataclass, replace

import numpy as np

from fvjp.check.judge.differences import Differences
from fvjp.check.judge.tolerance import FLOOR, Program, Tolerance
from fvjp.check.judge.verdict import Outcome, Verdict
from fvjp.check.trace.kinds import Kind
from fvjp.check.trace.points import Point, Result, Vector
from fvjp.check.trace.subject import Subject


@dataclass(frozen=True)
class Comparison:
    """The reference is `oracle` if there is one, else finite differences or autodiff."""

    tolerance: Tolerance
    rtol: float
    oracle: Program | None
    by_differences: bool

    @property
    def subject(self) -> Subject:
        return self.tolerance.subject

    @property
    def independent(self) -> bool:
        """Whether the reference is the function's own derivative."""
        return self.oracle is None and self.subject.surrogate is None

    @property
    def differences(self) -> Differences:
        return Differences(self.subject, self.tolerance.usual_value, self.rtol)

    def reference(self, point: Point) -> Result:
        """The true value and gradient, as far as they can be had without differences."""
        if self.oracle:
            return self.oracle(point)
        if self.by_differences:
            return Result(self.subject.value(point), np.full(len(point.x), np.nan))
        return self.subject.plain(point)

    def _differs(self, point: Point, rule: Result, reference: Result, part: int) -> Vector:
        """Where the values (part 0) or the gradients (1) differ by more than rounding."""
        got, want = rule[part], reference[part]
        floor = self.tolerance.floor(point) if part else FLOOR * self.tolerance.usual_value
        excess = np.abs(got - want) - self.rtol * np.abs(want) - floor
        exempt = self.tolerance.ignored if part else self.tolerance.masked
        wrong = ~(excess <= 0) & np.isfinite(want) & ~exempt
        # A trace's constants were rounded to its dtype, and errors grow from there.
        grain = max(4e-6, 2 * self.subject.fine_eps)
        for program in self.programs:
            if (wrong & np.isfinite(got)).any():
                excess -= grain * self.tolerance.sensitivity(program, point)[part]
                wrong &= ~(excess <= 0) | ~np.isfinite(got)
        return wrong

    @property
    def programs(self) -> list[Program]:
        has_plain = not (self.oracle or self.by_differences)
        return [self.subject.rule, *([self.subject.plain] if has_plain else [])]

    def value_fault(self, point: Point, rule: Result, reference: Result) -> Verdict | None:
        if self.subject.surrogate is not None:
            return None
        wrong = self._differs(point, rule, reference, 0)
        if wrong.any() and np.isfinite(rule.value[wrong]).all():
            # At a jump, rounding alone decides which side each formula lands on.
            again = (
                self._differs(p, self.subject.rule(p), self.reference(p), 0)
                for p in self.tolerance.nearby(point, 1e-5)
            )
            wrong &= np.any([np.zeros_like(wrong), *again], axis=0)
        return (
            Verdict(Kind.VALUE, point, rule.value, reference.value, wrong) if wrong.any() else None
        )

    def _measure(self, point: Point, rule: Result) -> Verdict:
        """The rule's gradient against finite differences."""
        finite = np.isfinite(rule.gradient)
        claim = np.where(finite, rule.gradient, 0)
        correction, wrong, decided = self.differences.measure(
            point, claim, self.tolerance.floor(point), self.tolerance.rng
        )
        if wrong.any():
            noise = 4e-6 * self.tolerance.sensitivity(self.subject.rule, point).gradient
            wrong &= np.abs(correction) > noise
        wrong = (wrong | (~finite & np.isfinite(correction))) & ~self.tolerance.ignored
        kind = (
            Kind.GRADIENT
            if wrong.any()
            else Outcome.AGREES
            if decided and finite.all()
            else Outcome.SKIPPED
        )
        return Verdict(kind, point, rule.gradient, claim + correction, wrong)

    def gradients(self, point: Point, rule: Result, reference: Result) -> Verdict:
        """The rule's gradient against the best reference that this point has."""
        got, want = rule.gradient, reference.gradient
        if self.by_differences:
            return self._measure(point, rule)
        wrong = self._differs(point, rule, reference, 1)
        if wrong.any():
            return Verdict(Kind.GRADIENT, point, got, want, wrong)
        if not (np.isfinite(want) | self.tolerance.ignored).all():
            return Verdict(Outcome.SKIPPED, point, got, want, wrong)
        close = np.abs(got - want) <= self.rtol * np.abs(want) + self.tolerance.floor(point)
        rounded = not (close | self.tolerance.ignored).all()
        return Verdict(Outcome.AGREES, point, got, want, wrong, rounded=rounded)

    def _compare_at(self, point: Point) -> Verdict:
        rule = self.subject.rule(point)
        verdict = self.gradients(point, rule, self.reference(point))
        if verdict.kind is Outcome.SKIPPED and self.independent and not self.by_differences:
            return self._measure(point, rule)
        return verdict

    def persistent(self, here: Verdict) -> Verdict | None:
        """The fault, if it is still there a little way off."""
        if here.kind is Outcome.AGREES:
            return None
        radius = (3e-2 if self.differences.coarse else 1e-3) if self.by_differences else 1e-5
        for point in self.tolerance.nearby(here.point, radius):
            near = self._compare_at(point)
            if not near.is_fault:
                continue
            known = np.isfinite(here.want)
            if (both := here.wrong & near.wrong).any():
                fault = replace(here, wrong=both)
            elif (near.wrong & ~known).any():
                fault = replace(near, wrong=near.wrong & ~known)
            else:
                continue
            if self._autodiff_is_wrong(near):
                fault = self._measure(point, self.subject.rule(point))
            if fault.is_fault and not np.isfinite(fault.got[fault.wrong]).any():
                return replace(fault, kind=Kind.NAN)
            return fault
        return None

    def autodiff_fails_near(self, point: Point) -> bool:
        """Whether the forward has a derivative that autodiff cannot see, as bisection has."""
        if self.by_differences or not self.independent or not self.subject.rules:
            return False
        if self._compare_at(point).kind is Outcome.AGREES:
            return False
        verdicts = map(self._compare_at, self.tolerance.nearby(point, 1e-5))
        return any(near.is_fault and self._autodiff_is_wrong(near) for near in verdicts)

    def _autodiff_is_wrong(self, verdict: Verdict) -> bool:
        if self.by_differences or not self.independent or not np.isfinite(verdict.got).all():
            return False
        error = np.where(verdict.wrong, np.abs(verdict.got - verdict.want), 0)
        worst, floor = int(np.argmax(error)), self.tolerance.floor(verdict.point)

        def is_confirmed(claim: Vector) -> bool:
            return self.differences.entry(verdict.point, np.nan_to_num(claim), worst, floor) == 0

        return is_confirmed(verdict.got) and not is_confirmed(verdict.want)
