"""Attention and its gradients, for some consecutive queries at once."""

from dataclasses import dataclass
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from fvjp._core import kernel, widened
from fvjp._ops.activations.softmax import softmax_backward
from fvjp._ops.layers.attention_dropout import Dropout, after_dropout


@dataclass(frozen=True)
class Options:
    scale: float
    causal: bool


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


def _stacked_dropout(x: Operands) -> Dropout | None:
    return x.dropout and x.dropout._replace(rows=tuple(_stacked(a, x) for a in x.dropout.rows))


def _scores(first_row: Array | int, x: Operands, options: Options) -> Array:
    """Stacked, and masked."""
    scores, mask = _dot(_stacked(x.q, x), x.k.mT, x.q.dtype) * options.scale, x.mask
    if options.causal:
        row = first_row + lax.iota(np.int32, x.q.shape[-2]).reshape(1, -1, 1)
        mask = lax.iota(np.int32, x.k.shape[-2]) <= _stacked(row, x)
    elif mask is not None:
        mask = _stacked(mask, x)
    if mask is None:
        return scores
    return scores + (jnp.where(mask, 0.0, -jnp.inf) if mask.dtype == bool else mask)


def probabilities(scores: Array) -> tuple[Array, Normalizer]:
    # A fully masked row has a finite top and a finite share, and so attends to nothing.
    top = lax.stop_gradient(scores.max(-1, keepdims=True, initial=jnp.finfo(scores.dtype).min))
    terms = jnp.exp(scores - top)
    total = terms.sum(-1, keepdims=True)
    share = 1 / jnp.where(total == 0, 1, total)
    return terms * share, Normalizer(top, share)


def attend(first_row: Array | int, x: Operands, options: Options) -> tuple[Array, Normalizer]:
    """`first_row` is the place of these queries among all."""
    p, normalizer = probabilities(_scores(first_row, x, options))
    y = _dot(after_dropout(p, _stacked_dropout(x)), x.v, x.v.dtype)
    return jax.tree.map(lambda a: _unstacked(a, x), (y, normalizer))


@kernel
def through_softmax(dp: Array, scores: Array, dropout: Dropout | None) -> tuple[Array, Array]:
    """The gradient of the scores from that of the weights, and those weights."""
    p, _ = probabilities(scores)
    ds = softmax_backward(after_dropout(dp, dropout), p, dims=(p.ndim - 1,))
    return ds, after_dropout(p, dropout)


def gradients(
    first_row: Array | int, x: Operands, g: Array, options: Options
) -> tuple[Array, Array, Array, Array]:
    """Of these queries, their terms of the keys' and the values', and of their scores."""
    q, g, dtype = _stacked(x.q, x), _stacked(g, x), x.q.dtype
    scores = _scores(first_row, x, options)
    ds, weights = through_softmax(_dot(g, x.v.mT, dtype), scores, _stacked_dropout(x))
    dq, dk = _dot(ds, x.k, dtype) * options.scale, _dot(ds.mT, q, dtype) * options.scale
    return _unstacked(dq, x), dk, _dot(weights.mT, g, dtype), _unstacked(ds, x)
