"""Whether a gradient at a kink is a valid convention.

It is if it lies in the convex hull of the gradients at nearby points. The hull is sampled, so
falling outside the samples proves nothing. A fault needs a witness: a direction along which the
gradient exceeds every nearby one, even those of the points chosen to be the largest along it.
"""

from collections.abc import Callable, Iterator

import numpy as np

from fvjp.check.judge.tolerance import Tolerance
from fvjp.check.trace.points import Point, Result, Vector, magnitudes

MARGIN = 0.05
"""How far outside the hull a gradient must be, as a share of the part that the kink moves."""
ROUNDS = 16


class Neighbourhood:
    """The rule's gradients around a point, where they have been found to be right."""

    def __init__(self, tolerance: Tolerance, point: Point) -> None:
        self.subject, self.point = tolerance.subject, point
        self.floor, self.rng = tolerance.floor(point), tolerance.rng
        self.radius = 1e-3 if self.subject.resolution > 1e-10 else 1e-5
        self.scale, self.size = magnitudes(point.x), len(point.x)
        self.effort = int(np.clip(2e6 / (self.size + len(point.cotangent)), 8, 128))

    def direction(self) -> Vector:
        """Random, and far enough from 0 in every entry to leave a kink there."""
        uniform = self.rng.uniform(-0.5, 0.5, self.size)
        return uniform + np.copysign(0.5, uniform)

    def sample(self, direction: Vector, cotangent: Vector, shrink: float = 1.0) -> Result:
        x = self.point.x + (shrink * self.radius) * self.scale * direction
        return self.subject.rule(Point(x, cotangent, self.point.fixed))

    def ramps(self) -> Iterator[Vector]:
        """Directions that break every tie towards its first entry, or its last."""
        # The steps are uneven, or a matrix would move by one of low rank and keep its ties.
        steps = np.random.default_rng(0).uniform(0.5, 1, self.size).cumsum()
        rising, outward = 0.5 + 0.5 * steps / steps[-1], np.where(self.point.x < 0, -1.0, 1.0)
        for ramp in (rising, rising[::-1], outward * rising):
            yield ramp
            yield -ramp

    def drift(self, cotangent: Vector, value: Vector) -> Vector | None:
        """How much the gradient changes on the way in. None if it diverges or the value jumps."""
        used, rays = cotangent != 0, []
        random = self.direction()
        for ray in (random, -random, np.abs(random), -np.abs(random)):
            shrinks = (10, 1, 0.1) if self.radius > 1e-4 else (10, 0.1, 1e-3)
            far, middle, near = (self.sample(ray, cotangent, shrink) for shrink in shrinks)
            if not all(np.isfinite(r.value[used]).all() for r in (far, middle, near)):
                continue  # The point is on the edge of the domain, and this ray is outside.
            first, last = (
                np.abs(middle.gradient - far.gradient),
                np.abs(near.gradient - middle.gradient),
            )
            if not (last <= 0.5 * first + 1e-4 * np.abs(near.gradient) + 100 * self.floor).all():
                return None
            away, close = np.abs(far.value - value)[used], np.abs(near.value - value)[used]
            rounding = 1e3 * self.subject.resolution * (np.abs(value[used]) + 1e-3)
            if not (close <= 0.5 * away + rounding).all():
                return None
            rays.append(first + last)
        return np.max(rays, axis=0) if rays else None

    def is_mixture(self, got: Vector, plain: Vector | None) -> bool:
        """A quick, sufficient test that the usual conventions pass."""
        vertices: list[Vector] = []
        slack = 1e-3 * np.abs(got) + 1e3 * self.floor
        for ramp in self.ramps():
            gradient = self.sample(ramp, self.point.cotangent).gradient
            if np.isfinite(gradient).all():
                vertices.append(gradient)
                if (np.abs(got - gradient) <= slack).all():
                    return True
        if not vertices:
            return False
        if plain is not None and (np.ptp(vertices, axis=0) > slack).any():
            vertices.append(plain)
        return bool((np.abs(got - nearest(np.array(vertices), got)) <= slack).all())

    def outside(
        self,
        gap: Vector,
        baseline: Callable[[Vector], Vector],
        plain: Callable[[Vector], Vector | None],
    ) -> tuple[Vector, Vector] | None:
        """A cotangent for which the gradient is no subgradient, and the nearest one that is.

        One result at a time: its kink involves few entries, and is most often convex or concave.
        The results tried are those behind the `gap` between the gradient and `baseline`'s.
        """
        suspects = self.rng.permutation(np.flatnonzero(gap > 1e-3 * gap.max()))
        tried = set()
        for position in [int(np.argmax(gap)), *suspects[: self.effort // 16].tolist()]:

            def excess(cotangent: Vector, position: int = position) -> float:
                got = self.subject.rule(self.point.pulling(cotangent)).gradient
                return abs(got[position] - baseline(cotangent)[position])

            cotangent = one_result(self.point.cotangent, excess)
            if (result := int(np.argmax(np.abs(cotangent)))) in tried:
                continue
            tried.add(result)
            valid = self._separate(cotangent, plain(cotangent))
            if valid is not None:
                return cotangent, valid
        return None

    def _has_flipped_signs(self, value: Vector) -> bool:
        """Whether a result is the negative of what it is nearby, as a factorization's can be.

        That is a jump, although the results that are 0 do not show it.
        """
        near = np.array([self.sample(ramp, self.point.cotangent).value for ramp in self.ramps()])
        return bool((np.abs(near + value) < 1e-2 * np.abs(value)).all(0).any())

    def _separate(self, cotangent: Vector, plain: Vector | None) -> Vector | None:
        value, got = self.subject.rule(self.point.pulling(cotangent))
        drift = self.drift(cotangent, value)
        if drift is None:
            return None
        if plain is not None and np.allclose(got, plain) and self._has_flipped_signs(value):
            return None

        def gradients(directions: Iterator[Vector]) -> Iterator[Vector]:
            for direction in directions:
                near = self.sample(direction, cotangent)
                if np.isfinite(near.value @ cotangent) and np.isfinite(near.gradient).all():
                    yield near.gradient

        vertices = [*gradients(self.ramps()), *gradients(self.direction() for _ in range(4))]
        if not vertices:
            return None
        slack = 1e-3 * np.abs(got) + 1e3 * self.floor + 2 * drift
        if plain is not None and np.isfinite(plain).all() and (np.ptp(vertices, 0) > slack).any():
            vertices.append(plain)
        for _ in range(ROUNDS):
            closest = nearest(np.array(vertices), got)
            witness = np.where(np.abs(got - closest) > slack, got - closest, 0.0)
            if not witness.any():
                return None
            witness /= np.abs(witness).max()
            moved = np.ptp([*vertices, got], axis=0) > slack
            size = max(np.abs(got[moved]).sum(), np.abs(closest[moved]).sum())
            bar = got @ witness - MARGIN * size
            if max(vertex @ witness for vertex in vertices) > bar:
                return None
            rivals = gradients(self._towards(witness, vertices[0], cotangent))
            rival = next((gradient for gradient in rivals if gradient @ witness > bar), None)
            if rival is None:
                return closest
            if plain is not None and np.isfinite(plain).all():
                vertices.append(plain)
            vertices.append(rival)
        return None

    def _towards(self, witness: Vector, above: Vector, cotangent: Vector) -> Iterator[Vector]:
        """Directions whose gradients are likely to be the largest along `witness`."""
        # The witness itself is best for a convex function, and its opposite for a concave one.
        for sign in (1, -1):
            yield sign * witness + 1e-3 * self.direction()
        # In a sum of separate kinks, each entry has its own best side.
        below = self.sample(-np.abs(self.direction()), cotangent).gradient
        yield np.where((above - below) * witness > 0, 1, -1) * np.abs(self.direction())
        for attempt in range(self.effort):
            random = self.rng.uniform(-1, 1, self.size)
            yield (random, random * np.where(witness > 0, 0.1, 1), random + witness)[attempt % 3]


def one_result(cotangent: Vector, score: Callable[[Vector], float]) -> Vector:
    """`cotangent` cut down to one entry, by keeping the half that scores higher."""
    entries = np.flatnonzero(cotangent)

    def only(entries: Vector) -> Vector:
        kept = np.zeros_like(cotangent)
        kept[entries] = cotangent[entries]
        return kept

    while len(entries) > 1:
        entries = max(np.array_split(entries, 2), key=lambda half: score(only(half)))
    return only(entries)


def nearest(vertices: Vector, target: Vector) -> Vector:
    """The point of the vertices' convex hull that is nearest to `target`."""
    from scipy.optimize import nnls

    offsets = vertices - target
    offsets /= np.abs(offsets).max() or 1.0
    # The Gram matrix's root stands in for the offsets, which may have a million entries each.
    spectrum, basis = np.linalg.eigh(offsets @ offsets.T)
    root = (basis * np.sqrt(np.maximum(spectrum, 0) / (spectrum.max() or 1.0))).T
    goal = np.append(np.zeros(len(root)), 1.0)
    weights, _ = nnls(np.vstack([root, np.ones(len(root))]), goal, maxiter=100 * len(root))
    return (weights / weights.sum()) @ vertices
