"""Attention by cuDNN's flash kernels where they apply, and else in blocks that keep a GPU busy.

A program that XLA splits over devices gets the formula: cuDNN refuses a split sequence, and how
the operands are split is not known yet when a body is chosen.
"""

import math

from jax import Array, lax

from fvjp._backends.gpu import flash
from fvjp._backends.gpu.copies import anew
from fvjp._ops.activations.softmax import softmax_backward
from fvjp._ops.layers.attention_blocks import (
    attention_backward,
    attention_forward,
    attention_mask_backward,
)
from fvjp._ops.layers.attention_dropout import Dropout, after_dropout
from fvjp._ops.layers.attention_scores import (
    Normalizer,
    Operands,
    Options,
    probabilities,
    through_softmax,
)

_MOST_SCORES = 1 << 28
"""In a block: a gigabyte for each array of them."""
_LEAST_ROWS = 128
"""With fewer queries, a block's products are too thin."""


def _rows(x: Operands) -> int:
    return max(_MOST_SCORES // (math.prod(x.q.shape[:-2]) * x.k.shape[-2]), _LEAST_ROWS)


def _after(g: Array, x: Operands) -> tuple[Array, Operands]:
    """Keeps XLA from reusing the forward's scores and draws, which it would keep until now."""
    g, q, k, v, dropout = lax.optimization_barrier((g, x.q, x.k, x.v, x.dropout))
    return g, Operands(q, k, v, x.mask, dropout)


@attention_forward.implement("gpu")
def _(x: Operands, *, options: Options) -> tuple[Array, Normalizer]:
    if x.dropout is not None:  # Or XLA draws for all the layers at once, before the first.
        q, dropout = lax.optimization_barrier((x.q, x.dropout))
        x = x._replace(q=q, dropout=dropout)
    y, normalizer = attention_forward.formula(x, options=options, rows=_rows(x))
    # No body here reads the normalizer, so beside cuDNN's call XLA removes the whole formula.
    return flash.forward(x, options) if flash.applies(x, options) else y, normalizer


@attention_backward.implement("gpu")
def _(
    g: Array, y: Array, normalizer: Normalizer, x: Operands, *, options: Options
) -> tuple[Array, Array, Array]:
    is_flash = flash.applies(x, options)
    if not is_flash or x.dropout is not None:
        g, x = _after(g, x)
    if is_flash:
        return flash.backward(g, x, options)
    return attention_backward.formula(g, y, normalizer, x, options=options, rows=_rows(x))


@attention_mask_backward.implement("gpu")
def _(g: Array, normalizer: Normalizer, x: Operands, *, options: Options) -> Array:
    g, x = _after(g, x)
    return attention_mask_backward.formula(g, normalizer, x, options=options, rows=_rows(x))


@through_softmax.implement("gpu", when=lambda dp, scores, dropout: dropout is not None, shards=True)
def _(dp: Array, scores: Array, dropout: Dropout | None) -> tuple[Array, Array]:
    """A kernel that keeps a row in registers has one result, so each has a softmax of its own.

    It draws for itself too, which it could not if a draw took a shift of bits.
    """
    p, again = (probabilities(each)[0] for each in (scores, anew(scores)))
    ds = softmax_backward.formula(after_dropout(dp, dropout), p, dims=(p.ndim - 1,))
    return ds, after_dropout(again, dropout)
