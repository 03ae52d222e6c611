"""Attention's gradients, for which each block's scores are computed again."""

import math
from typing import Any, NamedTuple

import numpy as np
from jax import Array

from fvjp._backends.native.attention.call import (
    BLOCK_WORDS,
    Call,
    call_of,
    dropout_factor,
    dropout_keys,
    heads_first,
    heads_last,
    keys_seen,
    mask_row,
    panels_for,
    sums_for,
)
from fvjp._backends.native.functions import exp, fill
from fvjp._backends.native.multiplying import (
    PANEL,
    multiply_block,
    multiply_columns,
    numbers_per_word,
    pack_columns,
    pack_left,
    pack_rows,
    staggered,
    word_dtype,
)
from fvjp._backends.native.runtime import (
    LANES,
    TILE_ROWS,
    Buffer,
    Result,
    Scratch,
    Task,
    as_words,
    blocks,
    compiled,
    floats,
    lanes,
    like,
    load,
    native,
    per_word,
    store,
    total,
    viewed,
    where,
)
from fvjp._backends.native.softmax import mean_under
from fvjp._ops.layers.attention_scores import Normalizer, Operands, Options

_KEYS_AT_ONCE = 16 * TILE_ROWS
"""Whose gradients are summed from one packed piece of the scores."""

_LIKELY = 0.5
"""Only above this probability does centring the gradient cancel, and need a second pass."""


@compiled
def _add_for_keys(
    by_query: Buffer,
    seen: int,
    right: Buffer,
    start: int,
    width: int,
    left: Buffer,
    panels: Buffer,
    sums: Buffer,
) -> None:
    """`sums[:seen] += by_queryᵀ·right[:, start : start + width]`."""
    depth = blocks(len(right), per_word(panels))
    pack_rows(right, start, width, panels)
    for first in range(0, seen, _KEYS_AT_ONCE):
        count = min(_KEYS_AT_ONCE, seen - first)
        pack_left(by_query[: len(right)], first, count, left)
        for j in range(0, width, PANEL):
            for i in range(0, count, TILE_ROWS):
                multiply_columns(
                    sums[first + i :], j, width - j, False, left, i, panels[j // PANEL][:depth]
                )


@compiled
def _store_head(sums: Buffer, factor: float, target: Buffer, start: int, size: int) -> None:
    for i in range(len(target)):
        for j in range(0, size, LANES):
            store(target[i][start : start + size], j, load(sums[i], j) * factor)


class Workspace(NamedTuple):
    key_columns: Buffer
    value_columns: Buffer
    key_rows: Buffer
    p: Buffer
    dp: Buffer
    dropped: Buffer
    ds: Buffer
    left: Buffer
    panels: Buffer
    dq: Buffer
    dk: Buffer
    dv: Buffer


@native(
    g="batch length width",
    tops="batch heads length",
    shares="batch heads length",
    dq="batch length size",
    dk="batch keys size",
    dv="batch keys width",
)
def _attend_backward(
    task: Task,
    call: Call,
    g: Buffer,
    tops: Buffer,
    shares: Buffer,
    dq: Buffer,
    dk: Buffer,
    dv: Buffer,
    work: Workspace,
) -> None:
    """`dk` and `dv` have the queries' heads."""
    size, width, pair = dq.shape[2] // call.heads, g.shape[2] // call.heads, per_word(work.left)
    batch, head = divmod(task.number, call.heads)
    own, rows = head // call.group, len(work.ds)
    pack_columns(as_words(call.k[batch]), own * size // pair, size // pair, work.key_columns)
    pack_columns(as_words(call.v[batch]), own * width // pair, width // pair, work.value_columns)
    pack_rows(call.k[batch], own * size, size, work.key_rows)
    fill(viewed(work.dk), 0.0)
    fill(viewed(work.dv), 0.0)
    for top in range(0, g.shape[1], rows):
        queries, cotangents = call.q[batch][top : top + rows], g[batch][top : top + rows]
        seen = keys_seen(call, top + len(queries))
        multiply_block(queries, head * size, work.key_columns, size // pair, seen, work.p)
        multiply_block(cotangents, head * width, work.value_columns, width // pair, seen, work.dp)
        for i in range(len(queries)):
            n, row_keys = keys_seen(call, top + i + 1), dropout_keys(call, task.number, top + i)
            p, dp, dropped, ds = work.p[i], work.dp[i], work.dropped[i], work.ds[i]
            mask, peak, each = (
                mask_row(call, batch, head, top + i)[:n],
                tops[batch, head, top + i],
                shares[batch, head, top + i],
            )
            products = floats(0)
            for j in range(0, n, LANES):
                probability = (
                    exp(load(p[:n], j) * call.scale + load(mask, j, -math.inf) - peak) * each
                )
                factor = dropout_factor(call, row_keys, j) if call.has_dropout else floats(1)
                pulled = load(dp[:n], j) * factor
                products += probability * pulled
                store(p, j, probability)
                store(dp, j, pulled)
                store(dropped, j, probability * factor)
            mean = total(products)
            rest = mean_under(p[:n], dp[:n], mean) if each > _LIKELY else np.float32(0)
            for j in range(0, n, LANES):
                store(ds, j, where(lanes() < n - j, load(p, j) * ((load(dp, j) - mean) - rest), 0))
            for j in range(blocks(n, LANES) * LANES, seen, LANES):
                store(ds, j, 0.0)
                store(dropped, j, 0.0)
        multiply_block(work.ds[: len(queries)], 0, work.key_rows, blocks(seen, pair), size, work.dq)
        _store_head(work.dq, call.scale, dq[batch][top : top + rows], head * size, size)
        _add_for_keys(work.ds, seen, queries, head * size, size, work.left, work.panels, work.dk)
        _add_for_keys(
            work.dropped, seen, cotangents, head * width, width, work.left, work.panels, work.dv
        )
    _store_head(work.dk, call.scale, dk[batch], head * size, size)
    _store_head(work.dv, 1.0, dv[batch], head * width, width)


def attention_backward(
    g: Array, y: Array, normalizer: Normalizer, x: Operands, *, options: Options
) -> Any:
    call = call_of(x, options)
    (batch, length, _), factor = call.q.shape, call.q.dtype
    (keys, size), width = x.k.shape[-2:], x.v.shape[-1]
    rows, summed = BLOCK_WORDS * numbers_per_word(factor), np.float32 if call.group > 1 else factor
    work = Workspace(
        panels_for(size, keys, factor),
        panels_for(width, keys, factor),
        panels_for(keys, size, factor),
        sums_for(rows, keys),
        sums_for(rows, keys),
        sums_for(rows, keys, factor),
        sums_for(rows, keys, factor),
        Scratch((BLOCK_WORDS, staggered(_KEYS_AT_ONCE)), word_dtype(factor)),
        panels_for(rows, max(size, width), factor),
        sums_for(rows, size),
        sums_for(keys, size),
        sums_for(keys, width),
    )
    dq, *for_keys = _attend_backward(
        call,
        heads_last(g, factor),
        *(n.reshape(batch, call.heads, length) for n in normalizer),
        like(call.q),
        Result((batch, keys, call.heads * size), summed),
        Result((batch, keys, call.heads * width), summed),
        work,
        tasks=batch * call.heads,
    )
    dk, dv = (
        d.reshape(batch, keys, x.k.shape[-3], call.group, -1).sum(3, dtype=summed) for d in for_keys
    )
    return heads_first(dq, x.q, size), heads_first(dk, x.k, size), heads_first(dv, x.v, width)
