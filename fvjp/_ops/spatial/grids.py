"""Sampling an image or a volume at given points, and making those points by an affine map."""

from collections.abc import Sequence
from functools import reduce

import jax.numpy as jnp
import numpy as np
from jax import Array

from fvjp._core import (
    MOST_STEPS,
    Shape,
    op,
    require_at_most,
    require_floating,
    require_same_dtype,
    require_size,
    rule,
)
from fvjp._ops.spatial.grid_kernels import (
    grid_sample_forward,
    grid_sample_grid_backward,
    grid_sample_input_backward,
)
from fvjp._ops.spatial.grid_neighbours import Mode, PaddingMode, Sampler


@rule(batch=(0, 1))
def _grid_sample(x: Array, grid: Array, *, sampler: Sampler) -> Array:
    return grid_sample_forward(x, grid, sampler=sampler)


@_grid_sample.backward
def _(g: Array, y: Array, x: Array, grid: Array, *, sampler: Sampler) -> tuple[Array, Array | None]:
    dgrid = (
        None
        if sampler.mode == "nearest"
        else grid_sample_grid_backward(g, x, grid, sampler=sampler)
    )
    return grid_sample_input_backward(g, grid, sampler=sampler), dgrid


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
    if grid.ndim != input.ndim or (grid.shape[0], grid.shape[-1]) != (input.shape[0], rank):
        raise ValueError(
            f"for input of shape {input.shape}, grid must have shape "
            f"({input.shape[0]}, {'depth, ' * (rank - 2)}height, width, {rank}), not {grid.shape}"
        )
    if mode == "bicubic" and rank == 3:
        raise ValueError(f"mode 'bicubic' needs input with 4 dims, not of shape {input.shape}")
    sampler = Sampler(input.shape[2:], mode, padding_mode, bool(align_corners))
    return _grid_sample(input, grid, sampler=sampler)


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
    require_at_most(MOST_STEPS, "a size", *size)
    require_size(size)
    if theta.shape != (size[0], rank, rank + 1):
        raise ValueError(
            f"for size {size}, theta must have shape {(size[0], rank, rank + 1)}, not {theta.shape}"
        )
    return _affine_grid(theta, sizes=tuple(size[2:]), aligned=bool(align_corners))
