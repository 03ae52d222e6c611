"""The losses of the examples in plain JAX, laid out as in Flax: channels last."""

from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from benchmarks import plain


def _conv(x: Array, kernel: Array, stride: int = 1) -> Array:
    edges = [(size // 2, size // 2) for size in kernel.shape[:2]]
    layout = ("NHWC", "HWIO", "NHWC")
    return lax.conv_general_dilated(x, kernel, (stride, stride), edges, dimension_numbers=layout)


def _max_pool(x: Array, size: int, padding: int) -> Array:
    edges = [(0, 0), (padding, padding), (padding, padding), (0, 0)]
    return lax.reduce_window(x, -jnp.inf, lax.max, (1, size, size, 1), (1, 2, 2, 1), edges)


def digits(params: Any, images: Array, labels: Array) -> Array:
    x = jax.nn.relu(_conv(images, params["conv1"]["weight"]) + params["conv1"]["bias"])
    x = jax.nn.relu(_conv(x, params["conv2"]["weight"]) + params["conv2"]["bias"])
    x = _max_pool(x, 2, padding=0).reshape(len(x), -1)
    return plain.cross_entropy(x @ params["fc"]["weight"] + params["fc"]["bias"], labels)


def resnet(params: Any, images: Array, labels: Array, *, layers: tuple[int, ...]) -> Array:
    def conv_norm(x: Array, conv: str, norm: str, stride: int = 1) -> Array:
        x = _conv(x, params[f"{conv}.weight"], stride)
        x = jax.nn.standardize(x, (0, 1, 2), epsilon=plain.EPS)
        return x * params[f"{norm}.weight"] + params[f"{norm}.bias"]

    def block(x: Array, name: str, stride: int) -> Array:
        y = jax.nn.relu(conv_norm(x, f"{name}.conv1", f"{name}.bn1", stride))
        y = conv_norm(y, f"{name}.conv2", f"{name}.bn2")
        if stride != 1:
            x = conv_norm(x, f"{name}.downsample.0", f"{name}.downsample.1", stride)
        return jax.nn.relu(x + y)

    x = _max_pool(jax.nn.relu(conv_norm(images, "conv1", "bn1", 2)), 3, padding=1)
    for stage, count in enumerate(layers, 1):
        for place in range(count):
            x = block(x, f"layer{stage}.{place}", 2 if stage > 1 and place == 0 else 1)
    return plain.cross_entropy(x.mean((1, 2)) @ params["fc.weight"] + params["fc.bias"], labels)


def gpt2(params: Any, tokens: Array, *, layers: int, heads: int) -> Array:
    def norm(x: Array, name: str) -> Array:
        return plain.layer_norm(x, params[f"{name}.weight"], params[f"{name}.bias"])

    def dense(x: Array, name: str) -> Array:
        return x @ params[f"{name}.weight"] + params[f"{name}.bias"]

    words, positions = params["transformer.wte.weight"], params["transformer.wpe.weight"]
    x = words[tokens] + positions[: tokens.shape[1]]
    for name in (f"transformer.h.{layer}" for layer in range(layers)):
        joined = dense(norm(x, f"{name}.ln_1"), f"{name}.attn.c_attn")
        q, k, v = (part.reshape(*tokens.shape, heads, -1) for part in jnp.split(joined, 3, -1))
        attended = jax.nn.dot_product_attention(q, k, v, is_causal=True)
        x += dense(attended.reshape(x.shape), f"{name}.attn.c_proj")
        hidden = jax.nn.gelu(dense(norm(x, f"{name}.ln_2"), f"{name}.mlp.c_fc"))
        x += dense(hidden, f"{name}.mlp.c_proj")
    return plain.cross_entropy(norm(x, "transformer.ln_f")[:, :-1] @ words.T, tokens[:, 1:])
