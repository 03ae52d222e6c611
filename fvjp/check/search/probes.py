"""The inputs to try: the example, and the kinds of input on which rules go wrong."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace

import jax.numpy as jnp
import numpy as np

from fvjp._jax import jaxprs
from fvjp.check.search.discrete import variations
from fvjp.check.trace.options import Bounds
from fvjp.check.trace.points import Point, Vector, draw_cotangent, join
from fvjp.check.trace.subject import Subject

Change = Callable[[Vector], Vector]

MAX_THRESHOLDS = 12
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
    """So far from unit scale that digits lost to cancellation are worth a note, and no more."""


class Search:
    """Makes the probes, each from the example, so that most stay inside an implicit domain."""

    def __init__(
        self,
        subject: Subject,
        example: Point,
        names: Sequence[str],
        domains: Sequence[Bounds | None],
        rng: np.random.Generator,
    ) -> None:
        self.subject, self.example, self.names = subject, example, names
        self.domains, self.rng = domains, rng
        finite = np.nan_to_num(example.x, nan=1.0, posinf=1.0, neginf=-1.0)
        self.base = subject.inputs.split(finite)
        dtypes = subject.inputs.dtypes + subject.outputs.dtypes
        self.largest = min(float(jnp.finfo(dtype).max) for dtype in dtypes)

    def ordinary(self) -> Iterator[Probe]:
        """Inputs of unit scale: they show what size of gradient is usual."""
        rng = self.rng
        yield self._probe("random inputs", lambda a: rng.normal(size=a.shape))
        yield self._probe("inputs between 0 and 1", lambda a: rng.uniform(0.05, 0.95, a.shape))
        yield self._probe("inputs near the example", lambda a: a * rng.uniform(0.8, 1.2, a.shape))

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

    def hard(self) -> Iterator[Probe]:
        for name, fixed in variations(self.subject, self.example.fixed):
            yield Probe(name, replace(self.example, fixed=fixed))
        for chosen, where in self._targets():
            for name, change in self._signs().items():
                yield self._probe(name + where, change, chosen)
            for name, change in self._kinks(everywhere=not where).items():
                yield self._probe(name + where, change, chosen, special=True)
        yield from self._ties_between_arguments()
        yield from self._thresholds()
        for chosen, where in self._targets():
            for name, change in self._scales(everywhere=not where).items():
                yield self._probe(name + where, change, chosen)
        for name, scale in {"huge": self.largest**0.65, "minute": self.largest**-0.65}.items():
            yield self._probe(f"{name} inputs (about {scale:.0e})", self._sized(scale))

    def _targets(self) -> list[tuple[Sequence[int] | None, str]]:
        """All the arrays at once, then each alone, or for a whole model a few groups."""
        count = len(self.base)
        groups = np.array_split(self.rng.permutation(count), 3) if count > 4 else None
        parts = [[i] for i in range(count)] if groups is None else [sorted(g) for g in groups]
        named = [(p, f" in {self.names[p[0]] if len(p) == 1 else 'some arrays'}") for p in parts]
        return [(None, ""), *(named if count > 1 else [])]

    def _signs(self) -> dict[str, Change]:
        return {
            "the other sign": np.negative,
            "negative inputs": lambda a: -np.abs(a),
            "positive inputs": np.abs,
        }

    def _kinks(self, everywhere: bool) -> dict[str, Change]:
        changes: dict[str, Change] = {
            "one zero": lambda a: np.where(self._one(a), 0, a),
            "several zeros": lambda a: np.where(self._some(a), 0, a),
            "a row of zeros": lambda a: np.where(self._line(a, -1), 0, a),
            "all zeros": np.zeros_like,
            "a two-way tie for the largest": lambda a: self._tie(a, np.argmax, -1),
            "many-way ties": self._few_values,
            "small integers": lambda a: np.copysign(self.rng.integers(1, 4, a.shape), a),
        }
        if not everywhere:
            return changes
        return changes | {
            "a column of zeros": lambda a: np.where(self._line(a, 0), 0, a),
            "a two-way tie for the smallest": lambda a: self._tie(a, np.argmin, -1),
            "a two-way tie down the columns": lambda a: self._tie(a, np.argmax, 0),
            "ties in magnitude": lambda a: np.copysign(self._few_values(np.abs(a)), a),
            "a repeated row": lambda a: np.concatenate([a[-1:], a[1:]]) if a.ndim else a,
            "equal entries": lambda a: np.full_like(a, a.max()),
            "zeros among negative inputs": lambda a: np.where(self._some(a), 0, -np.abs(a)),
            "halves and integers": lambda a: self.rng.integers(-4, 5, a.shape) / 2,
            "zeros and ones": lambda a: self._some(a) * 1.0,
        }

    def _scales(self, everywhere: bool) -> dict[str, Change]:
        rng = self.rng
        changes: dict[str, Change] = {
            "inputs of about 10": self._sized(10),
            "large inputs (about 100)": self._sized(100),
            "small inputs (about 1e-3)": self._sized(1e-3),
            "tiny inputs (about 1e-6)": self._sized(1e-6),
        }
        if not everywhere:
            return changes
        return changes | {
            "inputs of about 3": lambda a: 3 * rng.normal(size=a.shape),
            "inputs of about 40": self._sized(40),
            "large positive inputs": lambda a: rng.uniform(100, 200, a.shape),
            "large negative inputs": lambda a: -rng.uniform(100, 200, a.shape),
            "very large inputs (about 1e4)": self._sized(1e4),
            "the example times 1000": lambda a: a * 1e3 if np.abs(a).max() < 1e3 else a,
            "the example over 1000": lambda a: a / 1e3 if np.abs(a).max() > 1e-2 else a,
            "mixed magnitudes": lambda a: np.copysign(10 ** rng.uniform(-3, 2, a.shape), a),
            "a large common offset": lambda a: a + 1e3,
            "inputs just below 1": lambda a: 1 - 1e-3 * rng.uniform(1, 2, a.shape),
        }

    def _sized(self, scale: float) -> Change:
        return lambda a: np.copysign(scale * self.rng.uniform(1, 2, a.shape), a)

    def _one(self, a: Vector) -> Vector:
        return (np.arange(a.size) == self.rng.integers(a.size)).reshape(a.shape)

    def _some(self, a: Vector) -> Vector:
        return self._one(a) | (self.rng.random(a.shape) < 0.4)

    def _line(self, a: Vector, axis: int) -> Vector:
        return np.asarray(self._one(a).any(axis, keepdims=True) if a.ndim else True)

    def _tie(self, a: Vector, find: Callable[..., Vector], axis: int) -> Vector:
        """Each line's extreme entry, copied to its neighbour."""
        if not a.ndim:
            return a
        tied, where = a.copy(), find(a, axis, keepdims=True)
        neighbour = np.where((where ^ 1) < a.shape[axis], where ^ 1, np.maximum(where - 1, 0))
        np.put_along_axis(tied, neighbour, np.take_along_axis(a, where, axis), axis)
        return tied

    def _few_values(self, a: Vector) -> Vector:
        return np.where(self.rng.random(a.shape) < 0.5, a.max(), a.min())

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
                f"ties between {pair}": np.where(self._some(own), copy, own),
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
                return np.where(self._some(a), value, a)

            for side, low, high in (("inside", 0.7, 0.999), ("beyond", 1.001, 1.4)):

                def beside(a: Vector, ends: Bounds = (low, high), value: float = value) -> Vector:
                    return value * self.rng.uniform(*ends, a.shape)

                yield self._probe(f"inputs just {side} {value:g}", beside)
            yield self._probe(f"inputs equal to {value:g}", exactly, special=True)
        # With the rest at zero, a difference or a norm is at the threshold too.
        alone = [np.zeros_like(a) for a in self.base]
        if self.base[0].size:
            alone[0] = c * self._one(self.base[0])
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
        inputs, outputs = self.subject.inputs, self.subject.outputs
        rounded = inputs.split(inputs.rounded(join(arrays)))
        x = inputs.rounded(join(list(map(confine, rounded, self.base, self.domains))))
        x += 0.0  # No negative zeros, which mean different things to different libraries.
        size = np.abs(x[x != 0])
        reach = max(size.max(), 1 / np.median(size[:: 1 + size.size // 999])) if size.size else 1
        point = Point(
            x, outputs.rounded(draw_cotangent(outputs.size, self.rng)), self.example.fixed
        )
        extreme = bool(reach**4 > self.largest)
        return Probe(name, point, special, extreme, remote=bool(np.ptp(x) > 500 or reach > 1e4))


def confine(array: Vector, example: Vector, domain: Bounds | None) -> Vector:
    """Move what lies outside an open interval into it. Equal values stay equal."""
    if domain is None:
        return array
    low, high = domain
    if np.isfinite(high - low):
        moved = low + (high - low) * (0.02 + 0.96 * (np.abs(array) * 0.618 % 1))
    else:
        moved = 2 * (low if np.isfinite(low) else high) - array
    moved = np.where((low < moved) & (moved < high), moved, example)
    return np.where((low < array) & (array < high), array, moved)
