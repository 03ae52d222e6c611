"""What counts as a small difference for one function."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol, Self

import numpy as np

from fvjp._jax.jaxprs import NOISE_SITES
from fvjp.check.trace.points import Layout, Point, Result, Vector, draw_cotangent, magnitudes
from fvjp.check.trace.subject import Subject

FLOOR = 1e-6
"""An error below this share of the usual gradient cannot matter."""
JITTER, JITTER_DRAWS = 2.0**-40, 6


class Program(Protocol):
    resolution: float

    def __call__(self, point: Point, noise: Vector = ...) -> Result: ...


@dataclass(frozen=True)
class Tolerance:
    subject: Subject
    example: Point
    masked: Vector
    """The results that are infinite for the example, such as a masked logit, and meant to be."""
    usual_value: Vector
    usual_gradient: Vector
    unsaturated_gradient: Vector
    ignored: Vector
    """The entries that are not judged, since their fault is known already."""
    rng: np.random.Generator
    origin: "Tolerance | None"
    """That of the user's example, if this is at another shape or option."""

    @classmethod
    def of(
        cls, subject: Subject, usual: Sequence[Point], seed: int, origin: "Tolerance | None"
    ) -> Self:
        """`usual` are the example, then points of unit scale: they set what is negligible."""
        results = [subject.rule(point) for point in usual]
        masked = np.isinf(results[0].value)
        value = cls._usual(subject.outputs, [r.value for r in results])
        gradient = cls._usual(subject.inputs, [r.gradient for r in results])
        if origin:  # A wider layer may saturate at every point, and leave only rounding to compare.
            originals = origin.subject.inputs.per_array(np.mean, origin.usual_gradient)
            gradient = np.maximum(gradient, FLOOR * subject.inputs.per_entry(originals))
        # A saturated example makes the usual gradient tiny, but not the rounding of its terms.
        at_unit_scale = cls._usual(subject.inputs, [r.gradient for r in results[1:3] or results])
        unsaturated = np.maximum(gradient, at_unit_scale)
        ignored, rng = np.zeros(subject.inputs.size, bool), np.random.default_rng(seed)
        masked &= ~masked.all()
        return cls(subject, usual[0], masked, value, gradient, unsaturated, ignored, rng, origin)

    def is_example(self, point: Point) -> bool:
        return self.origin is None and np.array_equal(point.x, self.example.x)

    @staticmethod
    def _usual(layout: Layout, vectors: Sequence[Vector]) -> Vector:
        sizes = np.array(
            [layout.per_array(np.mean, np.abs(np.where(np.isinf(v), 0, v))) for v in vectors]
        )
        finite = (np.sort(column[np.isfinite(column)]) for column in sizes.T)
        return layout.per_entry([c[(len(c) - 1) // 2] if len(c) else 0.0 for c in finite])

    def floor(self, point: Point) -> Vector:
        return FLOOR * np.abs(point.cotangent).max(initial=0) * self.usual_gradient

    def finite(self, value: Vector) -> bool:
        return bool((np.isfinite(value) | self.masked).all())

    def sensitivity(self, program: Program, point: Point, steps: bool = True) -> Result:
        """How far each entry moves, per unit of relative error in the inputs and in each step."""
        # A step that keeps its own dtype would round a smaller change away.
        jitter = max(JITTER, 4 * program.resolution)
        worst = [np.zeros(len(point.cotangent)), np.zeros(len(point.x))]
        for _ in range(JITTER_DRAWS):
            x, cotangent, noise = (
                self.rng.uniform(-jitter, jitter, size)
                for size in (len(point.x), len(point.cotangent), NOISE_SITES)
            )
            # Both runs are on the same side of a kink, so its jump is not taken for rounding.
            once, twice = (
                program(
                    Point(
                        point.x * (1 + k * x), point.cotangent * (1 + k * cotangent), point.fixed
                    ),
                    1 + k * steps * noise,
                )
                for k in (1, 2)
            )
            worst = [np.fmax(w, np.abs(a - b) / jitter) for w, a, b in zip(worst, once, twice)]
        return Result(*worst)

    def nearby(self, point: Point, radius: float) -> list[Point]:
        """Points on either side that are on no kink, and within the domain if any is."""
        step = radius * magnitudes(point.x) * draw_cotangent(len(point.x), self.rng)
        for steps in ((step, -step), (np.abs(step), -np.abs(step))):
            points = (point.at(point.x + s) for s in steps)
            if inside := [p for p in points if self.finite(self.subject.rule(p).value)]:
                return inside
        return []
