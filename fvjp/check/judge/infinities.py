"""The verdict on a point that holds −inf, at which the function is finite."""

from dataclasses import replace

import numpy as np

from fvjp.check.judge.comparison import Comparison
from fvjp.check.judge.verdict import Outcome, Verdict
from fvjp.check.trace.kinds import Kind
from fvjp.check.trace.points import Result

STAND_INS = (-1e4, -1e6)
"""The truth at −inf is the limit, which must have been reached at both."""


def judge_at_infinity(
    comparison: Comparison, here: Verdict, rule: Result, reference: Result
) -> Verdict:
    """A NaN is a fault if the reference has none, or if the forward takes care to drop its own."""
    subject, tolerance, point = comparison.subject, comparison.tolerance, here.point
    infinite, lost = np.isinf(point.x), ~np.isfinite(rule.gradient) & ~tolerance.ignored
    if not lost.any():
        # An infinite entry cannot be moved, so any gradient for it is as good as another.
        rest = replace(here, wrong=here.wrong & ~infinite)
        fault = comparison.persistent(rest) if rest.wrong.any() else None
        return fault or (here if here.passes else Verdict(Outcome.SKIPPED, point))
    far, limit = (
        subject.rule(point.at(np.where(infinite, c, point.x))).gradient for c in STAND_INS
    )
    lost &= np.abs(far - limit) <= 1e-3 * np.abs(limit) + 1e3 * tolerance.floor(point)
    expected = np.isfinite(reference.gradient)
    if (lost & ~expected).any() and np.isnan(subject.value_unless_nan(point).value).any():
        expected |= subject.inputs.per_entry(subject.inputs.per_array(np.any, infinite) > 0)
    if not (lost & expected).any():
        return Verdict(Outcome.SKIPPED, point)
    return Verdict(Kind.NAN, point, rule.gradient, limit, lost & expected)
