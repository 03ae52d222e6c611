"""Ways to make one float array hard: signs, kinks and scales."""

from collections.abc import Callable

import numpy as np

from fvjp.check.trace.points import Vector

Change = Callable[[Vector], Vector]


class Changes:
    """Tables of changes by name. With `everywhere`, they include those for all arrays at once."""

    def __init__(self, rng: np.random.Generator) -> None:
        self.rng = rng

    def signs(self) -> dict[str, Change]:
        return {
            "the other sign": np.negative,
            "negative inputs": lambda a: -np.abs(a),
            "positive inputs": np.abs,
        }

    def kinks(self, everywhere: bool) -> dict[str, Change]:
        changes: dict[str, Change] = {
            "one zero": lambda a: np.where(self.one(a), 0, a),
            "several zeros": lambda a: np.where(self.some(a), 0, a),
            "a row of zeros": lambda a: np.where(self.line(a, -1), 0, a),
            "all zeros": np.zeros_like,
            "a two-way tie for the largest": lambda a: self._tie(a, np.argmax, -1),
            "many-way ties": self._few_values,
            "small integers": lambda a: np.copysign(self.rng.integers(1, 4, a.shape), a),
        }
        if not everywhere:
            return changes
        return changes | {
            "a column of zeros": lambda a: np.where(self.line(a, 0), 0, a),
            "a two-way tie for the smallest": lambda a: self._tie(a, np.argmin, -1),
            "a two-way tie down the columns": lambda a: self._tie(a, np.argmax, 0),
            "ties in magnitude": lambda a: np.copysign(self._few_values(np.abs(a)), a),
            "a repeated row": lambda a: np.concatenate([a[-1:], a[1:]]) if a.ndim else a,
            "equal entries": lambda a: np.full_like(a, a.max()),
            "zeros among negative inputs": lambda a: np.where(self.some(a), 0, -np.abs(a)),
            "halves and integers": lambda a: self.rng.integers(-4, 5, a.shape) / 2,
            "zeros and ones": lambda a: self.some(a) * 1.0,
        }

    def scales(self, everywhere: bool) -> dict[str, Change]:
        rng = self.rng
        changes: dict[str, Change] = {
            "inputs of about 10": self.sized(10),
            "large inputs (about 100)": self.sized(100),
            "small inputs (about 1e-3)": self.sized(1e-3),
            "tiny inputs (about 1e-6)": self.sized(1e-6),
        }
        if not everywhere:
            return changes
        return changes | {
            "inputs of about 3": lambda a: 3 * rng.normal(size=a.shape),
            "inputs of about 40": self.sized(40),
            "large positive inputs": lambda a: rng.uniform(100, 200, a.shape),
            "large negative inputs": lambda a: -rng.uniform(100, 200, a.shape),
            "very large inputs (about 1e4)": self.sized(1e4),
            "the example times 1000": lambda a: a * 1e3 if np.abs(a).max() < 1e3 else a,
            "the example over 1000": lambda a: a / 1e3 if np.abs(a).max() > 1e-2 else a,
            "mixed magnitudes": lambda a: np.copysign(10 ** rng.uniform(-3, 2, a.shape), a),
            "a large common offset": lambda a: a + 1e3,
            "inputs just below 1": lambda a: 1 - 1e-3 * rng.uniform(1, 2, a.shape),
        }

    def sized(self, scale: float) -> Change:
        return lambda a: np.copysign(scale * self.rng.uniform(1, 2, a.shape), a)

    def one(self, a: Vector) -> Vector:
        return (np.arange(a.size) == self.rng.integers(a.size)).reshape(a.shape)

    def some(self, a: Vector) -> Vector:
        return self.one(a) | (self.rng.random(a.shape) < 0.4)

    def line(self, a: Vector, axis: int) -> Vector:
        return np.asarray(self.one(a).any(axis, keepdims=True) if a.ndim else True)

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
