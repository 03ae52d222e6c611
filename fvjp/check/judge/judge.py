"""The verdict on one point.

A difference is a fault only once every innocent cause is ruled out: rounding, a kink, a
singularity, a solver that has not converged, and autodiff itself being wrong.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np

from fvjp._jax.jaxprs import Rule, is_one_rule
from fvjp.check.judge.comparison import Comparison
from fvjp.check.judge.conventions import (
    is_nan_at_regular_point,
    judge_against_oracle,
    judge_on_kink,
    stands_out,
)
from fvjp.check.judge.isolate import Isolator
from fvjp.check.judge.own_dtype import judge_own_dtype
from fvjp.check.judge.solvers import is_unsettled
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
    _judges_of_rules: dict[Subject, "Judge"] = field(default_factory=dict)

    @classmethod
    def of(
        cls,
        subject: Subject,
        usual: Sequence[Point],
        rtol: float,
        seed: int,
        oracle: Program | None = None,
    ) -> Self:
        """`usual` are the example, then points of unit scale."""
        tolerance = Tolerance.of(subject, usual, seed)
        by_differences = oracle is None and subject.plain_jaxpr is None
        judge = cls(tolerance, rtol, oracle, by_differences, seed, Isolator(subject))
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
        try:
            return replace(self, tolerance=tolerance)._judge(probe)
        except self.subject.refusals:
            return Verdict(Outcome.SKIPPED, probe.point)

    def _judge(self, probe: Probe) -> Verdict:
        point = probe.point.pulling(np.where(self.tolerance.masked, 0, probe.point.cotangent))
        own = self.subject.own_rule(point)
        if not self.tolerance.finite(own.value):
            return Verdict(Outcome.SKIPPED, point)
        if not self.oracle and (inexact := self.isolator.inexact_on_purpose(point)):
            return Verdict(Outcome.DECLARED, point, rules=inexact)
        rule, reference = self.subject.rule(point), self.reference(point)
        if not self.tolerance.finite(reference.value):
            return Verdict(Outcome.SKIPPED, point)
        probe = replace(probe, point=point)
        verdict = self.value_fault(point, rule, reference) or self._formula(probe, rule, reference)
        if verdict.passes:
            verdict = (
                judge_own_dtype(self.tolerance, probe, own, rule, self.programs[-1]) or verdict
            )
        if verdict.passes and self.tolerance.is_example(point):
            verdict = self._minor_term(probe, verdict) or verdict
        if verdict.is_fault and is_unsettled(self.tolerance, verdict):
            return Verdict(Outcome.SKIPPED, point)
        return self._attribute(probe, verdict) if verdict.is_fault else verdict

    def _formula(self, probe: Probe, rule: Result, reference: Result) -> Verdict:
        point, tolerance = probe.point, self.tolerance
        here = self.gradients(point, rule, reference)
        if probe.extreme and self.subject.eps < 1e-6 and here.kind is not Outcome.AGREES:
            return Verdict(Outcome.SKIPPED, point)  # Guards such as 1e-20 make no formula wrong.
        if self.oracle:
            if not here.is_fault:
                return here
            return self.persistent(here) or judge_against_oracle(tolerance, here)
        if here.kind is Outcome.AGREES and not (
            probe.special and stands_out(tolerance, point, rule)
        ):
            return here
        if not self.subject.rules and self.independent:
            if here.kind is not Outcome.AGREES and is_nan_at_regular_point(tolerance, point, rule):
                return Verdict(Outcome.AUTODIFF, point)
            return here if here.kind is Outcome.AGREES else Verdict(Outcome.SKIPPED, point)
        invalid_rules = self._invalid_on_kink if self.composite else None
        return self.persistent(here) or judge_on_kink(self, here, rule, reference, invalid_rules)

    # Which rule

    def _invalid_on_kink(self, point: Point) -> list[Rule]:
        return _guilty(self._each_alone(Probe("", point, special=True)), [Kind.KINK])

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
        guilty = _guilty(self._each_alone(probe, max_results=1), [Kind.GRADIENT])
        return replace(verdict, kind=Kind.GRADIENT, wrong=trace, rules=guilty) if guilty else None

    def _each_alone(self, probe: Probe, max_results: float = np.inf) -> list[tuple[Rule, Verdict]]:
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
            verdicts.append((rule, judges[subject](replace(probe, point=pulled))))
        return verdicts

    def _attribute(self, probe: Probe, verdict: Verdict) -> Verdict:
        rules = [rule for rule in self.subject.rules if rule.name not in self.subject.trusted]
        if verdict.rules:
            return verdict
        # Only a rule can make the value or autodiff's finite gradient change.
        certain = verdict.kind in (
            (Kind.VALUE,) if self.by_differences else (Kind.VALUE, Kind.GRADIENT)
        )
        if not self.composite or (certain and len(rules) == 1):
            return replace(verdict, rules=rules if len(rules) == 1 else ())
        alone = self._each_alone(replace(probe, point=verdict.point)) if rules else []
        guilty = _guilty(alone, Kind)
        if guilty or certain:
            return replace(verdict, rules=guilty)
        if verdict.kind is Kind.GRADIENT and all(each.passes for _, each in alone):
            # Finite differences do not see a `stop_gradient` between the rules.
            return Verdict(
                Outcome.AGREES, verdict.point, verdict.got, verdict.got, verdict.wrong & False
            )
        is_nan = verdict.kind in (Kind.NAN, Kind.OVERFLOW)
        return Verdict(Outcome.AUTODIFF if is_nan else Outcome.SKIPPED, verdict.point)


def _guilty(alone: Sequence[tuple[Rule, Verdict]], kinds: Iterable[Kind]) -> list[Rule]:
    faults = set(kinds)
    return list(dict.fromkeys(rule for rule, verdict in alone if verdict.kind in faults))
