"""What is measured: one computation, and each contestant's way to run it."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

Shape = tuple[int, ...]
Random = np.random.Generator


@dataclass(frozen=True)
class Run:
    """A contestant that has run once, and is ready to be timed."""

    call: Callable[[], object] | None
    """Returns only when its work is done. `None` for a program that is only compiled."""
    results: list[Any] = field(default_factory=list)
    """Of the first call, as NumPy arrays in PyTorch's layout: the result, then any gradients."""
    costs: dict[str, float] = field(default_factory=dict)
    """Figures other than its time, in seconds and bytes."""


@dataclass(frozen=True)
class Program:
    """A contestant in JAX, which is yet to be compiled."""

    jitted: Any
    args: tuple[Any, ...]
    """Shapes in place of arrays have the program compiled and never run."""
    results: Callable[[Any], Any] = lambda output: output
    """From what it returns to a pytree of `Run.results`."""
    is_a_step: bool = False
    """Whether the first thing that it returns is its next first argument."""
    saved_bytes: Callable[[], int] | None = None


Contestant = Callable[[str], Run | Program]
"""Of a dtype's name."""


@dataclass(frozen=True)
class Workload:
    size: str
    contestants: Mapping[str, Contestant]
    """`fvjp`, and those of `PEERS` that apply."""
    oracle: str | None = "eager"
    """The contestant with which the others must agree."""
    tolerance: float = 1e-4
    """On the relative error of each result, in float32."""
    negligible: float = 0
    """A gradient below this share of the largest is rounding noise, and is judged on that scale."""
    flops: int = 0
    """In its matrix products."""
    elements_moved: int = 0
    """Each argument read once, and each result written once."""


@dataclass(frozen=True)
class Case:
    """`build(rng, *size)` gives the workload of a size."""

    group: str
    """The cases of a group share a table and a geometric mean."""
    build: Callable[..., Workload]
    sizes: Mapping[str, tuple[Any, ...]]
    """By name. The first is the main one."""
    tiny: tuple[Any, ...]
    """A size that only shows that the contestants agree."""
    dtypes: tuple[str, ...] = ("float32", "bfloat16")
    peak_memory: bool = False
    """Whether to run each contestant in a process of its own too, for that process's peak."""
    gpu: tuple[Any, ...] | None = None
    """A size that keeps a GPU busy, where the main one does not."""

    def at(self, size: str) -> Workload:
        main, *_ = self.sizes.values()
        sizes = {**self.sizes, "tiny": self.tiny, "gpu": self.gpu or main}
        return self.build(np.random.default_rng(0), *sizes[size])


def normal(rng: Random, *shape: int) -> Any:
    return rng.standard_normal(shape, np.float32)


def label(shape: Shape) -> str:
    return "×".join(map(str, shape))
