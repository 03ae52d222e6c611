"""Sampling an image or a volume at given points, and making those points by an affine map."""

import itertools
import math
from collections.abc import Iterator, Sequence
from functools import reduce
from typing import Any, Literal, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from fvjp._core import Shape, op, require_floating, require_same_dtype, rule
from fvjp._nn.interpolation import CUBIC_SHARPNESS, cubic_far, cubic_near

Mode = Literal["bilinear", "nearest", "bicubic"]
PaddingMode = Literal["zeros", "border", "reflection"]


class _Tap(NamedTuple):
    """For every point, one of the neighbours that it blends along one dim."""

    entry: Array
    weight: Any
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
        return [
            _Tap(_padded(left + step, size, padding_mode, aligned)[0], weight, slope * scale)
            for step, (weight, slope) in enumerate(_cubic_taps(at - left), -1)
        ]
    at, slope = _padded(at, size, padding_mode, aligned)
    if mode == "nearest":
        return [_Tap(jnp.round(at), jnp.ones_like(at), 0)]
    left, slope = jnp.floor(at), slope.astype(at.dtype) * scale
    return [_Tap(left, 1 - (at - left), -slope), _Tap(left + 1, at - left, slope)]


def _corners(grid: Array, sizes: Shape, **options: Any) -> Iterator[tuple[Array, Sequence[_Tap]]]:
    """Each neighbour of the points: its flat index, past the end in the padding, and its taps."""
    along = [_taps(grid[..., -1 - dim], size, **options) for dim, size in enumerate(sizes)]
    for taps in itertools.product(*along):
        index, inside = 0, True
        for tap, size in zip(taps, sizes):
            index = index * size + tap.entry.astype(jnp.int32)
            inside &= (tap.entry >= 0) & (tap.entry < size)
        yield jnp.where(inside, index, math.prod(sizes)), taps


def _product(factors: Sequence[Any]) -> Array:
    return reduce(jnp.multiply, factors)


def _channels_last(x: Array) -> Array:
    return x.reshape(len(x), math.prod(x.shape[1:])).T


def _sample_image(x: Array, grid: Array, **options: Any) -> Array:
    pixels, points = _channels_last(x), grid.reshape(-1, grid.shape[-1])
    terms = [
        pixels.take(index, 0, fill_value=0) * _product([tap.weight for tap in taps])[:, None]
        for index, taps in _corners(points, x.shape[1:], **options)
    ]
    return reduce(jnp.add, terms).T.reshape(len(x), *grid.shape[:-1])


def _image_gradient(g: Array, grid: Array, *, sizes: Shape, **options: Any) -> Array:
    rows, points = _channels_last(g), grid.reshape(-1, grid.shape[-1])
    total = jnp.zeros_like(rows, shape=(math.prod(sizes), len(g)))
    for index, taps in _corners(points, sizes, **options):
        weight = _product([tap.weight for tap in taps])
        total = total.at[index].add(rows * weight[:, None], mode="drop")
    return total.T.reshape(len(g), *sizes)


def _grid_gradient(g: Array, x: Array, grid: Array, **options: Any) -> Array:
    rows, pixels, points = _channels_last(g), _channels_last(x), grid.reshape(-1, grid.shape[-1])
    totals = [0] * grid.shape[-1]
    for index, taps in _corners(points, x.shape[1:], **options):
        overlap = (rows * pixels.take(index, 0, fill_value=0)).sum(1)
        for dim, moved in enumerate(taps):
            factors = [tap.slope if tap is moved else tap.weight for tap in taps]
            totals[dim] += overlap * _product(factors)
    return jnp.stack(totals[::-1], -1).reshape(grid.shape)


@rule(batch=(0, 1))
def _grid_sample(x: Array, grid: Array, **options: Any) -> Array:
    return jax.vmap(lambda x, grid: _sample_image(x, grid, **options))(x, grid)


@_grid_sample.backward
def _(g: Array, y: Array, x: Array, grid: Array, **options: Any) -> tuple[Array, Array | None]:
    dx = jax.vmap(lambda g, grid: _image_gradient(g, grid, sizes=x.shape[2:], **options))(g, grid)
    if options["mode"] == "nearest":
        return dx, None
    return dx, jax.vmap(lambda *image: _grid_gradient(*image, **options))(g, x, grid)


@op
def grid_sample(
    input: Array,
    grid: Array,
    mode: Mode = "bilinear",
    padding_mode: PaddingMode = "zeros",
    align_corners: bool | None = None,
) -> Array:
    """Read `[batch, channels, *sizes]` at the points of `grid`, `[batch, *result's sizes, 2 or 3]`.

    A point is `(x, y)` or `(x, y, z)`, each from −1 to 1 across the input. `"nearest"` rounds a
    half to the even pixel.

    Backward: `g` times each neighbour's weight, added to that neighbour, for `input`; `g` times the
    neighbours times their weights' slopes for `grid`. On a pixel the slope is that towards the next
    one; where the padding clamps a coordinate, on the border too, it is 0.
    """
    require_floating(input=input)
    require_same_dtype(input=input, grid=grid)
    rank = input.ndim - 2
    if rank not in (2, 3) or 0 in input.shape[2:]:
        raise ValueError(
            f"input must have 4 or 5 dims and at least one pixel, but has shape {input.shape}"
        )
    if grid.ndim != input.ndim or (len(grid), grid.shape[-1]) != (len(input), rank):
        raise ValueError(
            f"for input of shape {input.shape}, grid must have shape "
            f"({len(input)}, {'depth, ' * (rank - 2)}height, width, {rank}), not {grid.shape}"
        )
    if mode == "bicubic" and rank == 3:
        raise ValueError(f"mode 'bicubic' needs input with 4 dims, not of shape {input.shape}")
    return _grid_sample(
        input, grid, mode=mode, padding_mode=padding_mode, aligned=bool(align_corners)
    )


def _lattice(sizes: Shape, aligned: bool, like: Array) -> list[Array]:
    """The coordinates `x, y[, z], 1` of the pixels, each shaped to broadcast over a grid."""
    axes = [(2 * np.arange(n) + 1 - n) / max(n - aligned, 1) for n in sizes]
    return [jnp.asarray(axis, like.dtype)[..., None] for axis in (*np.ix_(*axes)[::-1], 1)]


@rule
def _affine_grid(theta: Array, *, sizes: Shape, aligned: bool) -> Array:
    columns = jnp.unstack(jnp.expand_dims(theta, range(1, len(sizes) + 1)), axis=-1)
    return reduce(jnp.add, map(jnp.multiply, columns, _lattice(sizes, aligned, theta)))


@_affine_grid.backward
def _(g: Array, y: Array, theta: Array, *, sizes: Shape, aligned: bool) -> Array:
    spatial = range(1, len(sizes) + 1)
    return jnp.stack([(g * axis).sum(spatial) for axis in _lattice(sizes, aligned, g)], -1)


@op
def affine_grid(theta: Array, size: Sequence[int], align_corners: bool | None = None) -> Array:
    """The grid by which `grid_sample` gives a result of shape `size` under the maps `theta`.

    `theta` is `[batch, 2, 3]` for images and `[batch, 3, 4]` for volumes.

    Backward: `g` times the unmapped points, summed over the grid.
    """
    require_floating(theta=theta)
    rank = len(size) - 2
    if rank not in (2, 3) or min(size) < 1:
        raise ValueError(f"size must be 4 or 5 positive ints, not {size}")
    if theta.shape != (size[0], rank, rank + 1):
        raise ValueError(
            f"for size {size}, theta must have shape {(size[0], rank, rank + 1)}, not {theta.shape}"
        )
    return _affine_grid(theta, sizes=tuple(size[2:]), aligned=bool(align_corners))
