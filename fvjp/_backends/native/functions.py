"""Functions of vectors that several loops need."""

import math

from fvjp._backends.native.runtime import (
    LANES,
    Buffer,
    Vector,
    compiled,
    floats,
    highest,
    load,
    prefetch,
    reinterpreted,
    store,
    where,
)

RUN = 2048
"""Entries that are summed in float32 before the sum goes to a float64, so errors stay small."""

_LOG2_E = 1 / math.log(2)
_LN2_HIGH = 355 / 512
_LN2_LOW = math.log(2) - _LN2_HIGH
_ROUNDER = 1.5 * 2**23 + 127
"""Added to a float32, it leaves the nearest whole number, as an exponent, in the lowest bits."""
_UNDERFLOW = -126 * math.log(2)


@compiled
def exp(x: Vector) -> Vector:
    """For `x ≤ 0` or NaN, within about one rounding."""
    exponent = x * _LOG2_E + _ROUNDER
    whole = exponent - _ROUNDER
    r = (x - whole * _LN2_HIGH) - whole * _LN2_LOW
    # A minimax fit of (eʳ − 1 − r)/r² for |r| ≤ ln(2)/2.
    series = (
        ((0.00138144668 * r + 0.00836878055) * r + 0.0416683942) * r + 0.166665201
    ) * r + 0.499999934
    y = ((series * r + 1) * r + 1) * reinterpreted(reinterpreted(exponent) << 23)
    return where(x < _UNDERFLOW, 0, y)


@compiled
def fetch_next(row: Buffer, i: int) -> None:
    """Has the same entries of the following row fetched, so that memory is busy in every pass."""
    prefetch(row, len(row) + i, 1)


@compiled
def larger(x: Vector, so_far: Vector) -> Vector:
    """Skips a NaN in `x`."""
    return where(x > so_far, x, so_far)


@compiled
def largest(row: Buffer) -> float:
    """Skips NaN."""
    even = odd = floats(-math.inf)
    for i in range(0, len(row), 2 * LANES):
        even = larger(load(row, i, -math.inf), even)
        odd = larger(load(row, i + LANES, -math.inf), odd)
    return highest(larger(even, odd))


@compiled
def fill(row: Buffer, value: float) -> None:
    for i in range(0, len(row), LANES):
        store(row, i, value)


@compiled
def copy(source: Buffer, target: Buffer) -> None:
    """All of `target`, with zeros where `source` is shorter."""
    for i in range(0, len(target), LANES):
        store(target, i, load(source, i))
