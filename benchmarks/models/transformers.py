"""A ViT, distilgpt2, a decoder in Llama's style and an encoder in BERT's."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from benchmarks import steps
from benchmarks.models.parts import (
    Mode,
    Model,
    Ops,
    Params,
    X,
    affine,
    join_heads,
    layer_norm,
    norm,
    small,
    split_heads,
    weight,
)
from benchmarks.workload import Random, label, normal


class Config(NamedTuple):
    layers: int
    width: int
    classes: int
    """Or words, for a model of text."""
    head_size: int = 64

    def label(self, batch: str) -> str:
        return f"{batch}, {self.layers} layers of {self.width}"


def _blocks(rng: Random, config: Config) -> Params:
    """Two norms, attention and an MLP in each layer."""
    width = config.width
    params: Params = {}
    for layer in range(config.layers):
        params |= {
            f"{layer}.norm1": norm(rng, width),
            f"{layer}.qkv": affine(rng, 3 * width, width),
            f"{layer}.out": affine(rng, width, width),
            f"{layer}.norm2": norm(rng, width),
            f"{layer}.up": affine(rng, 4 * width, width),
            f"{layer}.down": affine(rng, width, 4 * width),
        }
    return params


def _attention(ops: Ops, params: Params, layer: int, x: X, config: Config, **options: Any) -> X:
    joined = ops.linear(x, **params[f"{layer}.qkv"])
    q, k, v = [split_heads(ops, part, config.head_size) for part in ops.chunk(joined, 3, 2)]
    attended = ops.scaled_dot_product_attention(q, k, v, **options)
    return ops.linear(join_heads(ops, attended), **params[f"{layer}.out"])


def _mlp(ops: Ops, params: Params, layer: int, x: X, approximate: str = "none") -> X:
    hidden = ops.gelu(ops.linear(x, **params[f"{layer}.up"]), approximate=approximate)
    return ops.linear(hidden, **params[f"{layer}.down"])


def _vit(ops: Ops, params: Params, mode: Mode, images: X, *, config: Config, patch: int) -> X:
    x = ops.transpose(ops.flatten(ops.conv2d(images, **params["patches"], stride=patch), 2), 1, 2)
    token = ops.broadcast_to(params["class"]["table"], (x.shape[0], 1, config.width))
    x = ops.cat([token, x], 1) + params["positions"]["table"]
    for layer in range(config.layers):
        x = x + _attention(ops, params, layer, layer_norm(ops, x, params[f"{layer}.norm1"]), config)
        x = x + _mlp(ops, params, layer, layer_norm(ops, x, params[f"{layer}.norm2"]))
    return layer_norm(ops, x, params["norm"])[:, 0]


def vit(rng: Random, batch: int, side: int, patch: int, config: Config) -> Model:
    params = _blocks(rng, config) | {
        "patches": affine(rng, config.width, 3, patch, patch),
        "class": {"table": normal(rng, 1, 1, config.width)},
        "positions": {"table": small(rng, 1 + (side // patch) ** 2, config.width)},
        "norm": norm(rng, config.width),
        "head": affine(rng, config.classes, config.width),
    }
    images, targets = normal(rng, batch, 3, side, side), rng.integers(config.classes, size=batch)
    body = partial(_vit, config=config, patch=patch)
    return Model(config.label(label(images.shape)), body, params, (images,), targets)


def _language_model(
    rng: Random,
    body: Callable[..., X],
    params: Params,
    shape: tuple[int, int],
    config: Config,
    *constants: X,
) -> Model:
    """With a head that is tied to the embedding."""
    params = params | {"head": {"table": small(rng, config.classes, config.width)}}
    tokens, targets = rng.integers(config.classes, size=(2, *shape))
    size = config.label(f"{label(shape)} tokens")
    return Model(size, partial(body, config=config), params, (tokens, *constants), targets)


def _gpt2(ops: Ops, params: Params, mode: Mode, tokens: X, *, config: Config) -> X:
    x = ops.embedding(tokens, params["head"]["table"]) + params["positions"]["table"]
    for layer in range(config.layers):
        normed = layer_norm(ops, x, params[f"{layer}.norm1"])
        x = x + _attention(ops, params, layer, normed, config, is_causal=True)
        x = x + _mlp(ops, params, layer, layer_norm(ops, x, params[f"{layer}.norm2"]), "tanh")
    return layer_norm(ops, x, params["norm"])


def gpt2(rng: Random, batch: int, length: int, config: Config) -> Model:
    params = _blocks(rng, config) | {
        "positions": {"table": small(rng, length, config.width)},
        "norm": norm(rng, config.width),
    }
    return _language_model(rng, _gpt2, params, (batch, length), config)


def _llama(ops: Ops, params: Params, mode: Mode, tokens: X, cos: X, sin: X, *, config: Config) -> X:
    def rms_norm(x: X, name: str) -> X:
        return ops.rms_norm(x, (config.width,), params[name]["weight"], 1e-5)

    def linear(x: X, name: str) -> X:
        return ops.linear(x, params[name]["weight"])

    def rotated(x: X) -> X:
        first, second = ops.chunk(x, 2, -1)
        return x * cos + ops.cat([-second, first], -1) * sin

    x = ops.embedding(tokens, params["head"]["table"])
    for layer in range(config.layers):
        y = rms_norm(x, f"{layer}.norm1")
        q, k, v = [split_heads(ops, linear(y, f"{layer}.{n}"), config.head_size) for n in "qkv"]
        y = ops.scaled_dot_product_attention(
            rotated(q), rotated(k), v, is_causal=True, enable_gqa=True
        )
        x = x + linear(join_heads(ops, y), f"{layer}.out")
        y = rms_norm(x, f"{layer}.norm2")
        y = ops.silu(linear(y, f"{layer}.gate")) * linear(y, f"{layer}.up")
        x = x + linear(y, f"{layer}.down")
    return rms_norm(x, "norm")


def llama(rng: Random, batch: int, length: int, config: Config) -> Model:
    """Four query heads share each key and value head."""
    width, hidden = config.width, config.width * 11 // 4
    square, narrow, up = (width, width), (width // 4, width), (hidden, width)
    shapes = {"q": square, "k": narrow, "v": narrow, "out": square}
    shapes |= {"gate": up, "up": up, "down": (width, hidden)}
    params = {"norm": {"weight": 1 + small(rng, width)}}
    for layer in range(config.layers):
        params |= {f"{layer}.{n}": {"weight": weight(rng, *shape)} for n, shape in shapes.items()}
        params |= {f"{layer}.norm{n}": {"weight": 1 + small(rng, width)} for n in (1, 2)}
    frequencies = 10000 ** -np.linspace(0, 1, config.head_size // 2, endpoint=False)
    angles = np.outer(np.arange(length), np.tile(frequencies, 2)).astype(np.float32)
    shape = batch, length
    return _language_model(rng, _llama, params, shape, config, np.cos(angles), np.sin(angles))


def _bert(
    ops: Ops, params: Params, mode: Mode, tokens: X, is_token: X, *, config: Config, rate: float
) -> X:
    p, count = rate if mode.training else 0.0, 2 + 3 * config.layers
    keys = iter(ops.split_key(mode.key, count) if p else [None] * count)

    def dropout(x: X) -> X:
        return ops.dropout(x, p, mode.training, key=next(keys))

    x = ops.embedding(tokens, params["words"]["table"]) + params["positions"]["table"]
    x = dropout(layer_norm(ops, x, params["norm"]))
    for layer in range(config.layers):
        options = {"attn_mask": is_token[:, None, None], "dropout_p": p, "dropout_key": next(keys)}
        attended = _attention(ops, params, layer, x, config, **options)
        x = layer_norm(ops, x + dropout(attended), params[f"{layer}.norm1"])
        x = layer_norm(ops, x + dropout(_mlp(ops, params, layer, x)), params[f"{layer}.norm2"])
    return dropout(ops.tanh(ops.linear(x[:, 0], **params["pooler"])))


def bert(rng: Random, batch: int, length: int, config: Config, rate: float = 0.1) -> Model:
    """Sorts texts, of half the length to all of it, into three classes."""
    params = _blocks(rng, config) | {
        "words": {"table": small(rng, config.classes, config.width)},
        "positions": {"table": small(rng, length, config.width)},
        "norm": norm(rng, config.width),
        "pooler": affine(rng, config.width, config.width),
        "head": affine(rng, 3, config.width),
    }
    is_token = np.arange(length) < rng.integers(length // 2, length, (batch, 1), endpoint=True)
    inputs = rng.integers(config.classes, size=is_token.shape) * is_token, is_token
    size = config.label(f"{label(is_token.shape)} tokens")
    body = partial(_bert, config=config, rate=rate)
    return Model(size, body, params, inputs, rng.integers(3, size=batch), has_dropout=rate > 0)


TINY = Config(layers=1, width=16, classes=23, head_size=2)
_VIT, DISTILGPT2 = Config(6, 384, 1000), Config(6, 768, 50257)
_LLAMA, _BERT = Config(4, 512, 16000), Config(4, 512, 30522)

CASES = {
    **steps.cases(
        "vit",
        vit,
        large=(16, 224, 16, _VIT),
        small=(8, 32, 4, Config(4, 192, 10)),
        single=(1, 224, 16, _VIT),
        gpu=(128, 224, 16, _VIT),
        tiny=(2, 8, 4, TINY),
    ),
    **steps.cases(
        "distilgpt2",
        gpt2,
        large=(1, 1024, DISTILGPT2),
        small=(2, 64, DISTILGPT2),
        single=(1, 32, DISTILGPT2),
        gpu=(8, 1024, DISTILGPT2),
        tiny=(2, 7, TINY),
    ),
    **steps.cases(
        "llama",
        llama,
        large=(4, 512, _LLAMA),
        small=(4, 64, Config(2, 256, 4000)),
        single=(1, 128, _LLAMA),
        gpu=(16, 1024, _LLAMA),
        tiny=(2, 7, TINY),
    ),
    **steps.cases(
        "bert",
        bert,
        large=(16, 128, _BERT),
        small=(8, 48, Config(2, 256, 8000)),
        single=(1, 128, _BERT),
        gpu=(32, 512, _BERT),
        tiny=(3, 7, TINY, 0.0),
    ),
}
