"""Attention's result, with each row's peak and total for the backward pass."""

import math
from typing import Any

import numpy as np

from fvjp._backends.native.attention.call import (
    BLOCK_WORDS,
    Call,
    call_of,
    dropout_factor,
    dropout_keys,
    heads_first,
    keys_seen,
    mask_row,
    panels_for,
    sums_for,
)
from fvjp._backends.native.functions import exp, larger
from fvjp._backends.native.multiplying import (
    ceiling,
    multiply_block,
    pack_columns,
    pack_rows,
)
from fvjp._backends.native.runtime import (
    LANES,
    THREADS,
    Buffer,
    Result,
    Task,
    as_words,
    blocks,
    floats,
    highest,
    load,
    native,
    per_word,
    store,
    total,
)
from fvjp._ops.layers.attention_scores import Normalizer, Operands, Options

_LOWEST = float(np.finfo(np.float32).min)


@native(y="batch length width", tops="batch heads length", shares="batch heads length")
def _attend(
    task: Task,
    call: Call,
    y: Buffer,
    tops: Buffer,
    shares: Buffer,
    keys: Buffer,
    values: Buffer,
    scores: Buffer,
    terms: Buffer,
    sums: Buffer,
) -> None:
    batches, length, _ = y.shape
    size, width, pair = call.q.shape[2] // call.heads, y.shape[2] // call.heads, per_word(keys)
    parts = task.of // (batches * call.heads)
    flat_head, part = divmod(task.number, parts)
    batch, head = divmod(flat_head, call.heads)
    pack_columns(as_words(call.k[batch]), head // call.group * size // pair, size // pair, keys)
    pack_rows(call.v[batch], head // call.group * width, width, values)
    for top in range(part * len(terms), length, parts * len(terms)):
        queries = call.q[batch][top : top + len(terms)]
        seen = keys_seen(call, top + len(queries))
        multiply_block(queries, head * size, keys, size // pair, seen, scores)
        for i in range(len(queries)):
            row, mask = (
                scores[i][: keys_seen(call, top + i + 1)],
                mask_row(call, batch, head, top + i),
            )
            best = floats(_LOWEST)
            for j in range(0, len(row), LANES):
                score = load(row, j) * call.scale + load(mask[: len(row)], j, -math.inf)
                store(scores[i], j, score)
                best = larger(score, best)
            peak, whole, row_keys = highest(best), floats(0), dropout_keys(call, flat_head, top + i)
            for j in range(0, len(row), LANES):
                term = exp(load(scores[i], j) - peak)
                whole += term
                store(
                    terms[i],
                    j,
                    term * dropout_factor(call, row_keys, j) if call.has_dropout else term,
                )
            for j in range(blocks(len(row), LANES) * LANES, seen, LANES):
                store(terms[i], j, 0.0)
            tops[batch, head, top + i] = peak
            shares[batch, head, top + i] = 1 / total(whole) if total(whole) != 0 else 1
        multiply_block(terms[: len(queries)], 0, values, blocks(seen, pair), width, sums)
        for i in range(len(queries)):
            target, each = (
                y[batch, top + i][head * width : (head + 1) * width],
                shares[batch, head, top + i],
            )
            for j in range(0, width, LANES):
                store(target, j, load(sums[i], j) * each)


def attention_forward(x: Operands, *, options: Options) -> Any:
    call = call_of(x, options)
    (batch, length, _), factor = call.q.shape, call.q.dtype
    (keys, size), width = x.k.shape[-2:], x.v.shape[-1]
    each, rows = Result((batch, call.heads, length)), BLOCK_WORDS
    parts = min(ceiling(2 * THREADS, batch * call.heads), ceiling(length, rows))
    y, *normalizer = _attend(
        call,
        Result((batch, length, call.heads * width), factor),
        each,
        each,
        panels_for(size, keys, factor),
        panels_for(keys, width, factor),
        sums_for(rows, keys),
        sums_for(rows, keys, factor),
        sums_for(rows, width),
        tasks=batch * call.heads * parts,
    )
    return heads_first(y, x.q, width), Normalizer(
        *(n.reshape(*x.q.shape[:-1], 1) for n in normalizer)
    )
