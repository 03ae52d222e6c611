"""Attention and its gradients, for some consecutive queries at once."""

import math
from dataclasses import dataclass
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from fvjp._core import clipped, converted, widened
from fvjp._ops.activations.softmax import softmax_backward
from fvjp._ops.layers.dropout import survivors_scale


@dataclass(frozen=True)
class Options:
    scale: float
    causal: bool


class Dropout(NamedTuple):
    key: Array
    """Two random words, for `random_bits`."""
    kept: Array
    """A score is kept if the top 24 of its bits are below this."""
    scale: Array

    @classmethod
    def of(cls, key: Array, p: Array | float) -> "Dropout":
        p = lax.stop_gradient(jnp.asarray(p, float))
        kept = jnp.round(clipped(1 - p, 0, 1) * 2**24).astype(jnp.uint32)
        return cls(jax.random.bits(key, (2,), jnp.uint32), kept, survivors_scale(p))


class Operands(NamedTuple):
    """Each of `q`, `k` and `v` is (..., heads, length, size), with the same batch dims.

    `k` and `v` may have fewer heads, each of which serves as many consecutive heads of `q`. The
    mask has the rank of the scores, and broadcasts to them.
    """

    q: Array
    k: Array
    v: Array
    mask: Array | None
    dropout: Dropout | None


class Normalizer(NamedTuple):
    """Each query's probabilities are `exp(scores − top)·share`."""

    top: Array
    share: Array


def _mixed(x: Array) -> Array:
    """A permutation of the 32-bit words: Chris Wellons's `lowbias32`, in the public domain."""
    x = (x ^ (x >> 16)) * np.uint32(0x7FEB352D)
    x = (x ^ (x >> 15)) * np.uint32(0x846CA68B)
    return x ^ (x >> 16)


def random_bits(key: Array, head: Array, row: Array, column: Array) -> Array:
    """32 bits for a score, from its place alone, so that any order of work draws the same.

    All are `uint32`. `head` counts through the batch too. A row has two words of its own, since
    with one, some two rows of a large call would be shifted copies of each other.
    """
    first, second = _mixed(_mixed(key[0] + head) + row), _mixed(_mixed(key[1] + row) + head)
    return _mixed(_mixed(first + column) ^ second)


def _dot(a: Array, b: Array, dtype: jnp.dtype) -> Array:
    """A product of factors in `dtype`, summed in at least float32."""
    return jnp.matmul(a.astype(dtype), b.astype(dtype), preferred_element_type=widened(dtype))


def _stacked(a: Array, heads: int) -> Array:
    """With the rows of each group of heads one below the other, which leaves `heads` heads."""
    *batch, own_heads, rows, size = a.shape
    return a.reshape(*batch, heads, own_heads // heads * rows, size)


def _times(a: Array, b: Array) -> Array:
    """`a·b`, where `a` has the queries' heads and `b` the keys'."""
    return _dot(_stacked(a, b.shape[-3]), b, b.dtype).reshape(*a.shape[:-1], b.shape[-1])


def _for_keys(a: Array, b: Array, k: Array) -> Array:
    """`aᵀ·b`, summed over each group of heads."""
    return _dot(_stacked(a, k.shape[-3]).mT, _stacked(b, k.shape[-3]), k.dtype)


def _rows_and_columns(scores: Array, first_row: Array | int) -> tuple[Array, Array]:
    rows = jnp.uint32(first_row) + lax.iota(jnp.uint32, scores.shape[-2])
    return rows[:, None], lax.iota(jnp.uint32, scores.shape[-1])


def _scores(first_row: Array | int, x: Operands, options: Options) -> Array:
    scores = _times(x.q, x.k.mT) * options.scale
    rows, columns = _rows_and_columns(scores, first_row)
    mask = columns <= rows if options.causal else x.mask
    if mask is None:
        return scores
    return scores + (jnp.where(mask, 0.0, -jnp.inf) if mask.dtype == bool else mask)


def after_dropout(p: Array, dropout: Dropout | None, first_row: Array | int = 0) -> Array:
    if dropout is None:
        return p
    heads = lax.iota(jnp.uint32, math.prod(p.shape[:-2])).reshape(*p.shape[:-2], 1, 1)
    bits = random_bits(dropout.key, heads, *_rows_and_columns(p, first_row))
    return p * (converted(bits >> 8 < dropout.kept, p.dtype) * dropout.scale.astype(p.dtype))


def attend(first_row: Array | int, x: Operands, options: Options) -> tuple[Array, Normalizer]:
    """`first_row` is the place of these queries among all."""
    scores = _scores(first_row, x, options)
    # A fully masked row has a finite top and a finite share, and so attends to nothing.
    top = lax.stop_gradient(scores.max(-1, keepdims=True, initial=jnp.finfo(scores.dtype).min))
    terms = jnp.exp(scores - top)
    total = terms.sum(-1, keepdims=True)
    share = 1 / jnp.where(total == 0, 1, total)
    return _times(after_dropout(terms, x.dropout, first_row), x.v) * share, Normalizer(top, share)


def score_gradient(
    first_row: Array | int, x: Operands, g: Array, normalizer: Normalizer, options: Options
) -> tuple[Array, Array]:
    """The gradient of the scores, and the probabilities after dropout."""
    p = jnp.exp(_scores(first_row, x, options) - normalizer.top) * normalizer.share
    dp = after_dropout(_times(g, x.v.mT), x.dropout, first_row)
    return softmax_backward.formula(dp, p, dims=(p.ndim - 1,)), after_dropout(
        p, x.dropout, first_row
    )


def gradients(
    first_row: Array | int, x: Operands, g: Array, normalizer: Normalizer, options: Options
) -> tuple[Array, Array, Array]:
    """Of these queries, and their terms of the keys' and the values'."""
    ds, p = score_gradient(first_row, x, g, normalizer, options)
    dq, dk, dv = _times(ds, x.k), _for_keys(ds, x.q, x.k), _for_keys(p, g, x.v)
    return dq * options.scale, dk * options.scale, dv
