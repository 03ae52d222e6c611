"""Scaled dot-product attention."""

import math
from collections.abc import Sequence
from typing import Any

import jax.numpy as jnp
from jax import Array

from fvjp._core import (
    Shape,
    broadcasts_to,
    is_floating,
    op,
    require_between,
    require_floating,
    require_same_dtype,
    rule,
)
from fvjp._ops.layers.attention_blocks import (
    attention_backward,
    attention_forward,
    attention_mask_backward,
)
from fvjp._ops.layers.attention_dropout import Dropout
from fvjp._ops.layers.attention_scores import Normalizer, Operands, Options
from fvjp._ops.layers.dropout import is_off, require_key


@rule(has_aux=True, promote=False)
def _attention(
    q: Array, k: Array, v: Array, mask: Array | None, dropout: Dropout | None, *, options: Options
) -> tuple[Array, Normalizer]:
    y, normalizer = attention_forward(Operands(q, k, v, mask, dropout), options=options)
    return y.astype(q.dtype), normalizer


@_attention.backward
def _(g: Array, out: tuple[Array, Normalizer], *args: Any, options: Options) -> tuple[Any, ...]:
    x, (y, normalizer) = Operands(*args), out
    is_additive = x.mask is not None and is_floating(x.mask.dtype)
    dmask = attention_mask_backward(g, normalizer, x, options=options) if is_additive else None
    return *attention_backward(g, y, normalizer, x, options=options), dmask, None


@_attention.vmap
def _(mapped: Sequence[bool], *args: Any, options: Options) -> Array | None:
    q, k, v, mask, dropout = args
    if dropout is not None:
        return None  # Each example draws as if it were alone.
    size = args[mapped.index(True)].shape[0]
    q, k, v = (
        x if is_mapped else jnp.broadcast_to(x, (size, *x.shape))
        for x, is_mapped in zip((q, k, v), mapped)
    )
    mask = mask if mask is None or mapped[3] else mask[None]
    return _attention(q, k, v, mask, None, options=options)


def _grouped_shape(name: str, x: Array, query: Array) -> Shape:
    """The batch and head dims that `x` would have with its heads repeated for the queries'."""
    if min(x.ndim, query.ndim) < 3 or query.shape[-3] % max(x.shape[-3], 1):
        raise ValueError(
            f"with enable_gqa the heads of {name}, of shape {x.shape}, must divide those of query, "
            f"of shape {query.shape}"
        )
    return *x.shape[:-3], query.shape[-3] if x.shape[-3] else 0


def _heads(x: Array) -> int:
    return x.shape[-3] if x.ndim > 2 else 1


def _expanded(x: Array, batch: Shape, heads: int) -> Array:
    """With the batch dims broadcast, and each head repeated until there are `heads`."""
    own = _heads(x)
    x = jnp.broadcast_to(x, (*batch, own, *x.shape[-2:]))[..., None, :, :]
    x = jnp.broadcast_to(x, (*batch, own, heads // own, *x.shape[-2:]))
    return x.reshape(*batch, heads, *x.shape[-2:])


@op(
    check=lambda dropout_p: require_between("dropout_p", dropout_p, 0, 1),
    known={"scale": lambda _: True},
    random_key="dropout_key",
)
def scaled_dot_product_attention(
    query: Array,
    key: Array,
    value: Array,
    attn_mask: Array | None = None,
    dropout_p: Array | float = 0.0,
    is_causal: bool = False,
    *,
    scale: Array | float | None = None,
    enable_gqa: bool = False,
    dropout_key: Array | None = None,
) -> Array:
    """`softmax(q·kᵀ·scale + mask)·v`. A boolean mask is true where a query may attend.

    Dropout needs a random key: `dropout_key`, or `key` as elsewhere if the keys are passed by
    position. A long call goes through the scores in blocks, so its memory is linear in the
    sequence length. Grouped heads share their keys and values without copies.

    Backward: `dv = pᵀ·g`, `ds = p·(dp − Σ p·dp)` with `dp = g·vᵀ`, `dq = ds·k`, `dk = dsᵀ·q`; the
    probabilities `p` are computed again. A fully masked row gives zeros and no gradient.
    """
    require_floating(query=query)
    require_same_dtype(query=query, key=key, value=value)
    shapes = f"query {query.shape}, key {key.shape} and value {value.shape}"
    if min(query.ndim, key.ndim, value.ndim) < 2:
        raise ValueError(f"{shapes} must each have at least two dims")
    if query.shape[-1] != key.shape[-1] or key.shape[-2] != value.shape[-2]:
        raise ValueError(f"{shapes} must end in (L, E), (S, E) and (S, Ev)")
    leads = key.shape[:-2], value.shape[:-2]
    if enable_gqa:
        leads = _grouped_shape("key", key, query), _grouped_shape("value", value, query)
    try:
        batch = jnp.broadcast_shapes(query.shape[:-2], *leads)
    except ValueError:
        raise ValueError(f"the batch and head dims of {shapes} do not broadcast") from None
    dropout_key = None if is_off(dropout_p) else require_key(dropout_key)

    scores = (*batch, query.shape[-2], key.shape[-2])
    if attn_mask is not None:
        if is_causal:
            raise ValueError("give either attn_mask or is_causal, not both")
        if attn_mask.dtype not in (jnp.bool, jnp.float32, query.dtype):
            raise TypeError(f"attn_mask must be bool or {query.dtype}, not {attn_mask.dtype}")
        if not broadcasts_to(attn_mask.shape, scores):
            raise ValueError(
                f"attn_mask of shape {attn_mask.shape} does not broadcast to the scores, {scores}"
            )
        attn_mask = jnp.array(attn_mask, ndmin=max(len(scores), 3))
    if 0 in scores:
        return jnp.zeros((*scores[:-1], value.shape[-1]), query.dtype)

    if isinstance(scale, Array):
        query, scale = (query * scale).astype(query.dtype), 1.0
    scale = 1 / math.sqrt(max(query.shape[-1], 1)) if scale is None else scale
    heads = batch[-1] if batch else 1
    shared = _heads(key) if _heads(key) == _heads(value) else heads
    q = _expanded(query, batch[:-1], heads)
    k, v = (_expanded(x, batch[:-1], shared) for x in (key, value))
    shape = *q.shape[:-1], k.shape[-2]
    dropout = None if dropout_key is None else Dropout.of(dropout_key, dropout_p, shape)
    y = _attention(q, k, v, attn_mask, dropout, options=Options(scale, is_causal))
    return y if batch else y[0]
