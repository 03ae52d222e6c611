"""The attention layer of a transformer, with its projections."""

import math
from functools import reduce
from typing import Any, Literal

import jax.numpy as jnp
from jax import Array

from fvjp._core import (
    Shape,
    Variants,
    is_floating,
    op,
    require_between,
    require_floating,
    require_same_dtype,
    wide,
)
from fvjp._ops.activations.softmax import softmax
from fvjp._ops.layers.attention import scaled_dot_product_attention
from fvjp._ops.layers.attention_dropout import Dropout, after_dropout
from fvjp._ops.layers.dropout import is_off, require_key
from fvjp._ops.products.linear import linear
from fvjp._ops.products.matrices import matmul
from fvjp._ops.reductions.sums import mean
from fvjp._ops.shapes.pieces import cat, chunk
from fvjp._ops.shapes.reshaping import expanded

_VARIANTS: Variants = [
    ({"need_weights": Literal[True]}, tuple[Array, Array]),
    ({}, tuple[Array, Array | None]),
]


def _shaped(name: str, x: Array | None, *shapes: Shape) -> Array:
    """`x`, once it is known to be given and to have one of the shapes."""
    if x is None or x.shape not in shapes:
        found = None if x is None else x.shape
        raise ValueError(f"{name} must have shape {' or '.join(map(str, shapes))}, not {found}")
    return x


def _check_sequences(query: Array, key: Array, value: Array, width: int, heads: int) -> None:
    require_floating(query=query)
    require_same_dtype(query=query, key=key, value=value)
    if not (
        query.ndim in (2, 3)
        and query.ndim == key.ndim
        and query.shape[1:-1] == key.shape[1:-1]
        and key.shape[:-1] == value.shape[:-1]
    ):
        raise ValueError(
            f"query {query.shape}, key {key.shape} and value {value.shape} must start with (L, N), "
            "(S, N) and (S, N), and end in their features; the batch N may be left out"
        )
    if query.shape[-1] != width:
        raise ValueError(f"query must have {width} features, not {query.shape[-1]}")
    if heads < 1 or width < 1 or width % heads:
        raise ValueError(f"num_heads {heads} must divide the {width} features")


def _additive(mask: Array, like: Array) -> Array:
    """A mask to add to the scores. Here a boolean one is true where a query may not attend."""
    if mask.dtype == bool:
        return jnp.where(mask, -jnp.inf, 0).astype(like.dtype)
    if not is_floating(mask.dtype):
        raise TypeError(f"a mask must be bool or floating point, not {mask.dtype}")
    return mask if mask.dtype == jnp.float32 else mask.astype(like.dtype)


def _joined(masks: list[Array], like: Array, extra_keys: int) -> Array | None:
    """One additive mask for several, which leaves the keys appended after the sequence open."""
    if not masks:
        return None
    mask = reduce(jnp.add, [_additive(mask, like) for mask in masks])
    return jnp.pad(mask, [(0, 0)] * 3 + [(0, extra_keys)])


def _probabilities(q: Array, k: Array, mask: Array | None) -> Array:
    scores = matmul(wide(q) / math.sqrt(q.shape[-1]), wide(k).mT)
    if mask is None:
        return softmax(scores, -1)
    # As in `scaled_dot_product_attention`, a fully masked row attends to nothing.
    is_open = (mask != -jnp.inf).any(-1, keepdims=True)
    return jnp.where(is_open, softmax(scores + jnp.where(is_open, mask, 0), -1), 0)


@op(
    check=lambda dropout_p: require_between("dropout_p", dropout_p, 0, 1),
    random_key="dropout_key",
    method="none",
    variants=_VARIANTS,
)
def multi_head_attention_forward(
    query: Array,
    key: Array,
    value: Array,
    embed_dim_to_check: int,
    num_heads: int,
    in_proj_weight: Array | None,
    in_proj_bias: Array | None,
    bias_k: Array | None,
    bias_v: Array | None,
    add_zero_attn: bool,
    dropout_p: Array | float,
    out_proj_weight: Array,
    out_proj_bias: Array | None,
    training: bool = True,
    key_padding_mask: Array | None = None,
    need_weights: bool = True,
    attn_mask: Array | None = None,
    use_separate_proj_weight: bool = False,
    q_proj_weight: Array | None = None,
    k_proj_weight: Array | None = None,
    v_proj_weight: Array | None = None,
    static_k: Array | None = None,
    static_v: Array | None = None,
    average_attn_weights: bool = True,
    is_causal: bool = False,
    *,
    dropout_key: Array | None = None,
) -> Any:
    """`torch.nn.MultiheadAttention` on `[length, batch, features]`: the result, and the weights.

    The batch may be left out. A boolean mask is true where a query may *not* attend, and a query
    that may attend to nothing has weights of 0. Without `need_weights` they are `None`. Then, or
    if nothing reads them under `jit`, memory is linear in the length. Dropout needs a random key:
    `dropout_key`, or `key` as elsewhere if the keys are passed by position.

    Backward: those of `linear` and `scaled_dot_product_attention`, and `softmax` for the weights.
    """
    width, heads = embed_dim_to_check, num_heads
    _check_sequences(query, key, value, width, heads)
    length, lead, depth = query.shape[0], query.shape[1:-1], width // heads
    batch = math.prod(lead)

    weights: tuple[Array, ...]
    if use_separate_proj_weight:
        weights = (
            _shaped("q_proj_weight", q_proj_weight, (width, width)),
            _shaped("k_proj_weight", k_proj_weight, (width, key.shape[-1])),
            _shaped("v_proj_weight", v_proj_weight, (width, value.shape[-1])),
        )
    else:
        _shaped("key", key, (*key.shape[:-1], width))
        _shaped("value", value, key.shape)
        weights = chunk(_shaped("in_proj_weight", in_proj_weight, (3 * width, width)), 3)
    biases: Any = (None,) * 3
    if in_proj_bias is not None:
        biases = chunk(_shaped("in_proj_bias", in_proj_bias, (3 * width,)), 3)
    q, k, v = (
        linear(x, weight, bias).reshape(x.shape[0], batch, heads, depth).transpose(1, 2, 0, 3)
        for x, weight, bias in zip((query, key, value), weights, biases)
    )

    if (bias_k is None) != (bias_v is None):
        raise ValueError("give both bias_k and bias_v, or neither")
    if bias_k is not None and (static_k is not None or static_v is not None):
        raise ValueError("bias_k and bias_v do not go with static_k or static_v")

    def completed(name: str, x: Array, static: Array | None, bias: Array | None) -> Array:
        """The keys or the values as `[batch, heads, length, depth]`, with those appended."""
        if static is not None:
            static = _shaped(f"static_{name}", static, (batch * heads, *static.shape[1:2], depth))
            x = static.reshape(batch, heads, *static.shape[1:])
        parts, one_more = [x], (batch, heads, 1, depth)
        if bias is not None:
            bias = _shaped(f"bias_{name}", bias, (1, 1, width), (1, width), (width,))
            parts.append(expanded(bias.reshape(heads, 1, depth), one_more))
        if add_zero_attn:
            parts.append(jnp.zeros(one_more, x.dtype))
        return cat(parts, 2)

    k, v = completed("k", k, static_k, bias_k), completed("v", v, static_v, bias_v)
    if k.shape != v.shape:
        raise ValueError(f"there are {k.shape[2]} keys for {v.shape[2]} values")
    extra_keys = (bias_k is not None) + add_zero_attn
    keys = k.shape[2] - extra_keys

    if is_causal and attn_mask is None:
        raise ValueError("is_causal only hints that attn_mask is causal, so give that mask too")
    is_causal = is_causal and key_padding_mask is None and not need_weights
    masks = []
    if attn_mask is not None and not is_causal:
        _shaped("attn_mask", attn_mask, (length, keys), (batch * heads, length, keys))
        masks.append(
            attn_mask.reshape(*((batch, heads) if attn_mask.ndim == 3 else (1, 1)), length, keys)
        )
    if key_padding_mask is not None:
        _shaped("key_padding_mask", key_padding_mask, (*lead, keys))
        masks.append(key_padding_mask.reshape(batch, 1, 1, keys))
    mask, rate = _joined(masks, q, extra_keys), dropout_p if training else 0.0

    y = scaled_dot_product_attention(q, k, v, mask, rate, is_causal, dropout_key=dropout_key)
    y = linear(
        y.transpose(2, 0, 1, 3).reshape(length, *lead, width), out_proj_weight, out_proj_bias
    )
    if not need_weights:
        return y, None
    # Apart from the result, so that under `jit` weights that nothing reads are never formed.
    p = _probabilities(q, k, mask)
    if not is_off(rate):
        p = after_dropout(p, Dropout.of(require_key(dropout_key), rate, p.shape))
    p = mean(p, 1) if average_attn_weights else p
    return y, p.astype(y.dtype).reshape(*lead, *p.shape[1:])
