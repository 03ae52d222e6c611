"""The verdict on one point.

A difference is a fault only once every innocent cause is ruled out: rounding, a kink, a
singularity, a solver that has not converged, and autodiff itself being wrong.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np

from fvjp._jax.jaxprs import Rule, is_one_rule
from fvjp.check.judge.bodies import judge_bodies
from fvjp.check.judge.comparison import Comparison
from fvjp.check.judge.conventions import (
    judge_against_oracle,
    judge_on_kink,
    stands_out,
)
from fvjp.check.judge.infinities import judge_at_infinity
from fvjp.check.judge.isolate import Isolator
from fvjp.check.judge.own_dtype import judge_own_dtype
from fvjp.check.judge.solvers import SOLVER_RANGE, is_unsettled, scale_against_example
from fvjp.check.judge.tolerance import FLOOR, Program, Tolerance
from fvjp.check.judge.verdict import Outcome, Verdict
from fvjp.check.search.probes import Probe
from fvjp.check.trace.kinds import Kind
from fvjp.check.trace.points import Point, Result, Vector, draw_cotangent
from fvjp.check.trace.subject import Subject


@dataclass(frozen=True)
class Judge(Comparison):
    """Judges points of one subject."""

    seed: int
    isolator: Isolator
    runs_own: bool
    """Whether to run the user's own dtypes too, which takes one more program."""
    _judges_of_rules: dict[Subject, "Judge"] = field(default_factory=dict)

    @classmethod
    def of(
        cls,
        subject: Subject,
        usual: Sequence[Point],
        rtol: float,
        seed: int,
        oracle: Program | None = None,
        origin: Tolerance | None = None,
        runs_own: bool = True,
    ) -> Self:
        """`usual` are the example, then points of unit scale."""
        tolerance = Tolerance.of(subject, usual, seed, origin)
        by_differences = oracle is None and (
            subject.is_own_reference or subject.plain_jaxpr is None
        )
        judge = cls(tolerance, rtol, oracle, by_differences, seed, Isolator(subject), runs_own)
        return replace(judge, by_differences=by_differences or judge.autodiff_fails_near(usual[0]))

    def ignoring(self, entries: Vector) -> Self:
        """A judge that passes over these entries of the gradient too."""
        return replace(
            self, tolerance=replace(self.tolerance, ignored=self.tolerance.ignored | entries)
        )

    @property
    def composite(self) -> bool:
        """Whether the function has steps that can be judged one by one."""
        return self.independent and self.subject.order == 1 and not is_one_rule(self.subject.own)

    def __call__(self, probe: Probe) -> Verdict:
        # A new generator, so that the same point always gets the same verdict.
        tolerance = replace(self.tolerance, rng=np.random.default_rng(self.seed))
        return replace(self, tolerance=tolerance)._judge(probe)

    def _judge(self, probe: Probe) -> Verdict:
        subject, tolerance = self.subject, self.tolerance
        point = probe.point.pulling(np.where(tolerance.masked, 0, probe.point.cotangent))
        probe, skipped = replace(probe, point=point), Verdict(Outcome.SKIPPED, point)
        scales = scale_against_example(tolerance, point) if subject.is_adaptive else np.ones(1)
        if scales.max() > SOLVER_RANGE:
            return skipped
        own = subject.own_rule(point) if self.runs_own else None
        if own and not tolerance.finite(own.value):
            return skipped
        if not self.oracle and (inexact := self.isolator.inexact_on_purpose(point)):
            return Verdict(Outcome.DECLARED, point, rules=inexact)
        rule, reference = subject.rule(point), self.reference(point)
        if not tolerance.finite(reference.value) or self._is_refused(point, rule):
            return skipped
        verdict = self.value_fault(point, rule, reference) or self._formula(probe, rule, reference)
        if verdict.is_fault and self.oracle and own and _leaves_its_range(probe, own, rule):
            return skipped  # The original may run in the same dtypes, and leave it too.
        if own and verdict.passes and subject.has_stand_ins and not probe.extreme:
            verdict = judge_bodies(tolerance, point, rule, self.rtol) or verdict
        if own and verdict.passes and not probe.infinite:
            truest = subject.rule if self.oracle else self.programs[-1]
            verdict = judge_own_dtype(tolerance, probe, own, rule, truest) or verdict
        if verdict.passes and tolerance.is_example(point):
            verdict = self._minor_term(probe, verdict) or verdict
        if verdict.is_fault and verdict.kind is not Kind.NAN and scales.min() < 1 / SOLVER_RANGE:
            return skipped
        if verdict.is_fault and is_unsettled(tolerance, verdict):
            return skipped
        return self._attribute(probe, verdict) if verdict.is_fault else verdict

    def _is_refused(self, point: Point, rule: Result) -> bool:
        """Whether a guard in a backward raises, which is no silent fault."""
        return bool(np.isnan(rule.value).all() and self.subject.rule.error_at(point))

    def _formula(self, probe: Probe, rule: Result, reference: Result) -> Verdict:
        point, tolerance = probe.point, self.tolerance
        here = self.gradients(point, rule, reference)
        agrees = here.kind is Outcome.AGREES
        if probe.extreme and self.subject.eps < 1e-6 and not agrees:
            return Verdict(Outcome.SKIPPED, point)  # Guards such as 1e-20 make no formula wrong.
        if probe.infinite:
            return judge_at_infinity(self, here, rule, reference)
        if self.oracle and not here.is_fault:
            return here
        if self.oracle:
            return self.persistent(here) or judge_against_oracle(tolerance, here)
        if agrees and not (
            probe.special and self.subject.rules and stands_out(tolerance, point, rule)
        ):
            return here
        invalid_rules = self._invalid_on_kink if self.composite else None
        verdict = self.persistent(here) or judge_on_kink(self, here, rule, reference, invalid_rules)
        if verdict.kind is Outcome.SKIPPED and tolerance.is_example(point):
            return self._on_the_edge(here, rule) or verdict
        return verdict

    def _on_the_edge(self, here: Verdict, rule: Result) -> Verdict | None:
        """An example on a kink, or at an infinite slope, can be judged by the points around it."""
        if np.isnan(rule.gradient[~self.tolerance.ignored]).any() or not self.agrees_nearby(
            here.point
        ):
            return None
        return Verdict(Outcome.AGREES, here.point, rule.gradient, rule.gradient, here.wrong & False)

    # Which rule

    def _invalid_on_kink(self, point: Point) -> list[Rule]:
        alone = self._each_alone(Probe("", point, special=True), runs_own=False)
        return _guilty(alone, [Kind.KINK])

    def _minor_term(self, probe: Probe, verdict: Verdict) -> Verdict | None:
        """A wrong rule whose share of the gradient is small, as an auxiliary loss's is."""
        if not (self.composite and probe.special):
            return None
        scale = np.abs(verdict.want) + self.tolerance.floor(probe.point) / FLOOR
        trace = np.abs(verdict.got - verdict.want) > 1e-10 * scale + 1e-13 * scale.max()
        trace &= ~self.tolerance.ignored & ~verdict.wrong
        if not trace.any():
            return None
        # A rule with several results may be meant for a function that uses only one of them.
        guilty = _guilty(self._each_alone(probe, runs_own=False, max_results=1), [Kind.GRADIENT])
        return replace(verdict, kind=Kind.GRADIENT, wrong=trace, rules=guilty) if guilty else None

    def _each_alone(
        self, probe: Probe, *, runs_own: bool, max_results: float = np.inf
    ) -> list[tuple[Rule, Verdict]]:
        """The verdict on each rule by itself, given the inputs that it gets at this point."""
        verdicts = []
        size, judges = np.abs(probe.point.cotangent).max(), self._judges_of_rules
        for rule, subject, x, fixed in self.isolator.calls(probe.point):
            if len(subject.outputs.sizes) > max_results:
                continue
            point = Point(x, draw_cotangent(subject.outputs.size, self.tolerance.rng), fixed)
            if subject not in judges:
                tame = point.at(np.tanh(x) + self.tolerance.rng.uniform(0, 0.2, len(x)))
                judges[subject] = Judge.of(subject, [point, tame, tame], self.rtol, self.seed)
            pulled = point.pulling(subject.outputs.rounded(size * point.cotangent))
            judge = replace(judges[subject], runs_own=runs_own)
            verdicts.append((rule, judge(replace(probe, point=pulled))))
        return verdicts

    def _attribute(self, probe: Probe, verdict: Verdict) -> Verdict:
        subject = self.subject
        rules = [rule for rule in subject.rules if rule.name not in subject.trusted]
        if verdict.rules or verdict.in_body:
            return verdict
        # Finite differences see through a `stop_gradient`, unless they had the gradient without it.
        confounded = self.by_differences and subject.declares and not subject.undeclared
        # Only a rule can change the value, or make a finite gradient wrong.
        certain = verdict.kind is Kind.VALUE or (verdict.kind is Kind.GRADIENT and not confounded)
        if (not self.composite and (rules or not self.independent)) or (
            certain and len(rules) == 1
        ):
            return replace(verdict, rules=rules if len(rules) == 1 else ())
        alone = (
            self._each_alone(replace(probe, point=verdict.point), runs_own=True) if rules else []
        )
        guilty = _guilty(alone, Kind)
        if guilty or certain:
            unjudged = [rule for rule in subject.primitives if rule not in dict(alone)]
            return replace(verdict, rules=guilty or unjudged)
        judged = {rule for rule, each in alone if each.passes}
        if (
            verdict.kind is Kind.GRADIENT
            and all(each.passes for _, each in alone)
            and judged >= {*subject.primitives}
        ):
            got = verdict.got
            return Verdict(Outcome.AGREES, verdict.point, got, got, verdict.wrong & False)
        is_nan = verdict.kind in (Kind.NAN, Kind.OVERFLOW)
        return Verdict(Outcome.AUTODIFF if is_nan else Outcome.SKIPPED, verdict.point)


def _leaves_its_range(probe: Probe, own: Result, rule: Result) -> bool:
    """Whether a searched point is beyond what the function can do in its own dtypes."""
    off = (np.abs(a - b).max(initial=0) / np.abs(b).max(initial=1e-300) for a, b in zip(own, rule))
    return probe.extreme or (probe.remote and not all(share < 1e-2 for share in off))


def _guilty(alone: Sequence[tuple[Rule, Verdict]], kinds: Iterable[Kind]) -> list[Rule]:
    faults = set(kinds)
    return list(dict.fromkeys(rule for rule, verdict in alone if verdict.kind in faults))
