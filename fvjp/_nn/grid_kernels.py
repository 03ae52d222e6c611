"""The sums behind `grid_sample`. They move the channels last, to read a pixel's as one vector."""

import math
from collections.abc import Sequence
from functools import partial, reduce

import jax
import jax.numpy as jnp
from jax import Array, lax

from fvjp._core import Tuned, on_its_own, sums_in_one_pass
from fvjp._nn.grid_neighbours import Neighbour, Sampler

_SMALLEST = 1 << 12
"""Entries of the largest operand. Below, the plain formula takes microseconds."""


def _channels_last(x: Array) -> Array:
    """`[images, channels, *sizes]` as `[images, pixels, channels]`."""
    return x.reshape(*x.shape[:2], math.prod(x.shape[2:])).mT


def _neighbours(grid: Array, sampler: Sampler) -> list[Neighbour]:
    points = grid.reshape(len(grid), math.prod(grid.shape[1:-1]), grid.shape[-1])
    return sampler.neighbours(points)


def _read(x: Array, neighbour: Neighbour) -> Array:
    take = jax.vmap(partial(jnp.take, axis=0, mode="clip"))
    return jnp.where(neighbour.inside[..., None], take(_channels_last(x), neighbour.pixel), 0)


def _along_slopes(overlaps: Sequence[Array], neighbours: Sequence[Neighbour]) -> Array:
    """The grid's gradient, from the inner product of `g` with each neighbour."""
    by_coordinate = zip(*(neighbour.slopes for neighbour in neighbours))
    totals = [reduce(jnp.add, map(jnp.multiply, overlaps, slopes)) for slopes in by_coordinate]
    return jnp.stack(totals, -1)


def _sample(x: Array, grid: Array, *, sampler: Sampler) -> Array:
    terms = [_read(x, n) * n.weight[..., None] for n in _neighbours(grid, sampler)]
    return reduce(jnp.add, terms).mT.reshape(*x.shape[:2], *grid.shape[1:-1])


def _input_gradient(g: Array, grid: Array, *, sampler: Sampler) -> Array:
    rows, size = _channels_last(g), math.prod(sampler.sizes)
    add = jax.vmap(lambda total, index, terms: total.at[index].add(terms, mode="drop"))
    total = jnp.zeros_like(g, shape=(len(g), size, g.shape[1]))
    for n in _neighbours(grid, sampler):
        total = add(total, jnp.where(n.inside, n.pixel, size), rows * n.weight[..., None])
    return total.mT.reshape(*g.shape[:2], *sampler.sizes)


def _grid_gradient(g: Array, x: Array, grid: Array, *, sampler: Sampler) -> Array:
    neighbours = _neighbours(grid, sampler)
    overlaps = [(_channels_last(g) * _read(x, n)).sum(-1) for n in neighbours]
    return _along_slopes(overlaps, neighbours).reshape(grid.shape)


# On the CPU the whole batch is one table of pixels, in which a row of zeros follows each image to
# stand for the padding. Every step is its own kernel, or it would be redone for each channel.


def _table(x: Array) -> Array:
    padded = on_its_own(lambda x: jnp.pad(_channels_last(x), ((0, 0), (0, 1), (0, 0))), x)
    return padded.reshape(-1, x.shape[1])


def _rows(g: Array) -> Array:
    return on_its_own(lambda g: _channels_last(g).reshape(-1, g.shape[1]), g)


def _from_rows(rows: Array, count: int, shape: Sequence[int]) -> Array:
    """The first `count` rows of each image, channels first again."""
    images = rows.reshape(shape[0], -1, shape[1])
    return on_its_own(lambda x: x[:, :count].mT.reshape(shape), images)


def _places(grid: Array, sampler: Sampler) -> Array:
    """`[neighbours, points]`: the row of the table that each reads."""
    size = math.prod(sampler.sizes)

    def locate(grid: Array) -> Array:
        starts = jnp.arange(len(grid), dtype=jnp.int32)[:, None] * (size + 1)
        neighbours = _neighbours(grid, sampler)
        return jnp.stack([starts + jnp.where(n.inside, n.pixel, size) for n in neighbours])

    places = on_its_own(locate, grid)
    return places.reshape(len(places), -1)


def _weights(grid: Array, sampler: Sampler) -> Array:
    weights = on_its_own(
        lambda grid: jnp.stack([n.weight for n in _neighbours(grid, sampler)]), grid
    )
    return weights.reshape(len(weights), -1, 1)


def _look_up(table: Array, places: Array) -> list[Array]:
    return [
        table.at[place].get(mode="promise_in_bounds", wrap_negative_indices=False)
        for place in places
    ]


def _sample_on_cpu(x: Array, grid: Array, *, sampler: Sampler) -> Array:
    def blend(table: Array, places: Array, weights: Array) -> Array:
        return reduce(jnp.add, map(jnp.multiply, _look_up(table, places), weights))

    rows = on_its_own(blend, _table(x), _places(grid, sampler), _weights(grid, sampler))
    return _from_rows(rows, math.prod(grid.shape[1:-1]), (*x.shape[:2], *grid.shape[1:-1]))


def _input_gradient_on_cpu(g: Array, grid: Array, *, sampler: Sampler) -> Array:
    size = math.prod(sampler.sizes)

    def scatter(rows: Array, places: Array, weights: Array) -> Array:
        def add(i: Array, table: Array) -> Array:
            return table.at[places[i]].add(rows * weights[i], wrap_negative_indices=False)

        zeros = jnp.zeros_like(g, shape=(len(g) * (size + 1), g.shape[1]))
        return lax.fori_loop(0, len(places), add, zeros)

    table = on_its_own(scatter, _rows(g), _places(grid, sampler), _weights(grid, sampler))
    return _from_rows(table, size, (*g.shape[:2], *sampler.sizes))


def _grid_gradient_on_cpu(g: Array, x: Array, grid: Array, *, sampler: Sampler) -> Array:
    def gradient(rows: Array, table: Array, places: Array, grid: Array) -> Array:
        overlaps = sums_in_one_pass([rows * pixels for pixels in _look_up(table, places)], (1,))
        overlaps = [overlap.reshape(len(grid), -1) for overlap in overlaps]
        return _along_slopes(overlaps, _neighbours(grid, sampler))

    found = on_its_own(gradient, _rows(g), _table(x), _places(grid, sampler), grid)
    return found.reshape(grid.shape)


def _suits_cpu(*operands: Array, sampler: Sampler) -> bool:
    table_rows = len(operands[0]) * (math.prod(sampler.sizes) + 1)
    return all(x.size for x in operands) and table_rows < 2**31


_tuned = partial(Tuned, when=_suits_cpu, min_size=_SMALLEST)
sample = _tuned(_sample, _sample_on_cpu)
input_gradient = _tuned(_input_gradient, _input_gradient_on_cpu)
grid_gradient = _tuned(_grid_gradient, _grid_gradient_on_cpu)
