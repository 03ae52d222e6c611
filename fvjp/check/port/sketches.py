"""A few hundred numbers that stand for an array, so that a model's arrays need not be kept."""

from functools import cache
from typing import Any

import numpy as np

from fvjp.check.trace.points import Vector

BUCKETS, ROWS = 509, 257


@cache
def _signs() -> Vector:
    return np.random.default_rng(0).choice([-1.0, 1.0], (ROWS, BUCKETS))


def sketch(array: Any) -> Vector:
    """A count sketch: it is linear, and keeps norms to a few percent. A small array is its own."""
    flat, total = np.ravel(array), np.zeros(BUCKETS)
    for block, start in enumerate(range(0, flat.size, ROWS * BUCKETS)):
        part = _finite(flat[start : start + ROWS * BUCKETS])
        rows = np.pad(part, (0, -part.size % BUCKETS)).reshape(-1, BUCKETS)
        # Each block has other signs, so that equal blocks neither cancel nor pile up.
        total += (
            np.roll((rows * _signs()[: len(rows)]).sum(0), block) * _signs()[block % ROWS, ::-1]
        )
    return total


def _finite(part: Vector) -> Vector:
    """In float64, with a complex number as one real, and 0 for what a mask has made infinite."""
    part = part.real + 0.7 * part.imag if np.iscomplexobj(part) else part
    return np.nan_to_num(part.astype(np.float64), nan=1e30, posinf=0, neginf=0)


def moments(array: Any) -> Vector:
    """The mean and the root mean square, which no layout and no repetition changes."""
    flat, sums = np.ravel(array), np.zeros(2)
    for start in range(0, flat.size, ROWS * BUCKETS):
        part = _finite(flat[start : start + ROWS * BUCKETS])
        sums += part.sum(), np.square(part).sum()
    return np.array([sums[0] / flat.size, np.sqrt(sums[1] / flat.size)])


def distance(a: Vector, b: Vector) -> float:
    return float(np.linalg.norm(a - b))
