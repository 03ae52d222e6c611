"""Plain JAX, as Flax's layers have it.

Images have their channels last, and weights their outputs. Norms and losses work in float32.
"""

from typing import Any

import jax
import jax.numpy as jnp
import optax
from jax import Array, lax

EPS, MOMENTUM = 1e-5, 0.1

relu, relu6, silu, tanh = jax.nn.relu, jax.nn.relu6, jax.nn.silu, jnp.tanh
cat, chunk, transpose, broadcast_to = jnp.concatenate, jnp.split, jnp.swapaxes, jnp.broadcast_to
split_key = jax.random.split


def from_pytorchs_layout(params: Any) -> Any:
    return _transposed(params, kernel_dims=(2, 3, 1, 0))


def to_pytorchs_layout(params: Any) -> Any:
    return _transposed(params, kernel_dims=(3, 2, 0, 1))


def _transposed(params: Any, kernel_dims: tuple[int, ...]) -> Any:
    def one(path: Any, x: Any) -> Any:
        if x.ndim == 4:
            return x.transpose(kernel_dims)
        return x.T if path[-1].key in ("weight", "w_ih", "w_hh") else x

    return jax.tree.map_with_path(one, params)


def flatten(images: Array, start_dim: int) -> Array:
    """In PyTorch's order."""
    return lax.collapse(images.transpose(0, 3, 1, 2), start_dim)


def embedding(indices: Array, table: Array) -> Array:
    return table[indices]


def linear(x: Array, weight: Array, bias: Array | None = None) -> Array:
    return x @ weight if bias is None else x @ weight + bias


def conv2d(
    x: Array,
    weight: Array,
    bias: Array | None = None,
    stride: int = 1,
    padding: int = 0,
    groups: int = 1,
) -> Array:
    y = lax.conv_general_dilated(
        x,
        weight,
        (stride, stride),
        [(padding, padding)] * 2,
        dimension_numbers=("NHWC", "HWIO", "NHWC"),
        feature_group_count=groups,
    )
    return y if bias is None else y + bias


def max_pool2d(x: Array, kernel_size: int, stride: int, padding: int = 0) -> Array:
    window, strides = (1, kernel_size, kernel_size, 1), (1, stride, stride, 1)
    edges = [(0, 0), (padding, padding), (padding, padding), (0, 0)]
    return lax.reduce_window(x, -jnp.inf, lax.max, window, strides, edges)


def adaptive_avg_pool2d(x: Array, output_size: int) -> Array:
    assert output_size == 1
    return x.mean((1, 2), keepdims=True)


def gelu(x: Array, approximate: str = "none") -> Array:
    return jax.nn.gelu(x, approximate == "tanh")


def layer_norm(x: Array, shape: Any, weight: Array, bias: Array) -> Array:
    normal = jax.nn.standardize(x.astype(jnp.float32), -1, epsilon=EPS)
    return (normal * weight + bias).astype(x.dtype)


def rms_norm(x: Array, shape: Any, weight: Array, eps: float) -> Array:
    wide = x.astype(jnp.float32)
    normal = wide * lax.rsqrt(jnp.mean(jnp.square(wide), -1, keepdims=True) + eps)
    return (normal * weight).astype(x.dtype)


def batch_norm(
    x: Array, old_mean: Array, old_var: Array, weight: Array, bias: Array, training: bool
) -> Any:
    wide, mean, var = (part.astype(jnp.float32) for part in (x, old_mean, old_var))
    if training:
        mean = wide.mean((0, 1, 2))
        var = jnp.maximum(jnp.square(wide).mean((0, 1, 2)) - jnp.square(mean), 0)
    y = ((wide - mean) * (lax.rsqrt(var + EPS) * weight) + bias).astype(x.dtype)
    if not training:
        return y
    return y, *optax.incremental_update((mean, var), (old_mean, old_var), MOMENTUM)


def dropout(x: Array, p: float, training: bool, *, key: Any) -> Array:
    if not training or p == 0:
        return x
    return jnp.where(jax.random.bernoulli(key, 1 - p, x.shape), x / (1 - p), 0)


def scaled_dot_product_attention(
    q: Array,
    k: Array,
    v: Array,
    attn_mask: Array | None = None,
    dropout_p: float = 0,
    is_causal: bool = False,
    enable_gqa: bool = False,
    dropout_key: Any = None,
) -> Array:
    """With heads before positions, as in PyTorch. XLA cancels these swaps against its own."""
    if dropout_p == 0:
        q, k, v = (x.swapaxes(1, 2) for x in (q, k, v))
        y = jax.nn.dot_product_attention(q, k, v, mask=attn_mask, is_causal=is_causal)
        return y.swapaxes(1, 2)
    # `jax.nn.dot_product_attention` has no dropout.
    assert not is_causal
    scores = (q * q.shape[-1] ** -0.5 @ k.mT).astype(jnp.float32)
    if attn_mask is not None:
        scores = jnp.where(attn_mask, scores, jnp.finfo(scores.dtype).min)
    return dropout(jax.nn.softmax(scores).astype(v.dtype), dropout_p, True, key=dropout_key) @ v


def lstm(x: Array, layers: list[dict[str, Array]], training: bool) -> Array:
    x = x.swapaxes(0, 1)
    for layer in layers:
        x = _lstm_layer(x, **layer)
    return x.swapaxes(0, 1)


def _lstm_layer(x: Array, w_ih: Array, w_hh: Array, b_ih: Array, b_hh: Array) -> Array:
    def step(state: tuple[Array, Array], from_x: Array) -> Any:
        h, c = state
        i, f, g, o = jnp.split(from_x + h @ w_hh, 4, -1)
        c = jax.nn.sigmoid(f) * c + jax.nn.sigmoid(i) * jnp.tanh(g)
        h = jax.nn.sigmoid(o) * jnp.tanh(c)
        return (h, c), h

    zeros = jnp.zeros((x.shape[1], len(w_hh)), x.dtype)
    return lax.scan(step, (zeros, zeros), x @ w_ih + (b_ih + b_hh))[1]


def cross_entropy(logits: Array, labels: Array) -> Array:
    wide = logits.astype(jnp.float32)
    return optax.softmax_cross_entropy_with_integer_labels(wide, labels).mean()


def linear_cross_entropy(x: Array, table: Array, labels: Array) -> Array:
    return cross_entropy(x @ table.T, labels)
