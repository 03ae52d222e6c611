"""Whether the code that really runs agrees with the formulas that stand in for it in float64."""

import numpy as np

from fvjp._jax.jaxprs import Rule
from fvjp.check.judge.tolerance import Program, Tolerance
from fvjp.check.judge.verdict import Verdict
from fvjp.check.trace.kinds import Kind
from fvjp.check.trace.points import Point, Result, Vector

LEAST_ENTRIES = 8
"""Fewer rounding errors could all have one sign by chance."""
MOST_GROWTH = 1e3
"""Where the gradient is this many times its usual size, each algorithm's rounding grows with it."""


def judge_bodies(tolerance: Tolerance, point: Point, rule: Result, rtol: float) -> Verdict | None:
    """`rule` is the formulas' value and gradient, which have been found right."""
    subject = tolerance.subject
    usual = np.abs(point.cotangent).max() * tolerance.unsaturated_gradient.max()
    if np.abs(rule.gradient).max() > MOST_GROWTH * usual and not tolerance.is_example(point):
        return None
    real = subject.every_body(point)
    for part, kind in enumerate((Kind.VALUE, Kind.GRADIENT)):
        wrong = _apart(tolerance, point, real, rule, part, rtol)
        if wrong.any() and np.isfinite(real[part][wrong]).all():
            # Rounding alone may put the two on different sides of a kink.
            near = tolerance.nearby(point, max(1e-3, 4 * subject.eps))
            for each in (p.at(subject.inputs.rounded(p.x)) for p in near):
                found = subject.every_body(each), subject.rule(each)
                wrong &= _apart(tolerance, each, *found, part, rtol)
        if wrong.any():

            def is_off(program: Program, part: int = part) -> bool:
                return bool(_apart(tolerance, point, program(point), rule, part, rtol).any())

            guilty: list[Rule] = sorted(subject.bodies.possible, key=str)
            if len(guilty) > 1:
                guilty = [body for body in guilty if is_off(subject.own_rule_with({body}))]
            rules = guilty or subject.primitives
            return Verdict(kind, point, real[part], rule[part], wrong, rules, in_body=True)
    return None


def _apart(
    tolerance: Tolerance, point: Point, real: Result, rule: Result, part: int, rtol: float
) -> Vector:
    """Where the real code is further from the truth than rounding takes the formulas."""
    subject, got, want = tolerance.subject, real[part], rule[part]
    layout = subject.inputs if part else subject.outputs
    judged = np.isfinite(want) & ~(tolerance.ignored if part else tolerance.masked)
    size = np.abs(point.cotangent).max() * tolerance.unsaturated_gradient
    scale = np.abs(want) + (size if part else tolerance.usual_value)
    error, least = np.abs(got - want), max(rtol, 0.75 * subject.eps)
    excess = np.nan_to_num(error, nan=np.inf, posinf=np.inf) - max(rtol, 4 * subject.eps) * scale
    # In half precision a small factor is lost in each entry's rounding, and shows in all together.
    bias = np.array([_bias(*arrays) for arrays in zip(layout.split(got), layout.split(want))])
    biased = (bias > least) & (layout.per_array(np.sum, error - 0.1 * least * scale) > 0)
    if (judged & (excess > 0)).any():
        excess -= 32 * subject.eps * tolerance.sensitivity(subject.rule, point)[part]
    if not (judged & (excess > 0)).any() and not biased.any():
        return np.zeros_like(judged)
    formula = subject.no_body(point)[part]
    missed = np.abs(formula - want)
    biased &= layout.per_array(np.sum, error) > 3 * layout.per_array(np.sum, missed)
    return judged & ((excess > 4 * missed) | (layout.per_entry(biased) & (error > 0)))


def _bias(got: Vector, want: Vector) -> float:
    """By what share `got` is too large or too small throughout, if that is most of its error."""
    error, want = (got - want).ravel(), want.ravel()
    along, size = abs(error @ want), want @ want
    is_factor = along > 0.9 * np.sqrt(size * (error @ error))
    effective = size**2 / np.sum(want**4) if is_factor else 0
    return (
        float(along / size)
        if effective >= LEAST_ENTRIES / 3 and len(want) >= LEAST_ENTRIES
        else 0.0
    )
