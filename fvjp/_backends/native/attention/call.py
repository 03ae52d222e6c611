"""What both directions of attention take, and which scores they see and keep."""

import math
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array

from fvjp._backends.native.multiplying import (
    PANEL,
    ceiling,
    factor_dtype,
    numbers_per_word,
    rounded_up,
    staggered,
    word_dtype,
)
from fvjp._backends.native.runtime import (
    TILE_ROWS,
    Buffer,
    Scratch,
    Vector,
    compiled,
    load,
    where,
)
from fvjp._core import DType
from fvjp._ops.layers.attention_dropout import LARGEST_DRAW
from fvjp._ops.layers.attention_scores import Operands, Options

BLOCK_WORDS = 8 * TILE_ROWS
"""A block's queries, counted in words: they are the depth of the keys' gradients."""


class Call(NamedTuple):
    """What both directions take. `mask` is added to the scores, and its dims of 1 broadcast."""

    q: Buffer
    k: Buffer
    v: Buffer
    mask: Buffer
    row_words: tuple[Buffer, ...]
    column_words: tuple[Buffer, ...]
    limit: Buffer
    survivors_scale: Buffer
    has_dropout: bool
    heads: int
    group: int
    scale: float
    causal: bool


@compiled
def dropout_keys(call: Call, head: int, row: int) -> tuple[int, int]:
    """`head` counts through the batch too."""
    at = (head * call.q.shape[1] + row) * call.has_dropout
    return call.row_words[0][at], call.row_words[1][at]


@compiled
def dropout_factor(call: Call, keys: tuple[int, int], column: int) -> Vector:
    """From `Dropout.draws`."""
    (a, b), c, d = keys, load(call.column_words[0], column), load(call.column_words[1], column)
    draws = (a + c) * ((b ^ d) | 1) & LARGEST_DRAW
    return where(draws <= call.limit[0], 1, 0) * call.survivors_scale[0]


@compiled
def keys_seen(call: Call, queries: int) -> int:
    """By the first so many queries."""
    return min(queries, call.k.shape[1]) if call.causal else call.k.shape[1]


@compiled
def mask_row(call: Call, batch: int, head: int, row: int) -> Buffer:
    batches, heads, rows, _ = call.mask.shape
    return call.mask[min(batch, batches - 1), min(head, heads - 1), min(row, rows - 1)]


def heads_last(x: Array, dtype: DType) -> Array:
    return x.swapaxes(-3, -2).reshape(-1, x.shape[-2], x.shape[-3] * x.shape[-1]).astype(dtype)


def heads_first(y: Array, like: Array, size: int) -> Array:
    """In float32, with the batch dims and the heads of `like`."""
    return y.reshape(*like.shape[:-3], -1, like.shape[-3], size).swapaxes(-3, -2).astype(np.float32)


def call_of(x: Operands, options: Options) -> Call:
    is_even = x.q.shape[-1] % 2 == x.v.shape[-1] % 2 == 0
    factor, keys = factor_dtype(x.q.dtype) if is_even else np.dtype(np.float32), x.k.shape[-2]
    mask = jnp.zeros((1,) * x.q.ndim, np.float32) if x.mask is None else x.mask
    mask = jnp.where(mask, 0.0, -jnp.inf) if mask.dtype == bool else mask
    batch = x.q.shape[:-3] if math.prod(mask.shape[:-3]) > 1 else mask.shape[:-3]
    mask = jnp.broadcast_to(mask.astype(np.float32), (*batch, *mask.shape[-3:-1], keys))
    unused = (jnp.zeros(1, np.int32),) * 2
    rows, columns, limit, scale = x.dropout or (unused, unused, 0, 1.0)
    return Call(
        heads_last(x.q, factor),
        heads_last(x.k, factor),
        heads_last(x.v, factor),
        mask.reshape(-1, *mask.shape[-3:]),
        tuple(map(jnp.ravel, rows)),
        columns,
        jnp.full(1, limit, np.int32),
        jnp.full(1, scale, np.float32),
        x.dropout is not None,
        x.q.shape[-3],
        x.q.shape[-3] // x.k.shape[-3],
        float(options.scale),
        options.causal,
    )


def panels_for(depth: int, width: int, dtype: DType) -> Scratch:
    return Scratch(
        (ceiling(width, PANEL), ceiling(depth, numbers_per_word(dtype)), PANEL), word_dtype(dtype)
    )


def sums_for(rows: int, width: int, dtype: DType = np.float32) -> Scratch:
    return Scratch((rounded_up(rows, TILE_ROWS), staggered(width)), dtype)
