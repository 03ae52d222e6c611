"""The examples' losses in PyTorch, with the calls that timm and transformers make."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor


def digits(params: Any, images: Tensor, labels: Tensor) -> Tensor:
    x = F.conv2d(images, **params["conv1"], padding=1).relu()
    x = F.conv2d(x, **params["conv2"], padding=1).relu()
    return F.cross_entropy(F.linear(F.max_pool2d(x, 2).flatten(1), **params["fc"]), labels)


def resnet(params: Any, images: Tensor, labels: Tensor, *, layers: tuple[int, ...]) -> Tensor:
    def conv_norm(x: Tensor, conv: str, norm: str, stride: int = 1) -> Tensor:
        weight = params[f"{conv}.weight"]
        x = F.conv2d(x, weight, stride=stride, padding=weight.size(-1) // 2)
        return F.batch_norm(x, None, None, params[f"{norm}.weight"], params[f"{norm}.bias"], True)

    def block(x: Tensor, name: str, stride: int) -> Tensor:
        y = conv_norm(x, f"{name}.conv1", f"{name}.bn1", stride).relu_()
        y = conv_norm(y, f"{name}.conv2", f"{name}.bn2")
        if stride != 1:
            x = conv_norm(x, f"{name}.downsample.0", f"{name}.downsample.1", stride)
        return y.add_(x).relu_()

    x = F.max_pool2d(conv_norm(images, "conv1", "bn1", 2).relu_(), 3, 2, 1)
    for stage, count in enumerate(layers, 1):
        for place in range(count):
            x = block(x, f"layer{stage}.{place}", 2 if stage > 1 and place == 0 else 1)
    x = F.adaptive_avg_pool2d(x, 1).flatten(1)
    return F.cross_entropy(F.linear(x, params["fc.weight"], params["fc.bias"]), labels)


def gpt2(params: Any, tokens: Tensor, *, layers: int, heads: int) -> Tensor:
    def norm(x: Tensor, name: str) -> Tensor:
        return F.layer_norm(x, x.shape[-1:], params[f"{name}.weight"], params[f"{name}.bias"])

    def dense(x: Tensor, name: str) -> Tensor:
        y = torch.addmm(params[f"{name}.bias"], x.flatten(0, 1), params[f"{name}.weight"])
        return y.unflatten(0, tokens.shape)

    words, positions = params["transformer.wte.weight"], params["transformer.wpe.weight"]
    x = F.embedding(tokens, words) + positions[: tokens.size(1)]
    for name in (f"transformer.h.{layer}" for layer in range(layers)):
        joined = dense(norm(x, f"{name}.ln_1"), f"{name}.attn.c_attn")
        q, k, v = (part.unflatten(2, (heads, -1)).transpose(1, 2) for part in joined.chunk(3, 2))
        attended = F.scaled_dot_product_attention(q, k, v, is_causal=True)
        x = x + dense(attended.transpose(1, 2).flatten(2), f"{name}.attn.c_proj")
        hidden = F.gelu(dense(norm(x, f"{name}.ln_2"), f"{name}.mlp.c_fc"), approximate="tanh")
        x = x + dense(hidden, f"{name}.mlp.c_proj")
    logits = F.linear(norm(x, "transformer.ln_f")[:, :-1].flatten(0, 1), words)
    return F.cross_entropy(logits, tokens[:, 1:].flatten())
