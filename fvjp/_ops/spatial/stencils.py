"""Linear maps that act on each spatial dim in turn: average pools, interpolation and `unfold`.

A map is kept sparse. As a dense matrix it would spread one NaN over the whole result, since
`0·NaN` is NaN.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import reduce

import jax.numpy as jnp
import numpy as np
from jax import Array

from fvjp._core import (
    kernel,
    rule,
)
from fvjp._ops.spatial.windows import Table

_MOST_UNROLLED = 8
"""Taps that are added one by one, which XLA fuses. More are gathered and then summed."""


@dataclass(frozen=True, eq=False)
class Stencil:
    """`y[i] = Σ weights[i, t]·x[entries[i, t]]` along a dim of length `size`.

    A row with fewer taps than the others is filled up with the entry `size`, which reads zero.
    """

    size: int
    entries: Table
    weights: Table

    @classmethod
    def of(cls, size: int, entries: Table, weights: Table | float) -> "Stencil":
        """From `[count, taps]` tables. Taps outside `[0, size)` or of weight 0 are dropped."""
        rows = np.arange(len(entries))[:, None]
        return cls._packed(len(entries), size, *np.broadcast_arrays(rows, entries, weights))

    @classmethod
    def _packed(
        cls, count: int, size: int, rows: Table, entries: Table, weights: Table
    ) -> "Stencil":
        kept = (entries >= 0) & (entries < size) & (weights != 0)
        cells, merged = np.unique(rows[kept] * size + entries[kept], return_inverse=True)
        rows, entries = np.divmod(cells, max(size, 1))
        places = np.arange(len(rows)) - np.searchsorted(rows, rows)
        shape = count, places.max(initial=0) + 1
        packed = cls(size, np.full(shape, size, np.int32), np.zeros(shape))
        packed.entries[rows, places] = entries
        packed.weights[rows, places] = np.bincount(merged, weights[kept])
        return packed

    @property
    def count(self) -> int:
        return len(self.entries)

    def transposed(self) -> "Stencil":
        rows = np.broadcast_to(np.arange(self.count)[:, None], self.entries.shape)
        return self._packed(self.size, self.count, self.entries.astype(int), rows, self.weights)

    def along(self, x: Array, dim: int) -> Array:
        """The map applied to the dim `dim` of `x`, counted from the front."""
        before, after = x.shape[:dim], x.shape[dim + 1 :]
        width = self.entries.shape[1]
        in_order = self.entries.ravel()

        def weighted(terms: Array, weights: Table) -> Array:
            if (self.weights[self.entries < self.size] == 1).all():
                return terms
            return terms * weights.astype(x.dtype).reshape(weights.shape + (1,) * len(after))

        def gathered(entries: Table) -> Array:
            if (entries < self.size).all():
                return x.take(entries, dim, mode="clip")
            return x.take(entries, dim, fill_value=0)

        if not self.size or not self.count:
            return jnp.zeros_like(x, shape=(*before, self.count, *after))
        if np.array_equal(in_order, np.arange(self.size)):
            blocks = x.reshape(*before, self.count, width, *after)
            return weighted(blocks, self.weights).sum(dim + 1, dtype=x.dtype)
        if self.count % self.size == 0 and np.array_equal(
            in_order, np.arange(self.size).repeat(self.count // self.size)
        ):
            return weighted(x.repeat(self.count // self.size, dim), self.weights[:, 0])
        if width > _MOST_UNROLLED:
            return weighted(gathered(self.entries), self.weights).sum(dim + 1, dtype=x.dtype)
        return reduce(jnp.add, map(weighted, map(gathered, self.entries.T), self.weights.T))


def passes(x: Array, stencils: Sequence[Stencil]) -> list[tuple[int, Stencil]]:
    """The dims in an order that leaves the least work to the last one, where reads are slowest."""
    passes = list(enumerate(stencils, x.ndim - len(stencils)))
    grows = math.prod(s.count for s in stencils[:-1]) > math.prod(s.size for s in stencils[:-1])
    return passes[::-1] if grows else passes


@kernel
def apply_stencils(x: Array, *, stencils: Sequence[Stencil]) -> Array:
    for dim, stencil in passes(x, stencils):
        x = stencil.along(x, dim)
    return x


@rule
def resample(x: Array, *, stencils: Sequence[Stencil]) -> Array:
    """Apply one stencil to each of the last dims of `x`."""
    return apply_stencils(x, stencils=stencils)


@resample.backward
def _(g: Array, y: Array, x: Array, *, stencils: Sequence[Stencil]) -> Array:
    return apply_stencils(g, stencils=[stencil.transposed() for stencil in stencils])
