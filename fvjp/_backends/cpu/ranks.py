"""The entries at a few ranks of long rows, by counting in place of sorting."""

from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from fvjp._ops.statistics.ranks import ranked_positions

DIGITS = (11, 11, 10)
"""The bits of a key that each pass settles. Their counts fit the first-level cache."""
BLOCK = 1024
"""A running count over a long row is slow, so it is taken over blocks and then within one."""
SHORTEST_ROW = 1 << 16
"""A shorter row is sorted within the cache, which is as quick."""
MOST_RANKS = 2
"""Each rank takes passes of its own, and a sort serves any number of them."""


def _bin_holding(counts: Array, rank: Array) -> tuple[Array, Array]:
    """The bin of the entry at `rank`, and that entry's rank within it."""
    is_before = jnp.cumsum(counts) <= rank
    return is_before.sum(dtype=jnp.int32), rank - jnp.where(is_before, counts, 0).sum()


def _position(keys: Array, rank: Array) -> Array:
    """Radix selection: counts of each digit, among the keys that start as the wanted one does."""
    unsigned, found = keys.view(jnp.uint32) ^ jnp.uint32(1 << 31), jnp.uint32(0)
    left = sum(DIGITS)
    for bits in DIGITS:
        left, found = left - bits, found << bits
        counts = jnp.zeros(1 << bits, jnp.int32).at[(unsigned >> left) - found].add(1, mode="drop")
        digit, rank = _bin_holding(counts, rank)
        found += digit.astype(jnp.uint32)
    # Equal keys are ranked by their positions.
    ties = jnp.pad(unsigned == found, (0, -len(keys) % BLOCK)).reshape(-1, BLOCK)
    block, rank = _bin_holding(ties.sum(1), rank)
    return block * BLOCK + _bin_holding(ties[block], rank)[0]


def _pays(keys: Any, ranks: Any, dim: int) -> bool:
    return keys.shape[dim] >= SHORTEST_ROW and ranks.shape[dim] <= MOST_RANKS


@ranked_positions.implement(
    "cpu", when=lambda keys, ranks, dim: keys.dtype == jnp.int32, pays=_pays
)
def _by_counting(keys: Array, ranks: Array, *, dim: int) -> Array:
    by_rows = jnp.vectorize(jax.vmap(_position, (None, 0)), signature="(n),(k)->(k)")
    return jnp.moveaxis(by_rows(jnp.moveaxis(keys, dim, -1), jnp.moveaxis(ranks, dim, -1)), -1, dim)
