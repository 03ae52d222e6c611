"""Finite differences, for a forward that autodiff cannot be trusted with.

They run along a few directions, so their cost does not grow with the number of inputs.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from fvjp.check.trace.points import Point, Vector, magnitudes
from fvjp.check.trace.subject import Subject

FIRST_STEP, STEP_RATIO = 2.0**-4, 4.0
ENTRY_BY_ENTRY = 6
"""Up to this many entries, an array is measured along each of them."""
REPORTED_ENTRIES = 24
"""Up to this many entries, an array with a fault is measured in full for the report."""


class Measurement(NamedTuple):
    """What is missing from a claimed gradient: 0 where confirmed, NaN where not measured."""

    correction: Vector
    wrong: Vector
    decided: bool


class Differences:
    def __init__(self, subject: Subject, value_scale: Vector, rtol: float) -> None:
        self.subject, self.value_scale, self.rtol = subject, value_scale, rtol
        self.coarse = subject.resolution > 1e-10
        self.steps = FIRST_STEP / STEP_RATIO ** np.arange(9 if self.coarse else 14)

    def _quotients(
        self, point: Point, claim: Vector, direction: Vector
    ) -> Iterator[tuple[float, float]]:
        """For each step, the central difference less the claim, and its rounding error."""
        used = point.cotangent != 0
        for step in self.steps:
            ends = [point.x + step * direction, point.x - step * direction]
            if self.coarse:
                ends = [np.float32(end).astype(np.float64) for end in ends]
            high, low = (self.subject.value(point.at(end)).value[used] for end in ends)
            moved = np.nan_to_num(ends[0] - ends[1])
            rest = point.cotangent[used] @ (high - low) - claim @ moved
            # An output that stays put may still be hiding a change below its last digit.
            size = np.abs(point.cotangent[used]) * (np.abs(high) + self.value_scale[used])
            changed = size[high != low]
            rounding = np.linalg.norm(changed) if changed.size else size.max(initial=0)
            yield rest / (2 * step), float(self.subject.resolution * rounding / (2 * step))

    def residual(self, point: Point, claim: Vector, direction: Vector, floor: Vector) -> float:
        """How far the derivative along `direction` is from the claim: 0 if it is not, or NaN."""
        size = float(np.linalg.norm(claim * direction))
        tolerance = 2 * self.rtol * size + float(np.linalg.norm(floor * direction))
        # Beside the whole gradient, since that of one array may be zero but for rounding.
        whole = float(np.linalg.norm(claim * magnitudes(point.x)))
        negligible = (
            1e-3 * size + max(1e-9, 100 * self.subject.resolution * (size < 1e-5 * whole)) * whole
        )
        estimates: list[tuple[float, float]] = []
        previous = np.nan
        for rest, rounding in self._quotients(point, claim, direction):
            # Richardson: the error of a central difference falls with the square of the step.
            estimate = rest + (rest - previous) / (STEP_RATIO**2 - 1)
            # A step that rounding has blurred could agree by chance.
            is_sharp = 2 * rounding <= tolerance + negligible
            if rest == 0 or (is_sharp and abs(estimate) <= tolerance + 2 * rounding):
                return 0.0
            estimates.append((estimate, rounding))
            previous = rest
        # A disagreement counts only if every finer step bears it out.
        for level, (estimate, rounding) in enumerate(estimates[:-2]):
            finer = estimates[level + 1 :]
            if abs(estimate) > tolerance + 8 * rounding and all(
                abs(other - estimate) <= 0.1 * abs(estimate) + 8 * noise for other, noise in finer
            ):
                steady = abs(finer[0][0] - estimate) > 8 * finer[0][1]
                return finer[0][0] if steady else estimate
        return np.nan

    def entry(self, point: Point, claim: Vector, position: int, floor: Vector) -> float:
        """`residual` for one entry of the gradient."""
        direction = np.zeros_like(point.x)
        direction[position] = magnitudes(point.x)[position]
        return self.residual(point, claim, direction, floor) / direction[position]

    def measure(
        self, point: Point, claim: Vector, floor: Vector, rng: np.random.Generator
    ) -> Measurement:
        layout, scale = self.subject.inputs, magnitudes(point.x)
        correction = np.full(layout.size, np.nan)
        for start, end in zip(layout.starts, layout.starts[1:]):
            entries = np.arange(start, end)
            if len(entries) > ENTRY_BY_ENTRY:
                weights = (
                    scale * rng.uniform(0.5, 1, layout.size) * rng.choice([-1, 1], layout.size)
                )
                whole = self._along(point, claim, weights, entries, floor)
                if not abs(whole) > 0:
                    correction[entries] = whole
                    continue
                if len(entries) > REPORTED_ENTRIES:
                    entries = self._narrow_down(point, claim, weights, entries, floor)
                    if len(entries) > 1:  # Too small to measure alone: share the error out.
                        total = self._along(point, claim, weights, entries, floor)
                        correction[entries] = total / (weights[entries] * len(entries))
                        continue
            correction[entries] = [self.entry(point, claim, int(i), floor) for i in entries]
            if end - start > ENTRY_BY_ENTRY and not (np.abs(correction[entries]) > 0).any():
                correction[entries] = whole / (weights[entries] * len(entries))
        measured = layout.per_array(lambda part: not np.isnan(part).all(), correction)
        decided = bool(np.all(measured | (np.array(layout.sizes) == 0)))
        return Measurement(correction, np.abs(correction) > 0, decided)

    def _along(
        self, point: Point, claim: Vector, weights: Vector, entries: Vector, floor: Vector
    ) -> float:
        direction = np.zeros_like(weights)
        direction[entries] = weights[entries]
        return self.residual(point, claim, direction, floor)

    def _narrow_down(
        self, point: Point, claim: Vector, weights: Vector, entries: Vector, floor: Vector
    ) -> Vector:
        """Halve a set of entries for as long as one half still shows the disagreement."""
        while len(entries) > 1:
            halves = np.array_split(entries, 2)
            guilty = (h for h in halves if abs(self._along(point, claim, weights, h, floor)) > 0)
            half = next(guilty, None)
            if half is None:
                break
            entries = half
        return entries
