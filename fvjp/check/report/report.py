"""What `compare` returns."""

import io
import json
from dataclasses import fields, is_dataclass
from enum import StrEnum
from typing import TYPE_CHECKING, Any

import jax
import numpy as np

from fvjp.check.report.records import Contents
from fvjp.check.trace.arguments import is_array

if TYPE_CHECKING:
    from matplotlib.figure import Figure
    from rich.console import RenderableType


JSON_ENTRIES = 10_000
"""A larger array goes into JSON as its shape and dtype alone."""


class Report(Contents):
    """The result of `compare`. Print it, or leave it as the last line of a notebook cell."""

    def __rich__(self) -> "RenderableType":
        from fvjp.check.report.render import ForTerminal

        return ForTerminal(self)

    def __repr__(self) -> str:
        from rich.console import Console

        text = io.StringIO()
        Console(file=text, width=100, color_system=None, force_jupyter=False).print(
            self, crop=False
        )
        return "\n".join(line.rstrip() for line in text.getvalue().splitlines())

    def _repr_html_(self) -> str:
        from fvjp.check.report.render import as_html

        return as_html(self)

    def plot(self) -> "Figure":
        """Both gradients along a line through the worst point, and a map of the error there."""
        if self._section is None:
            why = self.findings[0].message if self.findings else self.notes[0]
            raise ValueError(f"there are no gradients to plot: {why}")
        from fvjp.check.report.plot import draw

        return draw(self._section(), self.function, self.reference)

    def to_dict(self) -> dict[str, Any]:
        """Plain lists, dicts, numbers and strings. NaN and the infinities become strings."""
        return {"ok": self.ok, **_plain(self)}

    def to_json(self, indent: int | None = None) -> str:
        return json.dumps(self.to_dict(), indent=indent, allow_nan=False)


def _plain(value: Any) -> Any:
    if is_dataclass(value) and type(value).__module__.startswith(("fvjp.check", "fvjp._jax")):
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
    if isinstance(value, StrEnum):
        return value.value
    if value is None or isinstance(value, int | str):
        return value
    leaves = jax.tree.leaves(value)
    if len(leaves) == 1:
        return repr(value) if leaves[0] is value else _plain(leaves[0])
    return _plain(leaves)
