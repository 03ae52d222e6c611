"""What is measured: one computation, written in three libraries."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

Row = dict[str, Any]
"""The figures of one size, in seconds and bytes, as they are stored."""
Shape = tuple[int, ...]
Random = np.random.Generator


@dataclass(frozen=True)
class Settings:
    dtype: str = "float32"
    tiny: bool = False
    size: int | None = None
    """Which one of an op's sizes to run, from 1."""
    turns: int | None = None


@dataclass(frozen=True)
class Version:
    """`function(*varied, *fixed)`, differentiated by `varied`. Both are pytrees of NumPy arrays."""

    function: Callable[..., Any]
    varied: tuple[Any, ...]
    fixed: tuple[Any, ...] = ()
    restore: Callable[[Any], Any] = lambda grads: grads
    """Brings the gradients into PyTorch's layout for the check. It is not timed."""


@dataclass(frozen=True)
class Workload:
    size: str
    fvjp: Version
    jax: Version
    torch: Version
    flops: int = 0
    """In the matrix products of the forward and the backward pass."""
    tolerance: float = 1e-4
    """On the relative error of the result and of each gradient, in float32."""
    has_relus: bool = False


@dataclass(frozen=True)
class Case:
    """`build(rng, *size)` gives the workload of a size."""

    build: Callable[..., Workload]
    sizes: Sequence[tuple[Any, ...]]
    tiny: tuple[Any, ...]
    """A size that only shows that the versions agree."""
    turns: int = 9

    def at(self, size: tuple[Any, ...]) -> Workload:
        return self.build(np.random.default_rng(0), *size)


def normal(rng: Random, *shape: int) -> Any:
    return rng.standard_normal(shape, np.float32)


def label(shape: Shape) -> str:
    return "×".join(map(str, shape))
