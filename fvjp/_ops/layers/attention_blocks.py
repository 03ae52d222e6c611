"""Attention's kernels. They take a block of queries at a time, so memory is linear in the length.

A block has every head of the batch, so that those may be sharded.
"""

import math
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from fvjp._core import kernel, sum_to, widened
from fvjp._jax import is_symbolic
from fvjp._ops.layers.attention_scores import (
    Normalizer,
    Operands,
    Options,
    attend,
    gradients,
)

BLOCK_ROWS = 256
"""The queries in a block. With many fewer, reading the keys for each block would take longest."""
CAUSAL_RUNS = 4
"""A causal call has a loop for each of this many key counts. Four skip 3/8 of the scores."""


class _Run(NamedTuple):
    """Consecutive blocks of equally many queries, which see the same keys."""

    first: int
    blocks: int
    rows: int
    keys: int


def _runs(length: int, keys: int, most_rows: int, causal: bool) -> Iterator[_Run]:
    rows = math.ceil(length / math.ceil(length / most_rows))
    blocks, left = divmod(length, rows)
    step = math.ceil(blocks / CAUSAL_RUNS) if causal else blocks
    spans = [(first * rows, min(step, blocks - first), rows) for first in range(0, blocks, step)]
    for first, count, size in spans + ([(blocks * rows, 1, left)] if left else []):
        yield _Run(first, count, size, min(first + count * size, keys) if causal else keys)


Visit = Callable[..., tuple[Any, list[Array]]]
"""From a block's first row, its operands and its rows of some other arrays, to results with a row
for each of its queries, and terms of sums over all the blocks."""


def _over_blocks(
    visit: Visit, x: Operands, others: tuple[Any, ...], like: list[Array], rows: int, causal: bool
) -> tuple[Any, list[Array]]:
    """Every query's results, and the sums, which have the shapes of `like`."""
    length, keys = x.q.shape[-2], x.k.shape[-2]
    if is_symbolic(length) or is_symbolic(keys) or length <= rows:
        return visit(0, x, *others)

    def add_block(run: _Run, sums: list[Array], first: Array) -> tuple[list[Array], Any]:
        def own_rows(y: Array) -> Array:
            return y if y.shape[-2] == 1 else lax.dynamic_slice_in_dim(y, first, run.rows, -2)

        q, mask, *theirs = jax.tree.map(own_rows, (x.q, x.mask, *others))
        k, v = x.k[..., : run.keys, :], x.v[..., : run.keys, :]
        dropout = x.dropout and x.dropout._replace(
            rows=tuple(map(own_rows, x.dropout.rows)),
            columns=tuple(words[: run.keys] for words in x.dropout.columns),
        )
        results, terms = visit(first, Operands(q, k, v, mask, dropout), *theirs)
        return [y.at[..., : run.keys, :].add(term) for y, term in zip(sums, terms)], results

    sums, results = [jnp.zeros_like(y, widened(x.q.dtype)) for y in like], []
    for run in _runs(length, keys, rows, causal):
        # A derivative of this loop computes a block's scores again too.
        step = jax.checkpoint(partial(add_block, run), prevent_cse=False)
        sums, stacked = lax.scan(step, sums, run.first + run.rows * jnp.arange(run.blocks))
        results.append(stacked)
    return jax.tree.map(_joined, *results), sums


def _joined(*runs: Array) -> Array:
    """From (blocks, ..., rows, size) for each run to (..., length, size)."""
    return jnp.concatenate([lax.collapse(jnp.moveaxis(y, 0, -3), -3, -1) for y in runs], -2)


@kernel
def attention_forward(
    x: Operands, *, options: Options, rows: int = BLOCK_ROWS
) -> tuple[Array, Normalizer]:
    def visit(first_row: Array, block: Operands) -> Any:
        return attend(first_row, block, options), []

    return _over_blocks(visit, x, (), [], rows, options.causal)[0]


@kernel
def attention_backward(
    g: Array,
    y: Array,
    normalizer: Normalizer,
    x: Operands,
    *,
    options: Options,
    rows: int = BLOCK_ROWS,
) -> tuple[Array, Array, Array]:
    """The forward's `y` and `normalizer` are for a body that never has a whole row of scores."""

    def visit(first_row: Array, block: Operands, g: Array) -> Any:
        dq, dk, dv, _ = gradients(first_row, block, g, options)
        return dq, [dk, dv]

    dq, (dk, dv) = _over_blocks(visit, x, (g,), [x.k, x.v], rows, options.causal)
    return dq, dk, dv


@kernel
def attention_mask_backward(
    g: Array, normalizer: Normalizer, x: Operands, *, options: Options, rows: int = BLOCK_ROWS
) -> Array:
    assert x.mask is not None
    is_shared = x.mask.shape[-2] == 1

    def visit(first_row: Array, block: Any, g: Array) -> Any:
        dmask = sum_to(gradients(first_row, block, g, options)[3], block.mask.shape)
        return (None, [dmask]) if is_shared else (dmask, [])

    own, sums = _over_blocks(visit, x, (g,), [x.mask] * is_shared, rows, causal=False)
    return sums[0] if is_shared else own
