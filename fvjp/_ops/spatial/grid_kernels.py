"""The sums behind `grid_sample`. They move the channels last, to read a pixel's as one vector."""

import math
from collections.abc import Sequence
from functools import partial, reduce

import jax
import jax.numpy as jnp
from jax import Array

from fvjp._core import (
    kernel,
)
from fvjp._ops.spatial.grid_neighbours import Neighbour, Sampler


def channels_last(x: Array) -> Array:
    """`[images, channels, *sizes]` as `[images, pixels, channels]`."""
    return x.reshape(*x.shape[:2], math.prod(x.shape[2:])).mT


def neighbours_of(grid: Array, sampler: Sampler) -> list[Neighbour]:
    points = grid.reshape(grid.shape[0], math.prod(grid.shape[1:-1]), grid.shape[-1])
    return sampler.neighbours(points)


def _read(x: Array, neighbour: Neighbour) -> Array:
    take = jax.vmap(partial(jnp.take, axis=0, mode="clip"))
    return jnp.where(neighbour.inside[..., None], take(channels_last(x), neighbour.pixel), 0)


def along_slopes(overlaps: Sequence[Array], neighbours: Sequence[Neighbour]) -> Array:
    """The grid's gradient, from the inner product of `g` with each neighbour."""
    by_coordinate = zip(*(neighbour.slopes for neighbour in neighbours))
    totals = [reduce(jnp.add, map(jnp.multiply, overlaps, slopes)) for slopes in by_coordinate]
    return jnp.stack(totals, -1)


@kernel
def grid_sample_forward(x: Array, grid: Array, *, sampler: Sampler) -> Array:
    terms = [_read(x, n) * n.weight[..., None] for n in neighbours_of(grid, sampler)]
    return reduce(jnp.add, terms).mT.reshape(*x.shape[:2], *grid.shape[1:-1])


@kernel
def grid_sample_input_backward(g: Array, grid: Array, *, sampler: Sampler) -> Array:
    rows, size = channels_last(g), math.prod(sampler.sizes)
    add = jax.vmap(lambda total, index, terms: total.at[index].add(terms, mode="drop"))
    total = jnp.zeros_like(g, shape=(g.shape[0], size, g.shape[1]))
    for n in neighbours_of(grid, sampler):
        total = add(total, jnp.where(n.inside, n.pixel, size), rows * n.weight[..., None])
    return total.mT.reshape(*g.shape[:2], *sampler.sizes)


@kernel
def grid_sample_grid_backward(g: Array, x: Array, grid: Array, *, sampler: Sampler) -> Array:
    neighbours = neighbours_of(grid, sampler)
    overlaps = [(channels_last(g) * _read(x, n)).sum(-1) for n in neighbours]
    return along_slopes(overlaps, neighbours).reshape(grid.shape)
