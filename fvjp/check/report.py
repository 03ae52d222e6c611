"""What `compare` returns."""

import io
import json
from collections.abc import Callable
from dataclasses import dataclass, field, fields, is_dataclass
from typing import TYPE_CHECKING, Any

import jax
import numpy as np

from fvjp.check.arguments import is_array
from fvjp.check.jaxprs import Rule
from fvjp.check.subject import Vector

if TYPE_CHECKING:
    from matplotlib.figure import Figure
    from rich.console import RenderableType

JSON_ENTRIES = 10_000
"""A larger array goes into JSON as its shape and dtype alone."""


@dataclass(frozen=True)
class Row:
    """One float argument, and the entry at which its two gradients differ most."""

    name: str
    shape: tuple[int, ...]
    dtype: str
    verdict: str = "not checked"
    """"agrees", "convention", "FAULT", "setting" or "not checked"."""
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
    """A fault, or a check that could not be made.

    `kind` is "gradient", "linearity", "kink", "nan", "overflow", "precision", "value", "type",
    "raises" or "unchecked".
    """

    kind: str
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
class Report:
    """The result of `compare`. Print it, or leave it as the last line of a notebook cell."""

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

    def __rich__(self) -> "RenderableType":
        from fvjp.check.render import for_terminal

        return for_terminal(self)

    def __repr__(self) -> str:
        from rich.console import Console

        text = io.StringIO()
        Console(file=text, width=100, color_system=None, force_jupyter=False).print(self)
        return "\n".join(line.rstrip() for line in text.getvalue().splitlines())

    def _repr_html_(self) -> str:
        from fvjp.check.render import as_html

        return as_html(self)

    def plot(self) -> "Figure":
        """Both gradients along a line through the worst point, and a map of the error there."""
        if self._section is None:
            raise ValueError(f"there are no gradients to plot: {self.findings[0].message}")
        from fvjp.check.plot import draw

        return draw(self._section(), self.function, self.reference)

    def to_dict(self) -> dict[str, Any]:
        """Plain lists, dicts, numbers and strings. NaN and the infinities become strings."""
        return {"ok": self.ok, **_plain(self)}

    def to_json(self, indent: int | None = None) -> str:
        return json.dumps(self.to_dict(), indent=indent, allow_nan=False)


def _plain(value: Any) -> Any:
    if is_dataclass(value) and type(value).__module__.startswith("fvjp.check"):
        return {f.name: _plain(getattr(value, f.name)) for f in fields(value) if f.name[0] != "_"}
    if isinstance(value, dict):
        return {str(key): _plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    if is_array(value):
        if value.size > JSON_ENTRIES or jax.dtypes.issubdtype(value.dtype, jax.dtypes.extended):
            return {"shape": list(value.shape), "dtype": str(value.dtype)}
        return _plain(np.asarray(value).tolist())
    if isinstance(value, float):
        return value if np.isfinite(value) else str(value)
    if value is None or isinstance(value, int | str):
        return value
    leaves = jax.tree.leaves(value)
    if len(leaves) == 1:
        return repr(value) if leaves[0] is value else _plain(leaves[0])
    return _plain(leaves)
