"""Whether a formula that is right in float64 survives in the user's own dtype."""

import jax.numpy as jnp
import numpy as np

from fvjp.check.probes import Probe
from fvjp.check.subject import Point, Result, Vector
from fvjp.check.verdict import Verdict
from fvjp.check.yardstick import FLOOR, Program, Yardstick


def _scale(stick: Yardstick, point: Point, rule: Result) -> Vector:
    return np.abs(rule.gradient) + np.abs(point.cotangent).max() * stick.unsaturated_gradient


def _lost(stick: Yardstick, point: Point, own: Result, rule: Result) -> Vector:
    """Where the gradient in the user's dtype is far from the same formula's in float64."""
    layout = stick.subject.inputs
    wrong = ~np.isfinite(own.gradient) & ~stick.ignored
    if wrong.any():
        return wrong
    # Rounding moves a few entries across kinks, so each array is judged as a whole.
    error = np.abs(own.gradient - rule.gradient) * ~stick.ignored
    scale = _scale(stick, point, rule)
    allowed = max(1e-2, 16 * stick.subject.eps) * scale
    lost = layout.each(np.sum, error) > layout.each(np.sum, allowed)
    return layout.spread(lost) & (error > allowed)


def judge_own_dtype(
    stick: Yardstick, probe: Probe, own: Result, rule: Result, truest: Program
) -> Verdict | None:
    """What is wrong with `own`, if anything. `truest` is the best form of the true gradient."""
    subject, point = stick.subject, probe.point
    wrong = _lost(stick, point, own, rule)
    if not wrong.any() or not _in_range(stick, own, rule):
        return None
    overflows = not np.isfinite(own.gradient[wrong]).all()
    # No rule can beat the conditioning of the function itself.
    noise = 32 * subject.eps * stick.sensitivity(truest, point).gradient
    scale = _scale(stick, point, rule)
    wrong &= noise < (10 * scale if overflows else np.abs(own.gradient - rule.gradient))
    if probe.extreme:  # A gradient that is itself extreme is of no use, lost or not.
        wrong &= np.abs(rule.gradient) < stick.floor(point) / FLOOR**2
    if not wrong.any():
        return None
    if probe.extreme and not stick.finite(subject.poisoned(point)):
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
            moved = point.x * (1 + stick.rng.uniform(-4, 4, len(point.x)) * subject.eps)
            near = point.at(subject.inputs.rounded(moved))
            wrong &= _lost(stick, near, subject.own_rule(near), subject.rule(near))
    kind = "overflow" if overflows else "precision"
    if wrong.any() and probe.remote and not overflows:
        noise = 32 * subject.eps * stick.sensitivity(subject.rule, point).gradient
        kind = "cancels" if (noise > 1e-2 * scale)[wrong].any() else kind
    return Verdict(kind, point, own.gradient, rule.gradient, wrong) if wrong.any() else None


def _in_range(stick: Yardstick, own: Result, rule: Result) -> bool:
    """Whether the user's dtype holds the true gradient, and the function survives in it."""
    dtypes = stick.subject.inputs.dtypes + stick.subject.outputs.dtypes
    limit = min(float(jnp.finfo(dtype).max) for dtype in dtypes) ** 0.75
    value, error = rule.value[~stick.masked], np.abs(own.value - rule.value)[~stick.masked]
    negligible = 16 * stick.subject.eps * min(stick.usual_value.max(), np.abs(value).max())
    return bool(
        (np.abs(rule.gradient) < limit).all()
        and (np.abs(value) < limit).all()
        and (error <= 0.1 * np.abs(value) + negligible).all()
    )
