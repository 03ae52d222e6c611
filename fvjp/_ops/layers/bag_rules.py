"""Sums and maxima of a table's rows in bags, with no gathered row saved for the backward.

Entry `i` takes row `sources[i]` of the table to row `targets[i]` of the result. An entry with -1 in
either place is left out.
"""

import jax.numpy as jnp
from jax import Array

from fvjp._core import kernel, rule, wide


def _rows(table: Array, at: Array) -> Array:
    return wide(table.at[at].get(mode="clip", wrap_negative_indices=False))


def _is_used(sources: Array, targets: Array) -> Array:
    return (sources >= 0) & (targets >= 0)


@kernel
def add_rows(
    table: Array, sources: Array, targets: Array, factors: Array, *, size: int, run: int | None
) -> Array:
    """`size` rows, each the sum of its entries' rows times their `factors`, in at least float32.

    With `run`, each row is known to have that many entries, one row after the other.
    """
    terms, is_used = _rows(table, sources) * factors[:, None], _is_used(sources, targets)
    if run is not None:
        return jnp.where(is_used[:, None], terms, 0).reshape(size, run, table.shape[1]).sum(1)
    zeros = jnp.zeros_like(terms, shape=(size, table.shape[1]))
    return zeros.at[jnp.where(is_used, targets, size)].add(terms, mode="drop")


@rule(promote=False)
def summed(
    table: Array, sources: Array, targets: Array, factors: Array, *, size: int, run: int | None
) -> Array:
    return add_rows(table, sources, targets, factors, size=size, run=run)


@summed.backward
def _(
    g: Array, y: Array, table: Array, sources: Array, targets: Array, factors: Array, **_: object
) -> tuple[Array, None, None, Array]:
    to_table = add_rows(g, targets, sources, factors, size=table.shape[0], run=None)
    to_factors = (_rows(table, sources) * _rows(g, targets)).sum(1)
    return to_table, None, None, jnp.where(_is_used(sources, targets), to_factors, 0)


@kernel
def winning_rows(table: Array, sources: Array, targets: Array, *, size: int) -> Array:
    """For each bag and column, the row of its first NaN or else first maximum, or -1 if empty."""
    count, rows = sources.shape[0], _rows(table, sources)
    bags = jnp.where(_is_used(sources, targets), targets, size)
    lowest = jnp.full_like(rows, -jnp.inf, shape=(size, table.shape[1]))
    is_max = rows == _rows(lowest.at[bags].max(rows, mode="drop"), targets)
    entry = jnp.arange(count, dtype=sources.dtype)[:, None]
    ranks = jnp.where(jnp.isnan(rows), entry - count, jnp.where(is_max, entry, count))
    best = jnp.full_like(ranks, count, shape=lowest.shape).at[bags].min(ranks, mode="drop")
    return jnp.where(best == count, -1, sources.at[best].get(mode="clip"))
