"""Where the rules and the reference differ by more than rounding, in float64."""

from dataclasses import dataclass, replace

import numpy as np

from fvjp._jax.jaxprs import opaque_rules_in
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
            return Result(self.subject.value(point).value, np.full(len(point.x), np.nan))
        return self.subject.plain(point)

    def differs(self, point: Point, rule: Result, reference: Result, part: int) -> Vector:
        """Where the values (part 0) or the gradients (1) differ by more than rounding."""
        got, want = rule[part], reference[part]
        floor = self.tolerance.floor(point) if part else FLOOR * self.tolerance.usual_value
        excess = np.abs(got - want) - self.rtol * np.abs(want) - floor
        exempt = self.tolerance.ignored if part else self.tolerance.masked
        wrong = ~(excess <= 0) & np.isfinite(want) & ~exempt
        for program in self.programs:
            if (wrong & np.isfinite(got)).any():
                # A trace's constants were rounded to its dtype, and errors grow from there.
                grain = max(4e-6, 2 * self.subject.fine_eps, 8 * program.resolution)
                excess -= grain * self.tolerance.sensitivity(program, point)[part]
                wrong &= ~(excess <= 0) | ~np.isfinite(got)
        return wrong

    @property
    def programs(self) -> list[Program]:
        if self.oracle or self.by_differences:
            return [self.subject.rule, *filter(None, [self.oracle])]
        return [self.subject.rule, self.subject.plain]

    def value_fault(self, point: Point, rule: Result, reference: Result) -> Verdict | None:
        if self.subject.surrogate is not None:
            return None
        wrong = self.differs(point, rule, reference, 0)
        if wrong.any() and np.isfinite(rule.value[wrong]).all():
            # At a jump, rounding alone decides which side each formula lands on.
            points = self.tolerance.nearby(point, 1e-5)
            near = [(p, self.subject.rule(p), self.reference(p)) for p in points]
            persists = [self.differs(*each, 0) for each in near]
            error = np.abs(rule.value - reference.value)
            steady = [np.abs(true.value - reference.value) < 1e-2 * error for *_, true in near]
            wrong &= np.any(persists, axis=0) | (np.all(steady, axis=0) & bool(near))
        if not wrong.any():
            return None
        return Verdict(Kind.VALUE, point, rule.value, reference.value, wrong)

    def measure(self, point: Point, rule: Result) -> Verdict:
        """The rule's gradient against finite differences."""
        verdict = self._measure(point, rule.gradient)
        if verdict.is_fault and self.subject.declares and self.subject.undeclared:
            literal = self._measure(point, self.subject.undeclared(point).gradient)
            if not literal.is_fault:
                return replace(literal, got=rule.gradient, want=rule.gradient)
        return verdict

    def _measure(self, point: Point, gradient: Vector) -> Verdict:
        finite, tolerance = np.isfinite(gradient), self.tolerance
        claim = np.where(finite, gradient, 0)
        correction, wrong, decided = self.differences.measure(
            point, claim, tolerance.floor(point), tolerance.rng
        )
        if wrong.any():
            grain = max(4e-6, 8 * self.subject.rule.resolution)
            noise = grain * tolerance.sensitivity(self.subject.rule, point).gradient
            wrong &= np.abs(correction) > noise
        wrong = (wrong | (~finite & np.isfinite(correction))) & ~tolerance.ignored
        kind = Outcome.AGREES if decided and (finite | tolerance.ignored).all() else Outcome.SKIPPED
        want = claim + correction
        return Verdict(Kind.GRADIENT if wrong.any() else kind, point, gradient, want, wrong)

    def gradients(self, point: Point, rule: Result, reference: Result) -> Verdict:
        """The rule's gradient against the best reference that this point has."""
        got, want = rule.gradient, reference.gradient
        if self.by_differences:
            return self.measure(point, rule)
        wrong = self.differs(point, rule, reference, 1)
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
            return self.measure(point, rule)
        return verdict

    def _off_kinks(self, point: Point) -> list[Point]:
        radius = (3e-2 if self.differences.coarse else 1e-3) if self.by_differences else 1e-5
        return self.tolerance.nearby(point, radius)

    def agrees_nearby(self, point: Point) -> bool:
        return any(self._compare_at(near).kind is Outcome.AGREES for near in self._off_kinks(point))

    def persistent(self, here: Verdict) -> Verdict | None:
        """The fault, if it is still there a little way off."""
        if here.kind is Outcome.AGREES:
            return None
        for point in self._off_kinks(here.point):
            near = self._compare_at(point)
            if not near.is_fault or self._is_singular(near):
                continue
            known = np.isfinite(here.want)
            if (both := here.wrong & near.wrong).any():
                fault = replace(here, wrong=both)
            elif (near.wrong & ~known).any():
                fault = replace(near, wrong=near.wrong & ~known)
            else:
                continue
            if self._autodiff_is_wrong(near):
                fault = self.measure(point, self.subject.rule(point))
            if fault.is_fault and not np.isfinite(fault.got[fault.wrong]).any():
                return replace(fault, kind=Kind.NAN)
            return fault
        return None

    def _is_singular(self, verdict: Verdict) -> bool:
        """Whether a NaN is so near to a pole that the inputs' rounding decides the gradient."""
        if np.isfinite(verdict.got[verdict.wrong]).any():
            return False
        moves = self.tolerance.sensitivity(self.programs[-1], verdict.point, steps=False).gradient
        noise = 32 * min(self.subject.eps, 2.0**-23) * moves[verdict.wrong]
        return bool(noise.max() > 0.1 * np.abs(verdict.want[verdict.wrong]).max() > 0)

    def autodiff_fails_near(self, point: Point) -> bool:
        """Whether autodiff misses the forward's derivative, as it does that of bisection."""
        if self.by_differences or not self.independent:
            return False
        if self._compare_at(point).kind is Outcome.AGREES:
            # A rule may have its derivative from a primitive in its forward, as autodiff has.
            if self.tolerance.origin or not opaque_rules_in(self.subject.stripped, into_rules=True):
                return False
            measuring = replace(self, by_differences=True)
            return bool(measuring.persistent(measuring._compare_at(point)))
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
