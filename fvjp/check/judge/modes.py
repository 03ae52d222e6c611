"""The rules under `vmap` and in forward mode, held to what they give in plain reverse mode."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np

from fvjp._jax import ClosedJaxpr, jaxprs
from fvjp.check.judge.comparison import Comparison
from fvjp.check.judge.kinks import one_result
from fvjp.check.judge.verdict import Outcome, Verdict
from fvjp.check.trace.kinds import Kind
from fvjp.check.trace.points import Point, Result, Vector, draw_cotangent, join, magnitudes
from fvjp.check.trace.programs import NO_NOISE, Compiled

MEASURED_ENTRIES = 36
"""Of an array that forward mode gets wrong, for the report. Each takes a run."""


class Batch:
    """The gradient of a `vmap` over the inputs that have an axis.

    If none has, it is a `vmap` of the backward over its cotangents, as in `jax.jacrev`.
    """

    def __init__(self, comparison: Comparison, axes: Sequence[int | None], size: int) -> None:
        self._comparison, self._axes, subject = comparison, axes, comparison.subject
        if any(axis is not None for axis in axes):
            jaxpr = jaxprs.with_gradient(jaxprs.batched(subject.fine, axes, size), subject.count)
            self._gradient_axes = axes[: subject.count]
        else:
            each = [*axes, *[0] * len(subject.outputs.sizes)]
            jaxpr = jaxprs.batched(subject.fine_gradient, each, size)
            self._gradient_axes = [0] * subject.count
        self._run = subject.compile_in_float64(jaxprs.strip(jaxpr))

    def judge(self, points: Sequence[Point]) -> Verdict:
        """The verdict on the last of a batch of points, which all share its unmapped inputs."""
        comparison, subject, point = self._comparison, self._comparison.subject, points[-1]
        mapped = subject.inputs.per_entry(
            [axis is not None for axis in self._axes[: subject.count]]
        )
        live = ~comparison.tolerance.masked
        lanes = [
            Point(np.where(mapped, p.x, point.x), live * p.cotangent, point.fixed) for p in points
        ]
        *others, want = map(subject.rule, lanes)
        got, point = self._last_lane(lanes, others), lanes[-1]
        if not all(np.isfinite(each.gradient).all() for each in (*others, want)):
            return Verdict(Outcome.SKIPPED, point)
        for part, kind in enumerate((Kind.VALUE, Kind.GRADIENT)):
            wrong = comparison.differs(point, got, want, part)
            if not np.isfinite(got[part][wrong]).all() and _branches(subject.fine):
                return Verdict(Outcome.AUTODIFF, point)  # `vmap` runs both branches of a `cond`.
            if wrong.any():
                return Verdict(kind, point, got[part], want[part], wrong)
        return Verdict(Outcome.AGREES, point, got.gradient, want.gradient, wrong)

    def _last_lane(self, lanes: Sequence[Point], others: Sequence[Result]) -> Result:
        subject = self._comparison.subject
        inputs = zip(*([*subject.inputs.split(p.x), *p.fixed] for p in lanes))
        args = [x[-1] if axis is None else np.stack(x, axis) for x, axis in zip(inputs, self._axes)]
        cotangents = map(np.stack, zip(*(subject.outputs.split(p.cotangent) for p in lanes)))
        results = self._run(NO_NOISE, *args, *cotangents)
        shares = subject.inputs.split(sum((each.gradient for each in others), 0 * lanes[0].x))
        gradients = [
            g - share if axis is None else np.take(g, -1, axis)
            for g, share, axis in zip(results[-subject.count :], shares, self._gradient_axes)
        ]
        return Result(join([y[-1] for y in results[: -subject.count]]), join(gradients))


def _branches(jaxpr: ClosedJaxpr) -> bool:
    return "cond" in jaxprs.primitive_names(jaxpr)


class ForwardMode:
    """`jax.jvp` with respect to each group of inputs alone, so the others' tangents are zeros."""

    def __init__(self, comparison: Comparison, groups: Sequence[Sequence[int]]) -> None:
        self._comparison, self._subject, self._groups = comparison, comparison.subject, groups
        self._rules = self._compile(self._subject.fine)

    def judge(self, point: Point) -> Verdict:
        subject, tolerance = self._subject, self._comparison.tolerance
        point = point.pulling(point.cotangent * ~tolerance.masked)
        value, want = subject.rule(point)
        if not tolerance.finite(value):
            return Verdict(Outcome.SKIPPED, point)
        direction = magnitudes(point.x) * draw_cotangent(len(want), np.random.default_rng(0))
        direction *= ~tolerance.ignored
        noise = tolerance.floor(point) + 4e-6 * tolerance.sensitivity(subject.rule, point).gradient
        # Each mode of an implicit rule has a solver of its own.
        rtol = max(self._comparison.rtol, 1e-2 * subject.is_adaptive)
        for i, pushed in enumerate(self._push(self._rules, point, direction)):
            chosen = subject.inputs.only(*self._groups[i])
            along, slope = direction[chosen], want[chosen]
            slack = np.linalg.norm(along * (2 * rtol * np.abs(slope) + noise[chosen]))
            if not np.isfinite(slope).all() or abs(pushed - slope @ along) <= 2 * slack:
                continue
            if (
                np.isfinite(pushed)
                or not self._autodiff
                or np.isfinite(self._push(self._autodiff, point, direction)[i])
            ):
                return self._located(point, direction * chosen, want, i)
        return Verdict(Outcome.AGREES, point, want, want, np.zeros(len(want), bool))

    def _located(self, point: Point, direction: Vector, want: Vector, group: int) -> Verdict:
        def error(along: Vector) -> float:
            pushed = self._push(self._rules, point, along)[group]
            return float(np.nan_to_num(abs(pushed - np.nan_to_num(want) @ along), nan=np.inf))

        worst = int(np.argmax(np.abs(one_result(direction, error))))
        got, wrong = np.full(len(want), np.nan), np.arange(len(want)) == worst
        for entry in {worst, *np.flatnonzero(direction)[:MEASURED_ENTRIES]}:
            got[entry] = self._push(self._rules, point, 1.0 * (np.arange(len(want)) == entry))[
                group
            ]
        return Verdict(
            Kind.GRADIENT if np.isfinite(got[worst]) else Kind.NAN, point, got, want, wrong
        )

    def _compile(self, jaxpr: ClosedJaxpr) -> Compiled:
        return self._subject.compile_in_float64(
            jaxprs.strip(jaxprs.with_tangents(jaxpr, self._groups))
        )

    @cached_property
    def _autodiff(self) -> Compiled | None:
        return None if self._subject.plain_jaxpr is None else self._compile(self._subject.stripped)

    def _push(self, run: Compiled, point: Point, direction: Vector) -> list[Any]:
        """For each group, the product of the results' tangents with the cotangent."""
        split, used = self._subject.inputs.split, point.cotangent != 0
        tangents = join(run(NO_NOISE, *split(point.x), *point.fixed, *split(direction)))
        return list(tangents.reshape(len(self._groups), -1)[:, used] @ point.cotangent[used])
