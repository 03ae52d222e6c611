"""Which pixels each point of a grid blends, and by what weights."""

import itertools
from dataclasses import dataclass
from functools import reduce
from typing import Any, Literal, NamedTuple

import jax.numpy as jnp
from jax import Array

from fvjp._core import (
    Shape,
)
from fvjp._ops.spatial.interpolation import CUBIC_SHARPNESS, cubic_far, cubic_near

Mode = Literal["bilinear", "nearest", "bicubic"]
PaddingMode = Literal["zeros", "border", "reflection"]


class _Tap(NamedTuple):
    """For every point, one of the neighbours that it blends along one dim."""

    entry: Array
    weight: Array
    slope: Any
    """Of the weight, with respect to the point's coordinate in the grid."""


def _clipped(at: Array, size: int) -> tuple[Array, Array]:
    """The coordinate and its slope, which is 0 on the bounds too. NaN goes to the first pixel."""
    inside = (at > 0) & (at < size - 1)
    return jnp.where(inside, at, jnp.where(at > 0, size - 1, 0)), inside


def _padded(at: Array, size: int, padding_mode: PaddingMode, aligned: bool) -> tuple[Array, Array]:
    """Where a coordinate lands once the padding is resolved, and the slope of that."""
    if padding_mode == "zeros":
        return at, jnp.ones_like(at)
    if padding_mode == "border" or size == 1:
        return _clipped(at, size)
    low, span = (0.0, size - 1) if aligned else (-0.5, size)
    sign = jnp.where(at < low, -1, 1)
    extra = jnp.fmod(sign * (at - low), 2 * span)
    back = extra >= span
    at, inside = _clipped(jnp.where(back, 2 * span - extra, extra) + low, size)
    return at, jnp.where(back, -sign, sign) * inside


def _cubic_taps(t: Array) -> list[tuple[Array, Array]]:
    """The weights and slopes of the four neighbours of a point `t` past the second."""
    a = CUBIC_SHARPNESS
    return [
        (cubic_far(1 + t, a), a * (1 - t) * (1 - 3 * t)),
        (cubic_near(t, a), (3 * (a + 2) * t - 2 * (a + 3)) * t),
        (cubic_near(1 - t, a), (2 * (a + 3) - 3 * (a + 2) * (1 - t)) * (1 - t)),
        (cubic_far(2 - t, a), a * t * (2 - 3 * t)),
    ]


def _taps(
    coordinate: Array, size: int, mode: Mode, padding_mode: PaddingMode, aligned: bool
) -> list[_Tap]:
    scale = (size - 1 if aligned else size) / 2
    at = (coordinate + 1) * scale - (0 if aligned else 0.5)
    if mode == "bicubic":
        # Here the padding applies to each neighbour, not to the point.
        left = jnp.floor(at)
        # Far outside, a fused multiply-add leaves its rounding error here, whose cube overflows.
        past = jnp.where(abs(at - left) > 1, 0, at - left)
        return [
            _Tap(_padded(left + step, size, padding_mode, aligned)[0], weight, slope * scale)
            for step, (weight, slope) in enumerate(_cubic_taps(past), -1)
        ]
    at, slope = _padded(at, size, padding_mode, aligned)
    if mode == "nearest":
        return [_Tap(jnp.round(at), jnp.ones_like(at), 0)]
    left, slope = jnp.floor(at), slope.astype(at.dtype) * scale
    return [_Tap(left, 1 - (at - left), -slope), _Tap(left + 1, at - left, slope)]


class Neighbour(NamedTuple):
    """One of the pixels around each point."""

    pixel: Array
    """Its flat index, which is meaningless where it is not `inside` the image."""
    inside: Array
    weight: Array
    slopes: list[Array]
    """Of the weight, with respect to each of the point's coordinates."""


@dataclass(frozen=True)
class Sampler:
    sizes: Shape
    mode: Mode
    padding_mode: PaddingMode
    aligned: bool

    def neighbours(self, grid: Array) -> list[Neighbour]:
        along = [
            _taps(grid[..., -1 - dim], size, self.mode, self.padding_mode, self.aligned)
            for dim, size in enumerate(self.sizes)
        ]
        return [self._neighbour(taps) for taps in itertools.product(*along)]

    def _neighbour(self, taps: tuple[_Tap, ...]) -> Neighbour:
        index, inside = jnp.int32(0), jnp.bool(True)
        for tap, size in zip(taps, self.sizes):
            index = index * size + tap.entry.astype(jnp.int32)
            inside &= (tap.entry >= 0) & (tap.entry < size)
        weight, *slopes = (
            reduce(jnp.multiply, [tap.slope if tap is moved else tap.weight for tap in taps])
            for moved in (None, *reversed(taps))
        )
        return Neighbour(index, inside, weight, slopes)
