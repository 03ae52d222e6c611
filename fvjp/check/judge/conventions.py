"""The verdict on a point where the rules are right nearby, and differ on the point itself."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from fvjp._jax.jaxprs import NOISE_SITES, Rule
from fvjp.check.judge.comparison import Comparison
from fvjp.check.judge.kinks import Neighbourhood
from fvjp.check.judge.tolerance import JITTER, Tolerance
from fvjp.check.judge.verdict import Outcome, Verdict
from fvjp.check.trace.kinds import Kind
from fvjp.check.trace.points import Point, Result, Vector


def stands_out(tolerance: Tolerance, point: Point, rule: Result) -> bool:
    """Whether the gradient is smooth around the point, and different on it.

    Autodiff shares this fault when the forward special-cases the point with `where`.
    """
    around = Neighbourhood(tolerance, point)
    direction = around.direction()
    up, down = (around.sample(s * direction, point.cotangent).gradient for s in (1, -1))
    slack = 1e-2 * np.abs(up) + 1e3 * around.floor
    differs = (np.abs(rule.gradient - up) > 5 * slack) & ~tolerance.ignored
    return bool((np.abs(up - down) <= slack).all() and differs.any())


def is_nan_at_regular_point(tolerance: Tolerance, point: Point, rule: Result) -> bool:
    """Whether the gradient is not finite although those around it stay bounded."""
    if (np.isfinite(rule.gradient) | tolerance.ignored).all():
        return False
    return Neighbourhood(tolerance, point).drift(point.cotangent, rule.value) is not None


def judge_against_oracle(tolerance: Tolerance, here: Verdict) -> Verdict:
    """A port should share the original's conventions, where the kink is not one of rounding."""
    noise = tolerance.rng.uniform(-JITTER, JITTER, NOISE_SITES)
    wrong = here.wrong
    for sign in (1, -1):
        moved = tolerance.subject.rule(here.point, 1 + sign * noise).gradient
        wrong = wrong & ~(np.abs(moved - here.got) > 1e-3 * np.abs(here.got - here.want))
    if (wrong != here.wrong).any():
        return replace(here, kind=Outcome.CONVENTION)
    return replace(here, kind=Kind.KINK if np.isfinite(here.got).all() else Kind.NAN)


def judge_on_kink(
    comparison: Comparison,
    here: Verdict,
    rule: Result,
    reference: Result,
    invalid_rules: Callable[[Point], list[Rule]] | None,
) -> Verdict:
    """`invalid_rules`, for a function of several steps, names those that give no subgradient."""
    tolerance, subject = comparison.tolerance, comparison.subject
    point, got = here.point, rule.gradient
    around = Neighbourhood(tolerance, point)
    side = point.at(point.x + around.radius * around.scale * around.direction())
    beside = subject.rule(side).gradient
    if not np.isfinite(got).all():
        if not is_nan_at_regular_point(tolerance, point, rule):
            return Verdict(Outcome.SKIPPED, point)
        want = np.where(np.isfinite(reference.gradient), reference.gradient, beside)
        return Verdict(Kind.NAN, point, got, want, ~np.isfinite(got) & ~tolerance.ignored)

    has_plain = bool(np.isfinite(reference.gradient).all())
    differs = here.wrong if has_plain else here.wrong | ~np.isfinite(reference.gradient)
    valid = Verdict(Outcome.CONVENTION, point, got, here.want, differs)
    if comparison.by_differences and not here.is_fault:
        valid = here
    elif not differs.any():
        valid = replace(here, rounded=True)
    # A gradient that is built of subgradients has no derivative of its own to be held to.
    if subject.order > 1:
        return valid
    if around.is_mixture(got, reference.gradient if has_plain else None):
        return valid
    if invalid_rules:
        # The chain rule can take valid subgradients out of the hull, so ask each rule.
        guilty = invalid_rules(point)
        wrong = ~np.isclose(got, beside, rtol=1e-2, atol=1e3 * around.floor)
        wrong &= ~tolerance.ignored & (differs if differs.any() else True)
        if guilty and wrong.any():
            return Verdict(Kind.KINK, point, got, beside, wrong, guilty)
        return valid

    def baseline(cotangent: Vector) -> Vector:
        if has_plain and here.wrong.any():
            return comparison.reference(point.pulling(cotangent)).gradient
        return subject.rule(side.pulling(cotangent)).gradient

    def plain(cotangent: Vector) -> Vector | None:
        return comparison.reference(point.pulling(cotangent)).gradient if has_plain else None

    gap = np.nan_to_num(np.abs(got - baseline(point.cotangent))) * ~tolerance.ignored
    if outside := around.outside(gap, baseline, plain):
        cotangent, nearest = outside
        got = subject.rule(point.pulling(cotangent)).gradient
        if _is_chained(tolerance, point.pulling(cotangent), got):
            return valid
        wrong = np.abs(got - nearest) > 0.1 * np.abs(got - nearest).max()
        return Verdict(
            Kind.KINK, point.pulling(cotangent), got, nearest, wrong & ~tolerance.ignored
        )
    return valid


def _is_chained(tolerance: Tolerance, point: Point, got: Vector) -> bool:
    """Whether this is what the chain rule gives with all of a layer's units on, or all off.

    No nearby input may do that, yet it is what `relu(x @ w)` gives in every library.
    """
    nudged = tolerance.subject.nudged
    sides = (nudged(point, np.full(NOISE_SITES, s)) for s in (-1e-30, 1e-30) if nudged)
    return any(np.allclose(got, side.gradient, 1e-3, tolerance.floor(point)) for side in sides)
