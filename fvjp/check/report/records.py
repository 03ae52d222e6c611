"""The parts of a report."""

from collections.abc import Callable
from dataclasses import dataclass, field
from enum import StrEnum
from typing import Any

from fvjp._jax.jaxprs import Rule
from fvjp.check.trace.kinds import Kind
from fvjp.check.trace.points import Vector

MOST_ROUNDING = 0.1
"""A gradient that is further off than this in its own dtype is not said to agree."""


class Status(StrEnum):
    """The verdict on one argument."""

    AGREES = "agrees"
    ROUNDING = "rounding"
    CONVENTION = "convention"
    FAULT = "FAULT"
    SETTING = "setting"
    NOT_CHECKED = "not checked"


@dataclass(frozen=True)
class Row:
    """One float argument, and the entry at which its two gradients differ most.

    A fault's row is of its reproduction. That of an argument that agrees is of the example, as it
    comes out in the argument's own dtype.
    """

    name: str
    shape: tuple[int, ...]
    dtype: str
    verdict: Status = Status.NOT_CHECKED
    error: float | None = None
    """The absolute difference."""
    index: tuple[int, ...] | None = None
    inputs: str | None = None
    got: float | None = None
    want: float | None = None
    relative: float | None = None
    """The error of the whole array, as a share of its gradient."""


@dataclass(frozen=True)
class Reproduction:
    """`jax.vjp` of `f(*args, **kwargs)` pulls `cotangents` back to `got`, where `want` is right."""

    args: tuple[Any, ...]
    cotangents: list[Vector]
    """One for each float result."""
    got: Vector
    want: Vector
    """NaN where finite differences did not measure it."""
    index: tuple[int, ...]
    kwargs: dict[str, Any] = field(default_factory=dict)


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
    result: str | None = None
    """Of several results, the one that is wrong, or whose cotangent shows the fault."""


@dataclass(frozen=True)
class Difference:
    """Where a port parts from its PyTorch original."""

    path: str
    """The submodule, as `named_modules()` has it. It is empty for the model itself."""
    module: str
    """The name of its class."""
    kind: Kind
    """`"value"`, or `"gradient"` if every value has its equal."""
    op: str | None
    """The step of the port that comes nearest."""
    source: str | None
    """The `file:line` of that step."""
    error: float | None
    """How far that step is off, as a share of the size of PyTorch's array."""

    def __str__(self) -> str:
        name = f"{self.path} ({self.module})" if self.path else self.module
        if self.kind is Kind.VALUE:
            text = f"The first result with no equal in the port is that of {name}."
        else:
            text = f"The last submodule whose gradient differs is {name}."
        if self.op is None:
            return text
        off = "" if self.error is None else f", off by {self.error:.2g} of its size"
        return f"{text} The port's nearest op is {self.op} at {self.source}{off}."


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
    variants: list[str] = field(default_factory=list)
    """The other shapes, options and transformations that were tried."""
    budget: float | None = None
    """The seconds that the search was given."""
    first_difference: Difference | None = None
    """With `against`, the submodule at which the port goes wrong."""
    results: list[str] = field(default_factory=list)
    """The names of the float results."""
    _section: Callable[[], Section] | None = None

    @property
    def ok(self) -> bool:
        """Whether the check was made and found no fault."""
        return not self.findings

    def __bool__(self) -> bool:
        return self.ok
