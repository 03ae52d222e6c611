"""Inputs and results as flat float64 vectors."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

Vector = NDArray[Any]
EXAMPLE = "the example"
"""What a report calls the point that the user gave."""


class Layout:
    """How a list of arrays lies in one flat vector."""

    def __init__(self, avals: Sequence[Any]) -> None:
        self.shapes = [tuple(aval.shape) for aval in avals]
        self.dtypes = [np.dtype(aval.dtype) for aval in avals]
        self.sizes = [int(np.prod(shape)) for shape in self.shapes]
        self.starts = np.cumsum([0, *self.sizes])
        self.size = int(self.starts[-1])

    def split(self, vector: Vector) -> list[Vector]:
        bounds = zip(self.starts, self.starts[1:], self.shapes)
        return [vector[start:end].reshape(shape) for start, end, shape in bounds]

    def arrays(self, vector: Vector) -> list[Vector]:
        """The arrays in their own dtypes."""
        return [part.astype(dtype) for part, dtype in zip(self.split(vector), self.dtypes)]

    def rounded(self, vector: Vector) -> Vector:
        return join(self.arrays(vector))

    def per_array(self, statistic: Callable[[Vector], Any], vector: Vector) -> Vector:
        """One number for each array."""
        return np.array([statistic(part) if part.size else 0 for part in self.split(vector)])

    def per_entry(self, numbers: Any) -> Vector:
        """Each array's number, at every one of its entries."""
        return np.repeat(numbers, self.sizes)

    def only(self, *arrays: int) -> Vector:
        """True at the entries of these arrays."""
        return self.per_entry([i in arrays for i in range(len(self.sizes))])

    def locate(self, position: int) -> tuple[int, tuple[int, ...]]:
        """Which array holds this entry of the vector, and where."""
        leaf = int(np.searchsorted(self.starts, position, side="right")) - 1
        index = np.unravel_index(position - self.starts[leaf], self.shapes[leaf])
        return leaf, tuple(map(int, index))


def join(arrays: Sequence[Any]) -> Vector:
    return np.concatenate([np.zeros(0), *(np.asarray(a, np.float64).ravel() for a in arrays)])


@dataclass(frozen=True)
class Point:
    """The float inputs, the cotangent, and the inputs that have no gradient."""

    x: Vector
    cotangent: Vector
    fixed: Sequence[Any] = ()

    def at(self, x: Vector) -> Self:
        return replace(self, x=x)

    def pulling(self, cotangent: Vector) -> Self:
        return replace(self, cotangent=cotangent)


class Result(NamedTuple):
    value: Vector
    gradient: Vector


def draw_cotangent(size: int, rng: np.random.Generator) -> Vector:
    """Of either sign, and never so small as to hide a result."""
    uniform = rng.uniform(-1, 1, size)
    return uniform + np.copysign(0.5, uniform)


def magnitudes(x: Vector) -> Vector:
    """The scale on which to move each entry: its own, or for a zero that of the others."""
    size = np.where(np.isfinite(x), np.abs(x), 0.0)
    nonzero = size[size > 0]
    return np.where(size > 0, size, min(1.0, nonzero.mean()) if nonzero.size else 1.0)
