"""What the user asked for."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

Bounds = tuple[float, float]
Domain = Bounds | Mapping[int | str, Bounds]


@dataclass(frozen=True)
class Options:
    """`compare`'s keywords."""

    against: Callable[..., Any] | None
    reference: Callable[..., Any] | None
    trust: Collection[str]
    domain: Domain | None
    search: bool
    rtol: float
    seed: int
    shapes: bool | Sequence[Sequence[Sequence[int]]]
    options: bool | Mapping[str, Sequence[Any]]
    budget: float | None
