"""The inputs to try: the example, and the kinds of input on which rules go wrong."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial

import jax.numpy as jnp
import numpy as np

from fvjp._jax import jaxprs
from fvjp.check.search.changes import Change, Changes
from fvjp.check.search.discrete import variations
from fvjp.check.search.region import Region
from fvjp.check.search.structure import degenerate_matrices
from fvjp.check.trace.arguments import to_parts
from fvjp.check.trace.options import Bounds
from fvjp.check.trace.points import Point, Vector, draw_cotangent, join
from fvjp.check.trace.subject import Subject

MAX_THRESHOLDS = 12
FIRST_FEW = 4
"""How many arguments get, each in turn, infinities and degenerate matrices."""
GUARDS = (1e-6, 1e6)
"""A constant beyond these that only the backward uses is a guard, not a threshold to probe."""


@dataclass(frozen=True)
class Probe:
    """A point, and what kind of input it is."""

    name: str
    point: Point
    special: bool = False
    """Built to sit on a kink."""
    extreme: bool = False
    """So large or small that a low power of it leaves the dtype's range."""
    remote: bool = False
    """So far from the example's scale that digits lost to cancellation are worth only a note."""
    infinite: bool = False
    """Holds a −inf that the example does not."""


class Search:
    """Makes the probes, each from the example, so that most stay inside an implicit domain."""

    def __init__(
        self, subject: Subject, example: Point, region: Region, rng: np.random.Generator
    ) -> None:
        self.subject, self.example, self.region, self.rng = subject, example, region, rng
        self.changes = Changes(rng)
        self.names = region.arguments.names
        finite = np.nan_to_num(example.x, nan=1.0, posinf=1.0, neginf=-1.0)
        self.base = subject.inputs.split(finite)
        self.spread = max(4.0, np.ptp(finite))
        dtypes = subject.inputs.dtypes + subject.outputs.dtypes
        self.largest = min(float(jnp.finfo(dtype).max) for dtype in dtypes)

    def ordinary(self) -> Iterator[Probe]:
        """Inputs of unit scale: they show what size of gradient is usual."""
        rng = self.rng
        yield self._probe("random inputs", lambda a: rng.normal(size=a.shape))
        yield self._probe("inputs between 0 and 1", lambda a: rng.uniform(0.05, 0.95, a.shape))
        yield next(self.neighbours())

    def neighbours(self) -> Iterator[Probe]:
        factors = partial(self.rng.uniform, 0.8, 1.2)
        while True:
            yield self._probe("inputs near the example", lambda a: a * factors(a.shape))

    def cotangents(self) -> Iterator[Probe]:
        random, size = self.example.cotangent, self.subject.outputs.size
        single = np.where(np.arange(size) == self.rng.integers(size), random, 0)
        large, tiny = min(1e6, self.largest / 1e3), max(1e-9, 1e3 / self.largest)
        for name, cotangent in {
            "a cotangent of ones": np.ones(size),
            "a negated cotangent": -random,
            "a large cotangent": large * random,
            "a tiny cotangent": tiny * random,
            "a sparse cotangent": random * (self.rng.random(size) < 0.5),
            "a cotangent with one entry": single,
            "a cotangent of zeros": np.zeros(size),
        }.items():
            yield Probe(name, self.example.pulling(self.subject.outputs.rounded(cotangent)))

    def discrete(self) -> Iterator[Probe]:
        for name, fixed in variations(self.subject, self.example.fixed, self.rng):
            yield Probe(name, replace(self.example, fixed=fixed))

    def brief(self) -> Iterator[Probe]:
        """The few that are tried at each other shape and option."""
        ones = np.ones_like(self.example.cotangent)
        alike = self._probe("equal rows", lambda a: _like_first_row(a) if a.ndim else a)
        yield replace(alike, point=alike.point.pulling(ones), special=True)
        yield from self.discrete()
        for name in ("several zeros", "many-way ties"):
            yield self._probe(name, self.changes.kinks(everywhere=False)[name], special=True)

    def hard(self) -> Iterator[Probe]:
        yield from self.discrete()
        yield from self._matrices()
        for chosen, where in self._targets():
            for name, change in self.changes.signs().items():
                yield self._probe(name + where, change, chosen)
            for name, change in self.changes.kinks(everywhere=not where).items():
                yield self._probe(name + where, change, chosen, special=True)
        yield from self._ties_between_arguments()
        yield from self._thresholds()
        yield from self.infinities()
        yield from self._sizes()

    def _sizes(self) -> Iterator[Probe]:
        for chosen, where in self._targets():
            for name, change in self.changes.scales(everywhere=not where).items():
                yield self._probe(name + where, change, chosen)
        for name, scale in {"huge": self.largest**0.65, "minute": self.largest**-0.65}.items():
            yield self._probe(f"{name} inputs (about {scale:.0e})", self.changes.sized(scale))

    def infinities(self) -> Iterator[Probe]:
        """−inf, as a mask puts it into logits. Most often the function is not finite there."""
        if jaxprs.factorizes(self.subject.rule_jaxpr):
            return  # LAPACK may never come back from an infinity.
        for leaf, a in list(enumerate(self.base))[:FIRST_FEW]:
            if not a.size:
                continue
            places = {"one −inf": self.changes.one(a), "several −inf": self.changes.some(a)}
            places["a row of −inf"] = self.changes.line(a, -1)
            for name, other in zip(self.names[:FIRST_FEW], self.base):
                if other is not a and other.shape == a.shape and not other.all():
                    places[f"−inf beside the zeros of {name}"] = other == 0
            for name, mask in zip(self.region.arguments.fixed_names, self.example.fixed):
                if mask.dtype == bool and mask.shape == a.shape:
                    places[f"−inf beside each False of {name}"] = ~np.asarray(mask)
            for name, place in places.items():
                arrays = [np.where(place, -np.inf, a) if b is a else b for b in self.base]
                where = f", in {self.names[leaf]}" if len(self.base) > 1 else ""
                probe = self._assemble(name + where, arrays, special=False)
                if np.isinf(probe.point.x).any():
                    yield replace(probe, extreme=False, infinite=True)

    def _matrices(self) -> Iterator[Probe]:
        wholes = self.region.wholes(join(self.base))
        names = self.region.arguments.leaves.names
        for leaf, a in list(enumerate(wholes))[:FIRST_FEW]:
            if a.ndim > 3 and not jaxprs.factorizes(self.subject.rule_jaxpr):
                continue  # Filters and images are square by chance.
            for name, matrix in degenerate_matrices(a, self.rng):
                arrays = to_parts(matrix if b is a else b for b in wholes)
                where = f" in {names[leaf]}" if len(wholes) > 1 else ""
                yield self._assemble(name + where, arrays, special=True)

    def _targets(self) -> list[tuple[Sequence[int] | None, str]]:
        """All the arrays at once, then each alone, or for a whole model a few groups."""
        count = len(self.base)
        groups = np.array_split(self.rng.permutation(count), 3) if count > 4 else None
        parts = [[i] for i in range(count)] if groups is None else [sorted(g) for g in groups]
        named = [(p, f" in {self.names[p[0]] if len(p) == 1 else 'some arrays'}") for p in parts]
        return [(None, ""), *(named if count > 1 else [])]

    def _ties_between_arguments(self) -> Iterator[Probe]:
        count = min(len(self.base), 4)
        pairs = [(i, j) for i in range(count) for j in range(count) if i != j]
        for source, target in pairs:
            given, own = self.base[source], self.base[target]
            if not 0 < given.size <= own.size or (given.size == own.size and source > target):
                continue
            try:
                copy = np.broadcast_to(given, own.shape)
            except ValueError:  # Rows may still meet, as they do in a table of distances.
                copy = np.resize(given, own.shape)
            pair = f"{self.names[source]} and {self.names[target]}"
            for name, tied in {
                f"ties between {pair}": np.where(self.changes.some(own), copy, own),
                f"equal {pair}": copy,
            }.items():
                arrays = [tied if i == target else a for i, a in enumerate(self.base)]
                yield self._assemble(name, arrays, special=True)
        if len(self.base) > 1:
            yield self._probe("one value in every argument", lambda a: 0 * a + 0.75, special=True)

    def _thresholds(self) -> Iterator[Probe]:
        in_backward = jaxprs.thresholds(self.subject.rule_jaxpr)
        found = [
            *(c for c in jaxprs.thresholds(self.subject.stripped) if 1e-13 < c < 1e13),
            *(c for c in in_backward if GUARDS[0] < c < GUARDS[1]),
        ]
        for c in list(dict.fromkeys(found))[:MAX_THRESHOLDS]:
            yield from self._at_threshold(c)

    def _at_threshold(self, c: float) -> Iterator[Probe]:
        for value in (c, -c):

            def exactly(a: Vector, value: float = value) -> Vector:
                return np.where(self.changes.some(a), value, a)

            for side, low, high in (("inside", 0.7, 0.999), ("beyond", 1.001, 1.4)):

                def beside(a: Vector, ends: Bounds = (low, high), value: float = value) -> Vector:
                    return value * self.rng.uniform(*ends, a.shape)

                yield self._probe(f"inputs just {side} {value:g}", beside)
            yield self._probe(f"inputs equal to {value:g}", exactly, special=True)
        # With the rest at zero, a difference or a norm is at the threshold too.
        alone = [np.zeros_like(a) for a in self.base]
        if self.base[0].size:
            alone[0] = c * self.changes.one(self.base[0])
            yield self._assemble(f"one input of {c:g} among zeros", alone, special=True)

    def _probe(
        self, name: str, change: Change, chosen: Sequence[int] | None = None, special: bool = False
    ) -> Probe:
        arrays = [
            change(a) if a.size and (chosen is None or i in chosen) else a
            for i, a in enumerate(self.base)
        ]
        return self._assemble(name, arrays, special)

    def _assemble(self, name: str, arrays: Sequence[Vector], special: bool) -> Probe:
        x, outputs = self.region.nearest(join(arrays)), self.subject.outputs
        size = np.abs(x[x != 0])
        reach = max(size.max(), 1 / np.median(size[:: 1 + size.size // 999])) if size.size else 1
        point = Point(
            x, outputs.rounded(draw_cotangent(outputs.size, self.rng)), self.example.fixed
        )
        extreme = bool(reach**4 > self.largest)
        remote = bool(np.ptp(x) > 2 * self.spread or reach > 1e4)
        return Probe(name, point, special, extreme, remote)


def _like_first_row(a: Vector) -> Vector:
    """So that the terms of a sum down the rows do not cancel."""
    return np.broadcast_to(a[(0,) * max(1, a.ndim - 1)], a.shape)
