"""Attention and its gradients, for some consecutive queries at once."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from fvjp._core import Shape, clipped, widened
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


def _shifted(x: Array, places: int) -> Array:
    return lax.shift_right_logical(x, np.array(places, x.dtype))


def _mixed(x: Array) -> Array:
    """A permutation of the 32-bit words: Chris Wellons's `lowbias32`, in the public domain."""
    x = (x ^ _shifted(x, 16)) * np.uint32(0x7FEB352D).astype(x.dtype)
    x = (x ^ _shifted(x, 15)) * np.uint32(0x846CA68B).astype(x.dtype)
    return x ^ _shifted(x, 16)


def random_bits(key: Array, head: Array, row: Array, column: Array) -> Array:
    """32 bits for a score, from its place alone, so that any order of work draws the same.

    All are `uint32`. `head` counts through the batch too. A row has two words of its own, since
    with one, some two rows of a large call would be shifted copies of each other.
    """
    first, second = _mixed(_mixed(key[0] + head) + row), _mixed(_mixed(key[1] + row) + head)
    first, second, column = (x.astype(np.int32) for x in (first, second, column))
    return _mixed(_mixed(first + column) ^ second)


def _dot(a: Array, b: Array, dtype: jnp.dtype) -> Array:
    """A product of factors in `dtype`, summed in at least float32."""
    return jnp.matmul(a.astype(dtype), b.astype(dtype), preferred_element_type=widened(dtype))


def _stacked(a: Array, x: Operands) -> Array:
    """With the rows of each group of heads one below the other, which leaves the keys' heads.

    `a` broadcasts against the queries' heads and rows, and so does the result against theirs.
    """
    (*batch, heads, rows, size), group = a.shape, x.q.shape[-3] // x.k.shape[-3]
    if group == 1 or heads == rows == 1:
        return a
    a = jnp.broadcast_to(a, (*batch, max(heads, group), x.q.shape[-2], size))
    return a.reshape(*batch, a.shape[-3] // group, group * x.q.shape[-2], size)


def _unstacked(a: Array, x: Operands) -> Array:
    return a.reshape(*x.q.shape[:-1], a.shape[-1])


def places_of(shape: Shape, first_row: Array | int = 0) -> tuple[Array, Array, Array]:
    """The head, row and column of each of the scores, which have this shape."""
    *lead, rows, columns = shape
    head = lax.iota(jnp.uint32, math.prod(lead)).reshape(*lead, 1, 1)
    row = jnp.uint32(first_row) + lax.iota(jnp.uint32, rows).reshape(1, rows, 1)
    return head, row, lax.iota(jnp.uint32, columns)


def survivors(dropout: Dropout, *places: Array) -> Array:
    return _shifted(random_bits(dropout.key, *places), 8) < dropout.kept.astype(np.int32)


def after_dropout(p: Array, dropout: Dropout | None, places: Sequence[Array] = ()) -> Array:
    """Without `places`, `p` is all of a call's probabilities."""
    if dropout is None:
        return p
    is_kept = survivors(dropout, *(places or places_of(p.shape)))
    scaled = p * dropout.scale.astype(p.dtype)
    return jnp.where(is_kept, scaled, 0 * scaled)  # A dropped NaN stays one.


def _probabilities(
    first_row: Array | int, x: Operands, options: Options
) -> tuple[Array, Normalizer, Sequence[Array]]:
    """And their places. All are stacked."""
    head, row, column = places_of((*x.q.shape[:-1], x.k.shape[-2]), first_row)
    head, row = _stacked(head, x), _stacked(row, x)
    scores = _dot(_stacked(x.q, x), x.k.mT, x.q.dtype) * options.scale
    mask = column <= row if options.causal else None if x.mask is None else _stacked(x.mask, x)
    if mask is not None:
        scores += jnp.where(mask, 0.0, -jnp.inf) if mask.dtype == bool else mask
    # A fully masked row has a finite top and a finite share, and so attends to nothing.
    top = lax.stop_gradient(scores.max(-1, keepdims=True, initial=jnp.finfo(scores.dtype).min))
    terms = jnp.exp(scores - top)
    total = terms.sum(-1, keepdims=True)
    share = 1 / jnp.where(total == 0, 1, total)
    return terms * share, Normalizer(top, share), (head, row, column)


def attend(first_row: Array | int, x: Operands, options: Options) -> tuple[Array, Normalizer]:
    """`first_row` is the place of these queries among all."""
    p, normalizer, places = _probabilities(first_row, x, options)
    y = _dot(after_dropout(p, x.dropout, places), x.v, x.v.dtype)
    return jax.tree.map(lambda a: _unstacked(a, x), (y, normalizer))


def gradients(
    first_row: Array | int, x: Operands, g: Array, options: Options
) -> tuple[Array, Array, Array, Array]:
    """Of these queries, their terms of the keys' and the values', and of their scores."""
    p, _, places = _probabilities(first_row, x, options)
    q, g, dtype = _stacked(x.q, x), _stacked(g, x), x.q.dtype
    dp = after_dropout(_dot(g, x.v.mT, dtype), x.dropout, places)
    ds = softmax_backward(dp, p, dims=(p.ndim - 1,))
    dq, dk = _dot(ds, x.k, dtype) * options.scale, _dot(ds.mT, q, dtype) * options.scale
    dv = _dot(after_dropout(p, x.dropout, places).mT, g, dtype)
    return _unstacked(dq, x), dk, dv, _unstacked(ds, x)
