"""What the command asks for, and what it gets back. Nothing here imports JAX or PyTorch."""

from dataclasses import dataclass
from typing import Any

PYTORCHS = ("eager", "channels_last", "compiled")
"""The ways to run PyTorch. Its best is the fastest of them."""
PEERS = ("jax", *PYTORCHS)

CALLS_AT_ONCE = 50
"""Eager calls are timed this many together, as dispatch is asynchronous."""

Row = dict[str, Any]
"""A job's fields and its figures, in seconds and bytes, as they are stored."""


@dataclass(frozen=True)
class Job:
    """One line of the results."""

    group: str
    case: str
    size: str
    dtype: str
    allocator: str

    @classmethod
    def of(cls, row: Row) -> "Job":
        return cls(row["group"], row["case"], row["size"], row["dtype"], row["allocator"])

    def __str__(self) -> str:
        return f"{self.case}, size {self.size}, {self.dtype}, {self.allocator} allocator"


@dataclass(frozen=True)
class Settings:
    peers: tuple[str, ...] = PEERS
    turns: int | None = None
    may_be_busy: bool = False


class Failure(Exception):
    """A reason not to give figures, which needs no traceback."""
