"""A norm's statistics, from the deviations of its entries from one of them."""

import math

import numpy as np

from fvjp._backends.native.runtime import (
    LANES,
    Buffer,
    Result,
    Vector,
    compiled,
    doubles,
    load,
)
from fvjp._ops.layers.standardize import Statistics


@compiled
def add_moments(row: Buffer, origin: float, sums: Vector, squares: Vector) -> tuple[Vector, Vector]:
    more_squares = doubles(0)
    for i in range(0, len(row), 2 * LANES):
        even = doubles(load(row, i, origin)) - origin
        odd = doubles(load(row, i + LANES, origin)) - origin
        sums += even + odd
        squares += even * even
        more_squares += odd * odd
    return sums, squares + more_squares


@compiled
def record(
    found: Statistics, at: int, origin: float, shift: float, square: float, eps: float
) -> None:
    """From the mean of the deviations from `origin`, and that of their squares."""
    var = square - shift * shift
    found.pivot[at] = origin + shift
    found.rest[at] = (np.float64(origin) - found.pivot[at]) + shift
    found.scale[at] = 1 / math.sqrt(var + eps)
    found.var[at] = var


@compiled
def normalized(row: Buffer, i: int, pivot: float, rest: float, scale: float) -> Vector:
    return ((load(row, i, pivot) - pivot) - rest) * scale


def statistics_for(groups: int) -> Statistics:
    each: Buffer = Result((groups,))
    return Statistics(each, each, each, each)
