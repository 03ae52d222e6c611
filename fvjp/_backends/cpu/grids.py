"""`grid_sample` on one table of the whole batch's pixels.

A row of zeros follows each image, to stand for the padding. Every step is a call of its own, or XLA
would redo it for each channel.
"""

import math
from collections.abc import Sequence
from functools import reduce

import jax.numpy as jnp
from jax import Array, lax

from fvjp._backends.cpu.fusion import not_inlined, sums_in_one_pass
from fvjp._ops.spatial.grid_kernels import (
    along_slopes,
    channels_last,
    grid_sample_forward,
    grid_sample_grid_backward,
    grid_sample_input_backward,
    neighbours_of,
)
from fvjp._ops.spatial.grid_neighbours import Sampler

_SMALLEST = 1 << 12
"""Entries of the largest operand. Below, the plain formula takes microseconds."""


def _suits(*operands: Array, sampler: Sampler) -> bool:
    table_rows = operands[0].shape[0] * (math.prod(sampler.sizes) + 1)
    return all(x.size for x in operands) and table_rows < 2**31


def _table(x: Array) -> Array:
    padded = not_inlined(lambda x: jnp.pad(channels_last(x), ((0, 0), (0, 1), (0, 0))), x)
    return padded.reshape(-1, x.shape[1])


def _rows(g: Array) -> Array:
    return not_inlined(lambda g: channels_last(g).reshape(-1, g.shape[1]), g)


def _from_rows(rows: Array, count: int, shape: Sequence[int]) -> Array:
    """The first `count` rows of each image, channels first again."""
    images = rows.reshape(shape[0], -1, shape[1])
    return not_inlined(lambda x: x[:, :count].mT.reshape(shape), images)


def _places(grid: Array, sampler: Sampler) -> Array:
    """`[neighbours, points]`: the row of the table that each reads."""
    size = math.prod(sampler.sizes)

    def locate(grid: Array) -> Array:
        starts = jnp.arange(len(grid), dtype=jnp.int32)[:, None] * (size + 1)
        neighbours = neighbours_of(grid, sampler)
        return jnp.stack([starts + jnp.where(n.inside, n.pixel, size) for n in neighbours])

    places = not_inlined(locate, grid)
    return places.reshape(len(places), -1)


def _weights(grid: Array, sampler: Sampler) -> Array:
    weights = not_inlined(
        lambda grid: jnp.stack([n.weight for n in neighbours_of(grid, sampler)]), grid
    )
    return weights.reshape(len(weights), -1, 1)


def _look_up(table: Array, places: Array) -> list[Array]:
    return [
        table.at[place].get(mode="promise_in_bounds", wrap_negative_indices=False)
        for place in places
    ]


@grid_sample_forward.implement("cpu", when=_suits, min_size=_SMALLEST)
def _(x: Array, grid: Array, *, sampler: Sampler) -> Array:
    def blend(table: Array, places: Array, weights: Array) -> Array:
        return reduce(jnp.add, map(jnp.multiply, _look_up(table, places), weights))

    rows = not_inlined(blend, _table(x), _places(grid, sampler), _weights(grid, sampler))
    return _from_rows(rows, math.prod(grid.shape[1:-1]), (*x.shape[:2], *grid.shape[1:-1]))


@grid_sample_input_backward.implement("cpu", when=_suits, min_size=_SMALLEST)
def _(g: Array, grid: Array, *, sampler: Sampler) -> Array:
    size = math.prod(sampler.sizes)

    def scatter(rows: Array, places: Array, weights: Array) -> Array:
        def add(i: Array, table: Array) -> Array:
            return table.at[places[i]].add(rows * weights[i], wrap_negative_indices=False)

        zeros = jnp.zeros_like(g, shape=(len(g) * (size + 1), g.shape[1]))
        return lax.fori_loop(0, len(places), add, zeros)

    table = not_inlined(scatter, _rows(g), _places(grid, sampler), _weights(grid, sampler))
    return _from_rows(table, size, (*g.shape[:2], *sampler.sizes))


@grid_sample_grid_backward.implement("cpu", when=_suits, min_size=_SMALLEST)
def _(g: Array, x: Array, grid: Array, *, sampler: Sampler) -> Array:
    def gradient(rows: Array, table: Array, places: Array, grid: Array) -> Array:
        overlaps = sums_in_one_pass([rows * pixels for pixels in _look_up(table, places)], (1,))
        overlaps = [overlap.reshape(len(grid), -1) for overlap in overlaps]
        return along_slopes(overlaps, neighbours_of(grid, sampler))

    found = not_inlined(gradient, _rows(g), _table(x), _places(grid, sampler), grid)
    return found.reshape(grid.shape)
