"""A table for each group of cases, with a line for each row."""

from collections.abc import Callable
from dataclasses import dataclass

import rich.box
import rich.table

from benchmarks.jobs import CALLS_AT_ONCE, Row
from benchmarks.report.figures import best_pytorch, digits, distance, ratio, speedup, times, where
from tools import pages


@dataclass(frozen=True)
class Table:
    header: list[str]
    rows: list[list[str]]
    text_columns: int
    """How many columns on the left hold words. The numbers after them are aligned right."""

    def markdown(self) -> str:
        if not self.rows:
            return "Not measured."
        return pages.table(
            self.header, ("l" * self.text_columns).ljust(len(self.header), "r"), self.rows
        )

    def __rich__(self) -> rich.table.Table:
        table = rich.table.Table(box=rich.box.SIMPLE_HEAD, pad_edge=False)
        for i, title in enumerate(self.header):
            table.add_column(title, justify="left" if i < self.text_columns else "right")
        for row in self.rows:
            table.add_row(*row)
        return table


Columns = dict[str, Callable[[Row], str]]


def _each(kind: str, unit: float, *names: str) -> Callable[[Row], str]:
    def cell(row: Row) -> str:
        found = row.get(kind, {})
        figures = [found.get(best_pytorch(row) if name == "best" else name) for name in names]
        return " / ".join(digits(x, unit) for x in figures) if found else ""

    return cell


def milliseconds(row: Row) -> str:
    return ", ".join(f"{name} {digits(x, 1e-3)} ms" for name, x in row["seconds"].items())


_COMPARED: Columns = {
    "ms: fvjp / JAX / eager / best": _each("seconds", 1e-3, "fvjp", "jax", "eager", "best"),
    "vs JAX": lambda row: times(speedup(row, "jax")),
    "vs eager": lambda row: times(speedup(row, "eager")),
    "vs best": lambda row: times(speedup(row, "best")),
    "best is": lambda row: (best_pytorch(row) or "").replace("_", " "),
    "over the floor": lambda row: times(distance(row, "products", "memory")),
    "saved MB: fvjp / JAX / eager": _each("saved", 1e6, "fvjp", "jax", "eager"),
    "temporary MB: fvjp / JAX": _each("temporary", 1e6, "fvjp", "jax"),
    "peak MB: fvjp / JAX / eager / best": _each("peak", 1e6, "fvjp", "jax", "eager", "best"),
    "compile s: fvjp / JAX": _each("compile", 1, "fvjp", "jax"),
}
_OF_STUDIES: dict[str, Columns] = {
    "growth": {
        "ms: before / after": _each("seconds", 1e-3, "before", "after"),
        "time": lambda row: times(ratio(row, "seconds", "after", "before")),
        "temporary MB: before / after": _each("temporary", 1e6, "before", "after"),
        "memory": lambda row: times(ratio(row, "temporary", "after", "before")),
    },
    "memory": {"temporary MB: fvjp / JAX": _each("temporary", 1e6, "fvjp", "jax")},
    "dispatch": {
        "µs: arrays / Tensors / jnp": _each(
            "seconds", 1e-6 * CALLS_AT_ONCE, "fvjp", "tensor", "jax"
        ),
        "arrays over jnp": lambda row: times(ratio(row, "seconds", "fvjp", "jax")),
        "Tensors over jnp": lambda row: times(ratio(row, "seconds", "tensor", "jax")),
    },
}
STUDIES = tuple(_OF_STUDIES)
"""The groups that are no race between the libraries."""


def settings(rows: list[Row]) -> dict[str, list[Row]]:
    """The rows of each group, dtype and allocator, under a title."""
    found: dict[str, list[Row]] = {}
    for group in dict.fromkeys(row["group"] for row in rows):
        for allocator, note in {"kept": "", "default": ", default allocator"}.items():
            for dtype in ("float32", "bfloat16"):
                if some := where(rows, group=group, dtype=dtype, allocator=allocator):
                    found[f"{group.replace('_', ' ')}, {dtype}{note}"] = some
    return found


def _table(rows: list[Row]) -> Table:
    columns = _OF_STUDIES.get(rows[0]["group"], _COMPARED)
    columns = {title: cell for title, cell in columns.items() if any(map(cell, rows))}
    lines = [[row["case"], row["label"], *(cell(row) for cell in columns.values())] for row in rows]
    return Table(["case", "size", *columns], lines, text_columns=2)


def by_group(rows: list[Row]) -> dict[str, Table]:
    return {title: _table(some) for title, some in settings(rows).items()}
