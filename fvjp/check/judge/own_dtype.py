"""Whether a formula that is right in float64 survives in the user's own dtype."""

import jax.numpy as jnp
import numpy as np

from fvjp.check.judge.tolerance import FLOOR, Program, Tolerance
from fvjp.check.judge.verdict import Outcome, Verdict
from fvjp.check.search.probes import Probe
from fvjp.check.trace.kinds import Kind
from fvjp.check.trace.points import Point, Result, Vector


def _scale(tolerance: Tolerance, point: Point, rule: Result) -> Vector:
    return np.abs(rule.gradient) + np.abs(point.cotangent).max() * tolerance.unsaturated_gradient


def _lost(tolerance: Tolerance, point: Point, own: Result, rule: Result) -> Vector:
    """Where the gradient in the user's dtype is far from the same formula's in float64."""
    layout = tolerance.subject.inputs
    wrong = ~np.isfinite(own.gradient) & ~tolerance.ignored
    if wrong.any():
        return wrong
    # Rounding moves a few entries across kinks, so each array is judged as a whole.
    error = np.abs(own.gradient - rule.gradient) * ~tolerance.ignored
    scale = _scale(tolerance, point, rule)
    allowed = max(1e-2, 16 * tolerance.subject.eps) * scale
    lost = layout.per_array(np.sum, error) > layout.per_array(np.sum, allowed)
    return layout.per_entry(lost) & (error > allowed)


def judge_own_dtype(
    tolerance: Tolerance, probe: Probe, own: Result, rule: Result, truest: Program
) -> Verdict | None:
    """What is wrong with `own`, if anything. `truest` is the best form of the true gradient."""
    subject, point = tolerance.subject, probe.point
    wrong = _lost(tolerance, point, own, rule)
    overflows = not np.isfinite(own.gradient[wrong]).all()
    if not wrong.any() or not _in_range(tolerance, own, rule, overflows or probe.remote):
        return None
    # No rule can beat the conditioning of the function itself.
    has_plain = subject.plain_jaxpr is not None and subject.surrogate is None
    is_half = subject.eps > 1e-4
    moves = tolerance.sensitivity(truest, point, steps=has_plain or overflows).gradient
    noise = (8 if is_half and not overflows else 32) * subject.eps * moves
    scale = _scale(tolerance, point, rule)
    wrong &= noise < (10 * scale if overflows else np.abs(own.gradient - rule.gradient))
    if probe.extreme:  # A gradient that is itself extreme is of no use, lost or not.
        wrong &= np.abs(rule.gradient) < tolerance.floor(point) / FLOOR**2
    if not wrong.any():
        return None
    if probe.extreme and not tolerance.finite(subject.value_unless_overflow(point).value):
        return None
    error = np.nan_to_num(np.abs(own.gradient - rule.gradient), nan=np.inf)
    if has_plain and (probe.extreme or not overflows):
        # Here a rule is only asked to do as well as autodiff does.
        plain_error = np.abs(subject.own_plain(point).gradient - rule.gradient)
        wrong &= plain_error < 0.1 * np.minimum(error, scale)
    elif probe.extreme or not (overflows or (is_half and not probe.remote)):
        return None
    if not overflows:
        for _ in range(2):
            moved = point.x * (1 + tolerance.rng.uniform(-4, 4, len(point.x)) * subject.eps)
            near = point.at(subject.inputs.rounded(moved))
            wrong &= _lost(tolerance, near, subject.own_rule(near), subject.rule(near))
    kind: Kind | Outcome = Kind.OVERFLOW if overflows else Kind.PRECISION
    # Where terms cancel to nothing, as they do in a saturated softmax, their rounding is left.
    vanishes = np.abs(rule.gradient[wrong]).sum() < 0.1 * error[wrong].sum()
    if (
        wrong.any()
        and (probe.remote or vanishes or _has_grown(tolerance)[wrong].all())
        and not overflows
    ):
        noise = 32 * subject.eps * tolerance.sensitivity(subject.rule, point).gradient
        kind = Outcome.CANCELS if (noise > 1e-2 * scale)[wrong].any() else kind
    return Verdict(kind, point, own.gradient, rule.gradient, wrong) if wrong.any() else None


def _has_grown(tolerance: Tolerance) -> Vector:
    """The arrays that are far longer than in the example, whose products are off its scale too."""
    layout, example = tolerance.subject.inputs, (tolerance.origin or tolerance).subject.inputs
    return layout.per_entry(np.array(layout.sizes) > 16 * np.array(example.sizes))


def _in_range(tolerance: Tolerance, own: Result, rule: Result, with_room: bool) -> bool:
    """Whether the user's dtype holds the true gradient, and the function survives in it.

    `with_room` leaves room for terms that are far larger than their sum.
    """
    dtypes = tolerance.subject.inputs.dtypes + tolerance.subject.outputs.dtypes
    largest = min(float(jnp.finfo(dtype).max) for dtype in dtypes)
    limit = largest**0.75 if with_room else largest / 2
    value, error = rule.value[~tolerance.masked], np.abs(own.value - rule.value)[~tolerance.masked]
    negligible = 16 * tolerance.subject.eps * min(tolerance.usual_value.max(), np.abs(value).max())
    return bool(
        (np.abs(rule.gradient) < limit).all()
        and (np.abs(value) < limit).all()
        and (error <= 0.1 * np.abs(value) + negligible).all()
    )
