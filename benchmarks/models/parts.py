"""What the models share: their form, their parameters, and their heads."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from benchmarks.workload import Random, normal

Ops = Any
"""One of `benchmarks.libraries`."""
X = Any
"""That library's array."""
Params = dict[str, dict[str, X]]


@dataclass
class Mode:
    training: bool
    statistics: Params
    """The running ones, which training replaces."""
    key: Any = None


@dataclass(frozen=True)
class Model:
    """With NumPy arrays in PyTorch's layout."""

    size: str
    body: Callable[..., X]
    """`body(ops, params, mode, *inputs)` gives the features that `params["head"]` reads."""
    params: Params
    inputs: tuple[X, ...]
    targets: X
    statistics: Params = field(default_factory=dict)
    has_dropout: bool = False
    tolerance: float = 1e-4

    def loss(self, ops: Ops, params: Params, mode: Mode, inputs: tuple[X, ...], targets: X) -> X:
        x, head = self.body(ops, params, mode, *inputs), params["head"]
        rows, labels = x.reshape(-1, x.shape[-1]), targets.reshape(-1)
        if "table" in head:  # Tied to the embedding.
            return ops.linear_cross_entropy(rows, head["table"], labels)
        return ops.cross_entropy(ops.linear(rows, **head), labels)

    def predict(self, ops: Ops, params: Params, mode: Mode, inputs: tuple[X, ...]) -> X:
        """The logits: for a sequence, those of the next token."""
        x, head = self.body(ops, params, mode, *inputs), params["head"]
        x = x[:, -1] if x.ndim == 3 else x
        return x @ head["table"].T if "table" in head else ops.linear(x, **head)


def weight(rng: Random, *shape: int) -> X:
    """Keeps activations near 1, so that no library meets a subnormal number."""
    return normal(rng, *shape) / math.sqrt(math.prod(shape[1:]))


def small(rng: Random, *shape: int) -> X:
    """No bias is 0, so that the check would miss none."""
    return 0.02 * normal(rng, *shape)


def affine(rng: Random, *shape: int) -> dict[str, X]:
    return {"weight": weight(rng, *shape), "bias": small(rng, shape[0])}


def norm(rng: Random, width: int) -> dict[str, X]:
    return {"weight": 1 + small(rng, width), "bias": small(rng, width)}


def layer_norm(ops: Ops, x: X, params: dict[str, X]) -> X:
    return ops.layer_norm(x, (x.shape[-1],), **params)


def split_heads(ops: Ops, x: X, head_size: int) -> X:
    return ops.transpose(x.reshape(x.shape[0], x.shape[1], -1, head_size), 1, 2)


def join_heads(ops: Ops, x: X) -> X:
    return ops.transpose(x, 1, 2).reshape(x.shape[0], x.shape[2], -1)
