"""PyTorch, with the calls that torchvision, timm and transformers make."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

adaptive_avg_pool2d, conv2d, max_pool2d = F.adaptive_avg_pool2d, F.conv2d, F.max_pool2d
embedding, linear, layer_norm, rms_norm = F.embedding, F.linear, F.layer_norm, F.rms_norm
gelu, silu, tanh, relu = F.gelu, F.silu, torch.tanh, torch.relu_
cross_entropy, linear_cross_entropy = F.cross_entropy, F.linear_cross_entropy
cat, chunk, flatten, transpose = torch.cat, torch.chunk, torch.flatten, torch.transpose
broadcast_to = torch.broadcast_to


def relu6(x: Tensor) -> Tensor:
    return F.relu6(x, inplace=True)


def split_key(key: None, count: int) -> list[None]:
    return [None] * count


def dropout(x: Tensor, p: float, training: bool, *, key: None) -> Tensor:
    return F.dropout(x, p, training)


def scaled_dot_product_attention(*arrays: Tensor, dropout_key: None = None, **options: Any) -> Any:
    return F.scaled_dot_product_attention(*arrays, **options)


def batch_norm(
    x: Tensor, mean: Tensor, var: Tensor, weight: Tensor, bias: Tensor, training: bool
) -> Any:
    y = F.batch_norm(x, mean, var, weight, bias, training)
    return (y, mean, var) if training else y


@torch.compiler.disable  # As `torch.compile` treats `nn.LSTM`.
def lstm(x: Tensor, layers: list[dict[str, Tensor]], training: bool) -> Tensor:
    zeros = x.new_zeros(len(layers), len(x), layers[0]["w_hh"].shape[1])
    weights = [layer[name] for layer in layers for name in ("w_ih", "w_hh", "b_ih", "b_hh")]
    return torch.lstm(x, (zeros, zeros), weights, True, len(layers), 0.0, training, False, True)[0]
