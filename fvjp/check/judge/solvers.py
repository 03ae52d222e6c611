"""An implicit rule gives the derivative of a loop's limit, so it holds where the loop converges."""

import numpy as np

from fvjp.check.judge.tolerance import Tolerance
from fvjp.check.judge.verdict import Verdict
from fvjp.check.trace.kinds import Kind
from fvjp.check.trace.points import Point, Vector

SOLVER_RANGE = 16.0
"""An adaptive solver's tolerances suit inputs within this factor of the example's size."""


def _change_when_prolonged(tolerance: Tolerance, point: Point) -> float:
    assert tolerance.subject.prolonged is not None
    pairs = zip(tolerance.subject.rule(point), tolerance.subject.prolonged(point))
    changes = [np.abs(a - b) / (np.abs(b) + 1e-3 * np.abs(b).mean() + 1e-300) for a, b in pairs]
    return max(float(np.nan_to_num(c, nan=np.inf).max(initial=0)) for c in changes)


def is_unsettled(tolerance: Tolerance, verdict: Verdict) -> bool:
    """Whether a loop that converges on the example has not converged here."""
    origin = tolerance.origin or tolerance
    if not (origin.subject.prolonged and tolerance.subject.prolonged):
        return False
    if _change_when_prolonged(origin, origin.example) > 1e-2:
        return False
    difference = np.abs(verdict.got - verdict.want)
    slack = 100 * tolerance.floor(verdict.point)  # A solver's own is often absolute.
    if verdict.kind is Kind.GRADIENT and (difference < slack)[verdict.wrong].all():
        return True
    points = [verdict.point, *tolerance.nearby(verdict.point, 1e-3)]
    change = max(_change_when_prolonged(tolerance, point) for point in points)
    error = np.fmin(difference / np.abs(verdict.want), 1)
    # A derivative converges more slowly than its value.
    lag = 10 if tolerance.is_example(verdict.point) else 1e3
    return bool(np.median(error[verdict.wrong]) < lag * change)


def scale_against_example(tolerance: Tolerance, point: Point) -> Vector:
    """How many times larger each array is than in the user's example, and a small cotangent."""
    origin = tolerance.origin or tolerance
    sizes, usual = (
        each.subject.inputs.per_array(np.max, np.abs(np.nan_to_num(x, neginf=0)))
        for each, x in ((tolerance, point.x), (origin, origin.example.x))
    )
    ratios = np.where(usual > 0, sizes / usual, 1)
    return np.append(ratios, min(1, np.abs(point.cotangent).max()))
