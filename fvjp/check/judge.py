"""The verdict on one point.

A difference is a fault only once every innocent cause is ruled out: rounding, a kink, a
singularity, a solver that has not converged, and autodiff itself being wrong.
"""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property

import numpy as np

from fvjp.check.differences import Differences
from fvjp.check.isolate import CLAMPED, Isolator, is_clamped_on_purpose
from fvjp.check.jaxprs import Rule, is_one_rule
from fvjp.check.kinks import Neighbourhood
from fvjp.check.own_dtype import judge_own_dtype
from fvjp.check.probes import Probe, draw_cotangent
from fvjp.check.rewrite import NOISE_SITES
from fvjp.check.solvers import is_unsettled
from fvjp.check.subject import Point, Result, Subject, Vector
from fvjp.check.verdict import FAULTS, Verdict
from fvjp.check.yardstick import FLOOR, JITTER, Program, Yardstick


class Judge:
    """Judges points of one subject, against autodiff or else against `oracle`."""

    def __init__(
        self,
        subject: Subject,
        usual: Sequence[Point],
        rtol: float,
        seed: int,
        oracle: Program | None = None,
    ) -> None:
        self.subject, self.rtol, self.seed, self.oracle = subject, rtol, seed, oracle
        self.stick = Yardstick(subject, usual, seed)
        self.by_differences = oracle is None and subject.plain_jaxpr is None
        self.independent = oracle is None and subject.surrogate is None
        self.composite = self.independent and subject.order == 1 and not is_one_rule(subject.own)
        self.judges: dict[Subject, Judge] = {}
        self.differences = Differences(subject, self.stick.usual_value, rtol)

    def reference(self, point: Point) -> Result:
        """The true value and gradient, as far as they can be had without differences."""
        if self.oracle:
            return self.oracle(point)
        if self.by_differences:
            return Result(self.subject.value(point), np.full(len(point.x), np.nan))
        return self.subject.plain(point)

    def __call__(self, probe: Probe) -> Verdict:
        self.stick.reseed()  # The same point gets the same verdict.
        try:
            return self._judge(probe)
        except self.subject.refusals:
            return Verdict("skipped", probe.point)

    def _judge(self, probe: Probe) -> Verdict:
        point = probe.point.pulling(np.where(self.stick.masked, 0, probe.point.cotangent))
        own = self.subject.own_rule(point)
        if not self.stick.finite(own.value):
            return Verdict("skipped", point)
        if self._clamped(point):
            return Verdict("clamped", point)
        rule, reference = self.subject.rule(point), self.reference(point)
        if not self.stick.finite(reference.value):
            return Verdict("skipped", point)
        probe = replace(probe, point=point)
        verdict = self._value(point, rule, reference) or self._formula(probe, rule, reference)
        if verdict.kind in ("agrees", "convention"):
            verdict = judge_own_dtype(self.stick, probe, own, rule, self._programs()[-1]) or verdict
        if verdict.kind in ("agrees", "convention") and self.stick.is_example(point):
            verdict = self._drowned(probe, verdict) or verdict
        if verdict.is_fault and is_unsettled(self.stick, verdict):
            return Verdict("skipped", point)
        return self._attribute(probe, verdict) if verdict.is_fault else verdict

    def _differs(self, point: Point, rule: Result, reference: Result, part: int) -> Vector:
        """Where the values (part 0) or the gradients (1) differ by more than rounding."""
        got, want = rule[part], reference[part]
        floor = self.stick.floor(point) if part else FLOOR * self.stick.usual_value
        excess = np.abs(got - want) - self.rtol * np.abs(want) - floor
        exempt = self.stick.ignored if part else self.stick.masked
        wrong = ~(excess <= 0) & np.isfinite(want) & ~exempt
        # A trace's constants were rounded to its dtype, and errors grow from there.
        grain = max(4e-6, 2 * self.subject.fine_eps)
        for program in self._programs():
            if (wrong & np.isfinite(got)).any():
                excess -= grain * self.stick.sensitivity(program, point)[part]
                wrong &= ~(excess <= 0) | ~np.isfinite(got)
        return wrong

    def _programs(self) -> list[Program]:
        has_plain = not (self.oracle or self.by_differences)
        return [self.subject.rule, *([self.subject.plain] if has_plain else [])]

    # The formula, in float64

    def _value(self, point: Point, rule: Result, reference: Result) -> Verdict | None:
        if self.subject.surrogate is not None:
            return None
        wrong = self._differs(point, rule, reference, 0)
        if wrong.any() and np.isfinite(rule.value[wrong]).all():
            # At a jump, rounding alone decides which side each formula lands on.
            again = (
                self._differs(p, self.subject.rule(p), self.reference(p), 0)
                for p in self.stick.nearby(point, 1e-5)
            )
            wrong &= np.any([np.zeros_like(wrong), *again], axis=0)
        return Verdict("value", point, rule.value, reference.value, wrong) if wrong.any() else None

    def _measure(self, point: Point, rule: Result) -> Verdict:
        """The rule's gradient against finite differences."""
        finite = np.isfinite(rule.gradient)
        claim = np.where(finite, rule.gradient, 0)
        correction, wrong, decided = self.differences.measure(
            point, claim, self.stick.floor(point), self.stick.rng
        )
        if wrong.any():
            noise = 4e-6 * self.stick.sensitivity(self.subject.rule, point).gradient
            wrong &= np.abs(correction) > noise
        wrong = (wrong | (~finite & np.isfinite(correction))) & ~self.stick.ignored
        kind = "gradient" if wrong.any() else "agrees" if decided and finite.all() else "skipped"
        return Verdict(kind, point, rule.gradient, claim + correction, wrong)

    def _compare(self, point: Point, rule: Result, reference: Result) -> Verdict:
        """The rule's gradient against the best reference that this point has."""
        got, want = rule.gradient, reference.gradient
        if self.by_differences:
            return self._measure(point, rule)
        wrong = self._differs(point, rule, reference, 1)
        if wrong.any():
            return Verdict("gradient", point, got, want, wrong)
        if not (np.isfinite(want) | self.stick.ignored).all():
            return Verdict("skipped", point, got, want, wrong)
        close = np.abs(got - want) <= self.rtol * np.abs(want) + self.stick.floor(point)
        rounded = not (close | self.stick.ignored).all()
        return Verdict("agrees", point, got, want, wrong, rounded=rounded)

    def _compare_at(self, point: Point) -> Verdict:
        rule = self.subject.rule(point)
        verdict = self._compare(point, rule, self.reference(point))
        if verdict.kind == "skipped" and self.independent and not self.by_differences:
            return self._measure(point, rule)
        return verdict

    def _formula(self, probe: Probe, rule: Result, reference: Result) -> Verdict:
        point = probe.point
        here = self._compare(point, rule, reference)
        if probe.extreme and self.subject.eps < 1e-6 and here.kind != "agrees":
            return Verdict("skipped", point)  # Guards such as 1e-20 make no formula wrong.
        if self.oracle:
            return self._against_oracle(here)
        if here.kind == "agrees" and not (probe.special and self._stands_out(point, rule)):
            return here
        if not self.subject.rules and self.independent:
            if here.kind != "agrees" and self._nan_at_regular_point(point, rule):
                return Verdict("autodiff", point)
            return here if here.kind == "agrees" else Verdict("skipped", point)
        fault = self._persistent(here)
        return fault or self._on_kink(here, rule, reference)

    def _against_oracle(self, here: Verdict) -> Verdict:
        """A port should share the original's conventions, where the kink is not one of rounding."""
        if not here.is_fault:
            return here
        if fault := self._persistent(here):
            return fault
        noise = self.stick.rng.uniform(-JITTER, JITTER, NOISE_SITES)
        wrong = here.wrong
        for sign in (1, -1):
            moved = self.subject.rule(here.point, 1 + sign * noise).gradient
            wrong = wrong & ~(np.abs(moved - here.got) > 1e-3 * np.abs(here.got - here.want))
        if (wrong != here.wrong).any():
            return replace(here, kind="convention")
        return replace(here, kind="kink" if np.isfinite(here.got).all() else "nan")

    def _stands_out(self, point: Point, rule: Result) -> bool:
        """Whether the gradient is smooth around the point, and different on it.

        Autodiff shares this fault when the forward special-cases the point with `where`.
        """
        around = Neighbourhood(self.stick, point)
        direction = around.direction()
        up, down = (around.sample(s * direction, point.cotangent).gradient for s in (1, -1))
        slack = 1e-2 * np.abs(up) + 1e3 * around.floor
        stands_out = (np.abs(rule.gradient - up) > 5 * slack) & ~self.stick.ignored
        return bool((np.abs(up - down) <= slack).all() and stands_out.any())

    def _persistent(self, here: Verdict) -> Verdict | None:
        """The fault, if it is still there a little way off."""
        if here.kind == "agrees":
            return None
        radius = (3e-2 if self.differences.coarse else 1e-3) if self.by_differences else 1e-5
        for point in self.stick.nearby(here.point, radius):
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
                # A forward such as bisection has a derivative that autodiff cannot see.
                self.by_differences = self.stick.is_example(here.point)
                fault = self._measure(point, self.subject.rule(point))
            if fault.is_fault and not np.isfinite(fault.got[fault.wrong]).any():
                return replace(fault, kind="nan")
            return fault
        return None

    def _autodiff_is_wrong(self, verdict: Verdict) -> bool:
        if self.by_differences or not self.independent or not np.isfinite(verdict.got).all():
            return False
        error = np.where(verdict.wrong, np.abs(verdict.got - verdict.want), 0)
        worst, floor = int(np.argmax(error)), self.stick.floor(verdict.point)

        def is_confirmed(claim: Vector) -> bool:
            return self.differences.entry(verdict.point, np.nan_to_num(claim), worst, floor) == 0

        return is_confirmed(verdict.got) and not is_confirmed(verdict.want)

    def _nan_at_regular_point(self, point: Point, rule: Result) -> bool:
        """Whether the gradient is not finite although those around it stay bounded."""
        if (np.isfinite(rule.gradient) | self.stick.ignored).all():
            return False
        around = Neighbourhood(self.stick, point)
        return around.drift(point.cotangent, rule.value) is not None

    def _on_kink(self, here: Verdict, rule: Result, reference: Result) -> Verdict:
        """The rule is right nearby, so whatever is wrong is wrong on this very point."""
        point, got = here.point, rule.gradient
        around = Neighbourhood(self.stick, point)
        side = point.at(point.x + around.radius * around.scale * around.direction())
        beside = self.subject.rule(side).gradient
        if not np.isfinite(got).all():
            if not self._nan_at_regular_point(point, rule):
                return Verdict("skipped", point)
            want = np.where(np.isfinite(reference.gradient), reference.gradient, beside)
            return Verdict("nan", point, got, want, ~np.isfinite(got) & ~self.stick.ignored)

        has_plain = bool(np.isfinite(reference.gradient).all())
        differs = here.wrong if has_plain else here.wrong | ~np.isfinite(reference.gradient)
        valid = Verdict("convention", point, got, here.want, differs)
        if self.by_differences and not here.is_fault:
            valid = here
        elif not differs.any():
            valid = replace(here, rounded=True)
        # A gradient that is built of subgradients has no derivative of its own to be held to.
        if self.subject.order > 1:
            return valid
        if around.is_mixture(got, reference.gradient if has_plain else None):
            return valid
        if self.composite:
            # The chain rule can take valid subgradients out of the hull, so ask each rule.
            alone = self._each_alone(Probe("", point, special=True))
            guilty = list(dict.fromkeys(rule for rule, kind in alone if kind == "kink"))
            wrong = ~np.isclose(got, beside, rtol=1e-2, atol=1e3 * around.floor)
            wrong &= ~self.stick.ignored & (differs if differs.any() else True)
            if guilty and wrong.any():
                return Verdict("kink", point, got, beside, wrong, guilty)
            return valid

        def baseline(cotangent: Vector) -> Vector:
            if has_plain and here.wrong.any():
                return self.reference(point.pulling(cotangent)).gradient
            return self.subject.rule(side.pulling(cotangent)).gradient

        def plain(cotangent: Vector) -> Vector | None:
            return self.reference(point.pulling(cotangent)).gradient if has_plain else None

        gap = np.nan_to_num(np.abs(got - baseline(point.cotangent))) * ~self.stick.ignored
        if outside := around.outside(gap, baseline, plain):
            cotangent, nearest = outside
            got = self.subject.rule(point.pulling(cotangent)).gradient
            if self._is_chained(point.pulling(cotangent), got):
                return valid
            wrong = np.abs(got - nearest) > 0.1 * np.abs(got - nearest).max()
            wrong &= ~self.stick.ignored
            return Verdict("kink", point.pulling(cotangent), got, nearest, wrong)
        return valid

    def _is_chained(self, point: Point, got: Vector) -> bool:
        """Whether this is what the chain rule gives with all of a layer's units on, or all off.

        No nearby input may do that, yet it is what `relu(x @ w)` gives in every library.
        """
        nudged = self.subject.nudged
        sides = (nudged(point, np.full(NOISE_SITES, s)) for s in (-1e-30, 1e-30) if nudged)
        return any(np.allclose(got, side.gradient, 1e-3, self.stick.floor(point)) for side in sides)

    # Which rule

    @cached_property
    def _isolator(self) -> Isolator:
        return Isolator(self.subject)

    def _clamped(self, point: Point) -> bool:
        if self.oracle or not any(rule.name == CLAMPED for rule in self.subject.rules):
            return False
        return any(map(is_clamped_on_purpose, self._isolator.calls(point)))

    def _drowned(self, probe: Probe, verdict: Verdict) -> Verdict | None:
        """A wrong rule whose share of the gradient is small, as an auxiliary loss's is."""
        if not (self.composite and probe.special):
            return None
        scale = np.abs(verdict.want) + self.stick.floor(probe.point) / FLOOR
        trace = np.abs(verdict.got - verdict.want) > 1e-10 * scale + 1e-13 * scale.max()
        trace &= ~self.stick.ignored & ~verdict.wrong
        if not trace.any():
            return None
        # A rule with several results may be meant for a function that uses only one of them.
        alone = self._each_alone(probe, max_results=1)
        guilty = list(dict.fromkeys(rule for rule, kind in alone if kind == "gradient"))
        return replace(verdict, kind="gradient", wrong=trace, rules=guilty) if guilty else None

    def _each_alone(self, probe: Probe, max_results: float = np.inf) -> list[tuple[Rule, str]]:
        """The verdict on each rule by itself, given the inputs that it gets at this point."""
        kinds: list[tuple[Rule, str]] = []
        size = np.abs(probe.point.cotangent).max()
        for rule, subject, x, fixed, _ in self._isolator.calls(probe.point):
            if len(subject.outputs.sizes) > max_results:
                continue
            point = Point(x, draw_cotangent(subject.outputs.size, self.stick.rng), fixed)
            if subject not in self.judges:
                tame = point.at(np.tanh(x) + self.stick.rng.uniform(0, 0.2, len(x)))
                self.judges[subject] = Judge(subject, [point, tame, tame], self.rtol, self.seed)
            pulled = point.pulling(subject.outputs.rounded(size * point.cotangent))
            kinds.append((rule, self.judges[subject](replace(probe, point=pulled)).kind))
        return kinds

    def _attribute(self, probe: Probe, verdict: Verdict) -> Verdict:
        rules = [rule for rule in self.subject.rules if rule.name not in self.subject.trusted]
        if verdict.rules:
            return verdict
        # Only a rule can make the value or autodiff's finite gradient change.
        certain = verdict.kind in (("value",) if self.by_differences else ("value", "gradient"))
        if not self.composite or (certain and len(rules) == 1):
            return replace(verdict, rules=rules if len(rules) == 1 else ())
        alone = self._each_alone(replace(probe, point=verdict.point)) if rules else []
        guilty = list(dict.fromkeys(rule for rule, kind in alone if kind in FAULTS))
        if guilty or certain:
            return replace(verdict, rules=guilty)
        if verdict.kind == "gradient" and all(k in ("agrees", "convention") for _, k in alone):
            # Finite differences do not see a `stop_gradient` between the rules.
            return Verdict("agrees", verdict.point, verdict.got, verdict.got, verdict.wrong & False)
        is_nan = verdict.kind in ("nan", "overflow")
        return Verdict("autodiff" if is_nan else "skipped", verdict.point)
