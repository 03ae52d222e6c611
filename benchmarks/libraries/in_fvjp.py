"""fvjp, on Tensors."""

from typing import Any

import jax

import fvjp
from fvjp import Tensor

split_key = jax.random.split


def __getattr__(name: str) -> Any:
    return getattr(fvjp, name)


def lstm(x: Tensor, layers: list[dict[str, Tensor]], training: bool) -> Tensor:
    """Over a batch-first sequence, from a state of zeros."""
    zeros = x.new_zeros(len(layers), len(x), layers[0]["w_hh"].shape[1])
    weights = [layer[name] for layer in layers for name in ("w_ih", "w_hh", "b_ih", "b_hh")]
    return fvjp.lstm(x, (zeros, zeros), weights, True, len(layers), 0.0, training, False, True)[0]
