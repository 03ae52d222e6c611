"""Attention a block of queries at a time, so that memory is linear in the length.

With `by_heads` a block also has only a few heads, and stays in a CPU's cache. Without, it keeps the
batch dims as they are, so that they may be sharded.
"""

import math
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from fvjp._core import sum_to, widened
from fvjp._ops.layers.attention_scores import (
    Normalizer,
    Operands,
    Options,
    Place,
    attend_at,
    attention_backward,
    attention_forward,
    attention_mask_backward,
    dot,
    pull_back,
)

BLOCK_SCORES = 1 << 19
"""Heads are grouped up to this many scores, which stay in cache and still occupy every core."""
BLOCK_ROWS = 256
"""More queries than this would push one head's scores out of the cache."""
LEAST_ROWS = 128
"""Many keys, or a short causal call, take fewer queries, until the products become slow."""
CAUSAL_RUNS = 4
"""A causal call compiles a loop for each of this many key counts. Four skip 3/8 of the scores."""


class _Run(NamedTuple):
    """Consecutive blocks of equally many queries, which see the same keys."""

    first: int
    blocks: int
    rows: int
    keys: int

    def split(self, x: Array) -> Array:
        """From (..., queries, width) to (blocks, ..., rows, width)."""
        x = x[..., self.first : self.first + self.blocks * self.rows, :]
        return jnp.moveaxis(x.reshape(*x.shape[:-2], self.blocks, self.rows, x.shape[-1]), -3, 0)


def _joined(*runs: Array) -> Array:
    """The inverse of `_Run.split`, over all the runs."""
    return jnp.concatenate([lax.collapse(jnp.moveaxis(x, 0, -3), -3, -1) for x in runs], -2)


def _runs(length: int, keys: int, causal: bool) -> Iterator[_Run]:
    wanted = min(BLOCK_SCORES // (2 * keys), math.ceil(length / CAUSAL_RUNS) if causal else length)
    most = min(max(wanted, LEAST_ROWS), BLOCK_ROWS)
    rows = math.ceil(length / math.ceil(length / most))
    blocks, left = divmod(length, rows)
    step = math.ceil(blocks / CAUSAL_RUNS) if causal else blocks
    spans = [(first * rows, min(step, blocks - first), rows) for first in range(0, blocks, step)]
    for first, count, size in spans + ([(blocks * rows, 1, left)] if left else []):
        yield _Run(first, count, size, min(first + count * size, keys) if causal else keys)


def _in_mask(x: Operands, place: Place) -> tuple[Any, ...]:
    """The index of a block's rows in the mask."""
    assert x.mask is not None
    *batch, height, _ = x.mask.shape
    rows = place.rows if height > 1 else place.rows[:1] * 0
    if len(place.heads) == math.prod(x.q.shape[:-2]):
        return ..., rows, slice(None)
    owners = jnp.unravel_index(place.heads[:, None], x.q.shape[:-2])
    return *(owner % size for owner, size in zip(owners, batch)), rows


Visit = Callable[[Any, Operands, Any, Place], tuple[Any, Any, list[Array]]]
"""From a carry, a block, its part of what each query has, and its place, to the next carry,
results for its queries, and terms of sums for the keys, which lie along their last dim."""


def _sweep(
    visit: Visit,
    carry: Any,
    x: Operands,
    each: Any,
    key_sums: list[int],
    options: Options,
    by_heads: bool,
) -> tuple[Any, Any, list[Array]]:
    """Visit every block. `key_sums` gives the width of each sum that a key has."""
    head_count, length, keys = math.prod(x.q.shape[:-2]), x.q.shape[-2], x.k.shape[-2]
    runs = list(_runs(length, keys, options.causal))

    def over_run(
        run: _Run, carry: Any, heads: Array, q: Array, k: Array, v: Array, each: Any
    ) -> Any:
        def over_block(state: tuple[Any, list[Array]], block: Any) -> Any:
            rows, q, each = block
            place = Place(heads, rows, jnp.arange(run.keys))
            mask = None if x.mask is None else x.mask[_in_mask(x, place)]
            part = Operands(q, k[..., : run.keys, :], v[..., : run.keys, :], mask, x.dropout)
            carry, results, terms = visit(state[0], part, each, place)
            return (carry, [*map(jnp.add, state[1], terms)]), results

        rows = run.first + jnp.arange(run.blocks * run.rows).reshape(run.blocks, run.rows)
        shapes = [(*q.shape[:-2], width, run.keys) for width in key_sums]
        sums = [jnp.zeros_like(q, widened(q.dtype), shape) for shape in shapes]
        return lax.scan(over_block, (carry, sums), (rows, *jax.tree.map(run.split, (q, each))))

    def over_heads(carry: Any, group: Any) -> Any:
        # Each run has sums of its own, so that XLA can work on several runs at once.
        results, sums = [], []
        for run in runs:
            (carry, terms), found = over_run(run, carry, *group)
            results.append(found)
            unseen = [(0, 0)] * (group[1].ndim - 1) + [(0, keys - run.keys)]
            sums.append([jnp.pad(term, unseen) for term in terms])
        return carry, (jax.tree.map(_joined, *results), [*map(sum, zip(*sums))])

    # Two where possible: for a lone head XLA picks layouts that copy whole operands.
    most = max(BLOCK_SCORES // (runs[0].rows * keys), 2)
    heads, operands = jnp.arange(head_count), (x.q, x.k, x.v, each)
    if not by_heads or head_count <= most:
        carry, found = over_heads(carry, (heads, *operands))
        return carry, *found

    size = max(size for size in range(1, most + 1) if head_count % size == 0)
    groups = jax.tree.map(lambda y: y.reshape(head_count // size, size, *y.shape[-2:]), operands)
    carry, found = lax.scan(over_heads, carry, (heads.reshape(-1, size), *groups))
    return carry, *jax.tree.map(lambda y: y.reshape(x.q.shape[:-2] + y.shape[2:]), found)


def attend(x: Operands, *, options: Options, by_heads: bool) -> tuple[Array, Normalizer]:
    def visit(carry: None, part: Operands, each: None, place: Place) -> Any:
        return None, attend_at(place, part, options), []

    return _sweep(visit, None, x, None, [], options, by_heads)[1]


def gradients(
    g: Array, normalizer: Normalizer, x: Operands, *, options: Options, by_heads: bool
) -> tuple[Array, ...]:
    def visit(carry: None, part: Operands, each: Any, place: Place) -> Any:
        p, ds = pull_back(each[0], each[1], place, part, options)
        # XLA's fast products need an untransposed left factor, so the small ones are transposed.
        q_t, g_t = lax.optimization_barrier((part.q.mT, each[0].mT))
        dtype = x.q.dtype
        return None, dot(ds, part.k, dtype), [dot(q_t, ds, dtype), dot(g_t, p, dtype)]

    widths = [x.k.shape[-1], x.v.shape[-1]]
    _, dq, (dk_t, dv_t) = _sweep(visit, None, x, (g, normalizer), widths, options, by_heads)
    return dq * options.scale, dk_t.mT * options.scale, dv_t.mT


def mask_gradient(
    g: Array, normalizer: Normalizer, x: Operands, *, options: Options, by_heads: bool
) -> Array:
    assert x.mask is not None

    def visit(grad: Array, part: Operands, each: Any, place: Place) -> Any:
        assert part.mask is not None
        _, ds = pull_back(each[0], each[1], place, part, options)
        return grad.at[_in_mask(x, place)].add(sum_to(ds, part.mask.shape)), None, []

    start = jnp.zeros_like(x.mask, widened(x.q.dtype))
    return _sweep(visit, start, x, (g, normalizer), [], options, by_heads)[0]


def implement(platform: str, most_scores: int, by_heads: bool) -> None:
    """Have `platform` take blocks where a call has more than `most_scores` scores."""

    def is_large(*args: Any, options: Options) -> bool:
        return math.prod(args[-1].q.shape[:-1]) * args[-1].k.shape[-2] > most_scores

    for kernel, body in (
        (attention_forward, attend),
        (attention_backward, gradients),
        (attention_mask_backward, mask_gradient),
    ):
        kernel.implement(platform, pays=is_large, shards=not by_heads)(
            partial(body, by_heads=by_heads)
        )
