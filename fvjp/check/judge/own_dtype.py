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
    if not wrong.any() or not _in_range(tolerance, own, rule):
        return None
    overflows = not np.isfinite(own.gradient[wrong]).all()
    # No rule can beat the conditioning of the function itself.
    noise = 32 * subject.eps * tolerance.sensitivity(truest, point).gradient
    scale = _scale(tolerance, point, rule)
    wrong &= noise < (10 * scale if overflows else np.abs(own.gradient - rule.gradient))
    if probe.extreme:  # A gradient that is itself extreme is of no use, lost or not.
        wrong &= np.abs(rule.gradient) < tolerance.floor(point) / FLOOR**2
    if not wrong.any():
        return None
    if probe.extreme and not tolerance.finite(subject.value_unless_overflow(point)):
        return None
    if probe.extreme or not overflows:
        # Here a rule is only asked to do as well as autodiff does.
        if subject.plain_jaxpr is None or subject.surrogate is not None:
            return None
        error = np.nan_to_num(np.abs(own.gradient - rule.gradient), nan=np.inf)
        plain_error = np.abs(subject.own_plain(point).gradient - rule.gradient)
        wrong &= plain_error < 0.1 * np.minimum(error, scale)
    if not overflows:
        for _ in range(2):
            moved = point.x * (1 + tolerance.rng.uniform(-4, 4, len(point.x)) * subject.eps)
            near = point.at(subject.inputs.rounded(moved))
            wrong &= _lost(tolerance, near, subject.own_rule(near), subject.rule(near))
    kind: Kind | Outcome = Kind.OVERFLOW if overflows else Kind.PRECISION
    if wrong.any() and probe.remote and not overflows:
        noise = 32 * subject.eps * tolerance.sensitivity(subject.rule, point).gradient
        kind = Outcome.CANCELS if (noise > 1e-2 * scale)[wrong].any() else kind
    return Verdict(kind, point, own.gradient, rule.gradient, wrong) if wrong.any() else None


def _in_range(tolerance: Tolerance, own: Result, rule: Result) -> bool:
    """Whether the user's dtype holds the true gradient, and the function survives in it."""
    dtypes = tolerance.subject.inputs.dtypes + tolerance.subject.outputs.dtypes
    limit = min(float(jnp.finfo(dtype).max) for dtype in dtypes) ** 0.75
    value, error = rule.value[~tolerance.masked], np.abs(own.value - rule.value)[~tolerance.masked]
    negligible = 16 * tolerance.subject.eps * min(tolerance.usual_value.max(), np.abs(value).max())
    return bool(
        (np.abs(rule.gradient) < limit).all()
        and (np.abs(value) < limit).all()
        and (error <= 0.1 * np.abs(value) + negligible).all()
    )
