"""What counts as a small difference for one function."""

from collections.abc import Callable, Sequence

import numpy as np

from fvjp.check.differences import magnitudes
from fvjp.check.probes import draw_cotangent
from fvjp.check.rewrite import NOISE_SITES
from fvjp.check.subject import Layout, Point, Result, Subject, Vector

FLOOR = 1e-6
"""An error below this share of the usual gradient cannot matter."""
JITTER, JITTER_DRAWS = 2.0**-40, 6

Program = Callable[..., Result]


class Yardstick:
    """`usual` are the example, then points of unit scale: they set what is negligible."""

    def __init__(self, subject: Subject, usual: Sequence[Point], seed: int) -> None:
        self.subject, self.example, self.seed = subject, usual[0], seed
        self.reseed()
        self.ignored = np.zeros(subject.inputs.size, bool)
        """Entries whose fault is known already."""
        results = [subject.rule(point) for point in usual]
        # A result that is infinite for the example, such as a masked logit, is meant to be.
        masked = np.isinf(results[0].value)
        self.masked = masked & ~masked.all()
        self.usual_value = self._usual(subject.outputs, [r.value for r in results])
        self.usual_gradient = self._usual(subject.inputs, [r.gradient for r in results])
        # A saturated example makes the usual gradient tiny, but not the rounding of its terms.
        at_unit_scale = self._usual(subject.inputs, [r.gradient for r in results[1:3] or results])
        self.unsaturated_gradient = np.maximum(self.usual_gradient, at_unit_scale)

    def reseed(self) -> None:
        self.rng = np.random.default_rng(self.seed)

    def is_example(self, point: Point) -> bool:
        return np.array_equal(point.x, self.example.x)

    @staticmethod
    def _usual(layout: Layout, vectors: Sequence[Vector]) -> Vector:
        sizes = np.array(
            [layout.each(np.mean, np.abs(np.where(np.isinf(v), 0, v))) for v in vectors]
        )
        finite = (np.sort(column[np.isfinite(column)]) for column in sizes.T)
        return layout.spread([c[(len(c) - 1) // 2] if len(c) else 0.0 for c in finite])

    def floor(self, point: Point) -> Vector:
        return FLOOR * np.abs(point.cotangent).max(initial=0) * self.usual_gradient

    def finite(self, value: Vector) -> bool:
        return bool((np.isfinite(value) | self.masked).all())

    def sensitivity(self, program: Program, point: Point) -> Result:
        """How far each entry moves, per unit of relative error in the inputs and in each step."""
        worst = [np.zeros(len(point.cotangent)), np.zeros(len(point.x))]
        for _ in range(JITTER_DRAWS):
            x, cotangent, noise = (
                self.rng.uniform(-JITTER, JITTER, size)
                for size in (len(point.x), len(point.cotangent), NOISE_SITES)
            )
            # Both runs are on the same side of a kink, so its jump is not taken for rounding.
            once, twice = (
                program(
                    Point(
                        point.x * (1 + k * x), point.cotangent * (1 + k * cotangent), point.fixed
                    ),
                    1 + k * noise,
                )
                for k in (1, 2)
            )
            worst = [np.fmax(w, np.abs(a - b) / JITTER) for w, a, b in zip(worst, once, twice)]
        return Result(*worst)

    def nearby(self, point: Point, radius: float) -> list[Point]:
        """Points on either side that are on no kink, and within the domain if any is."""
        step = radius * magnitudes(point.x) * draw_cotangent(len(point.x), self.rng)
        for steps in ((step, -step), (np.abs(step), -np.abs(step))):
            points = (point.at(point.x + s) for s in steps)
            if inside := [p for p in points if self.finite(self.subject.rule(p).value)]:
                return inside
        return []
