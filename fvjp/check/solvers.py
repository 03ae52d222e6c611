"""An implicit rule gives the derivative of a loop's limit, so it holds where the loop converges."""

import numpy as np

from fvjp.check.subject import Point
from fvjp.check.verdict import Verdict
from fvjp.check.yardstick import Yardstick


def _change_when_prolonged(stick: Yardstick, point: Point) -> float:
    assert stick.subject.prolonged is not None
    pairs = zip(stick.subject.rule(point), stick.subject.prolonged(point))
    changes = [np.abs(a - b) / (np.abs(b) + 1e-3 * np.abs(b).mean() + 1e-300) for a, b in pairs]
    return max(float(np.nan_to_num(c, nan=np.inf).max(initial=0)) for c in changes)


def is_unsettled(stick: Yardstick, verdict: Verdict) -> bool:
    """Whether a loop that converges on the example has not converged here."""
    if not stick.subject.prolonged or _change_when_prolonged(stick, stick.example) > 1e-2:
        return False
    difference = np.abs(verdict.got - verdict.want)
    tolerance = 100 * stick.floor(verdict.point)  # A solver's own is often absolute.
    if verdict.kind == "gradient" and (difference < tolerance)[verdict.wrong].all():
        return True
    points = [verdict.point, *stick.nearby(verdict.point, 1e-3)]
    change = max(_change_when_prolonged(stick, point) for point in points)
    error = np.fmin(difference / np.abs(verdict.want), 1)
    # A derivative converges more slowly than its value.
    lag = 10 if stick.is_example(verdict.point) else 1e3
    return bool(np.median(error[verdict.wrong]) < lag * change)
