"""The parts of a report."""

from collections.abc import Callable
from dataclasses import dataclass, field
from enum import StrEnum
from typing import Any

from fvjp._jax.jaxprs import Rule
from fvjp.check.trace.kinds import Kind
from fvjp.check.trace.points import Vector


class Status(StrEnum):
    """The verdict on one argument."""

    AGREES = "agrees"
    CONVENTION = "convention"
    FAULT = "FAULT"
    SETTING = "setting"
    NOT_CHECKED = "not checked"


@dataclass(frozen=True)
class Row:
    """One float argument, and the entry at which its two gradients differ most."""

    name: str
    shape: tuple[int, ...]
    dtype: str
    verdict: Status = Status.NOT_CHECKED
    error: float | None = None
    """The absolute difference. None where finite differences only confirmed the rule."""
    index: tuple[int, ...] | None = None
    inputs: str | None = None
    got: float | None = None
    want: float | None = None


@dataclass(frozen=True)
class Reproduction:
    """`jax.vjp(f, *args)` pulls `cotangents` back to `got`, where `want` is right."""

    args: tuple[Any, ...]
    cotangents: list[Vector]
    """One for each float result."""
    got: Vector
    want: Vector
    """NaN where finite differences did not measure it."""
    index: tuple[int, ...]


@dataclass(frozen=True)
class Finding:
    """A fault, or a check that could not be made."""

    kind: Kind
    message: str
    rules: list[Rule] = field(default_factory=list)
    argument: str | None = None
    inputs: str | None = None
    """The kind of input on which it was found."""
    cause: str | None = None
    order: int = 1
    reproduction: Reproduction | None = None


@dataclass(frozen=True)
class Section:
    """Both gradients of one entry as that entry varies, and the error of its whole array."""

    entry: str
    inputs: str
    positions: Vector
    got: Vector
    want: Vector
    errors: Vector
    index: tuple[int, ...]


@dataclass(frozen=True, repr=False)
class Contents:
    """All that a report says."""

    function: str
    parameters: list[str]
    reference: str
    """What the rules were compared with."""
    findings: list[Finding]
    rules: list[Rule] = field(default_factory=list)
    arguments: list[Row] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    points: int = 0
    """How many points were judged."""
    skipped: list[str] = field(default_factory=list)
    """The inputs at which there was no finite truth to judge by."""
    saved_bytes: dict[str, int] = field(default_factory=dict)
    """What "rules" and "autodiff" keep for the backward pass."""
    seconds: dict[str, float] = field(default_factory=dict)
    """Their times for a forward and backward pass, if asked for."""
    _section: Callable[[], Section] | None = None

    @property
    def ok(self) -> bool:
        """Whether the check was made and found no fault."""
        return not self.findings

    def __bool__(self) -> bool:
        return self.ok
