"""The figures as tables, for the terminal and for the docs."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass

import rich.box
import rich.table

from benchmarks.ops import CASES
from benchmarks.steps import STEPS
from benchmarks.workload import Row

Figures = dict[str, list[Row]]
"""The rows of each benchmark that has been measured."""


@dataclass(frozen=True)
class Table:
    header: list[str]
    rows: list[list[str]]
    text_columns: int = 1
    """How many columns on the left hold words. The numbers after them are aligned right."""

    def markdown(self) -> str:
        if not self.rows:
            return "Not measured."
        rule = ["---" if i < self.text_columns else "--:" for i in range(len(self.header))]
        return "\n".join(f"| {' | '.join(row)} |" for row in (self.header, rule, *self.rows))

    def __rich__(self) -> rich.table.Table:
        table = rich.table.Table(box=rich.box.SIMPLE_HEAD, pad_edge=False)
        for i, title in enumerate(self.header):
            table.add_column(title, justify="left" if i < self.text_columns else "right")
        for row in self.rows:
            table.add_row(*row)
        return table


def speedup(row: Row, over: str) -> float:
    return row["seconds"][over] / row["seconds"]["fvjp"]


def ratio(figures: Row, of: str, to: str) -> float:
    """Nothing against nothing is even: an op may need no temporaries at either size."""
    if figures[to] == 0:
        return float("inf") if figures[of] else 1.0
    return figures[of] / figures[to]


def _digits(x: float) -> str:
    return f"{x:.0f}" if x >= 100 or x == 0 else f"{x:.1f}" if x >= 1 else f"{x:.2f}"


def _each(figures: Row, unit: float) -> str:
    return " / ".join(_digits(x / unit) for x in figures.values())


def _distance(row: Row) -> str:
    bound = max(row["floor"], key=row["floor"].get)
    return f"{row['seconds']['fvjp'] / row['floor'][bound]:.1f}× {bound}"


Columns = dict[str, Callable[[Row], str]]

_TIMES: Columns = {
    "ms: fvjp / JAX / PyTorch": lambda row: _each(row["seconds"], 1e-3),
    "vs JAX": lambda row: f"{speedup(row, 'jax'):.2f}×",
    "vs PyTorch": lambda row: f"{speedup(row, 'torch'):.2f}×",
    "from the limit": _distance,
}
_COSTS: Columns = {
    "saved MB: fvjp / JAX / PyTorch": lambda row: _each(row["saved"], 1e6),
    "temporary MB: fvjp / JAX": lambda row: _each(row["temporary"], 1e6),
    "compile s: fvjp / JAX": lambda row: _each(row["compile"], 1),
}
_EAGER: Columns = {
    "µs: on arrays / on Tensors / jnp": lambda row: _each(row["seconds"], 1e-6),
    "arrays, cost vs jnp": lambda row: f"{ratio(row['seconds'], 'fvjp', 'jax'):.2f}×",
    "Tensors, cost vs jnp": lambda row: f"{ratio(row['seconds'], 'tensor', 'jax'):.2f}×",
}
_MEMORY: Columns = {
    "fvjp's temporary MB": lambda row: _digits(row["temporary"]["fvjp"] / 1e6),
    "JAX's": lambda row: _digits(row["temporary"]["jax"] / 1e6),
}


def _before_and_after(pair: str) -> Columns:
    return {
        f"ms: {pair}": lambda row: _each(row["seconds"], 1e-3),
        "time": lambda row: f"{ratio(row['seconds'], 'after', 'before'):.2f}×",
        f"temporary MB: {pair}": lambda row: _each(row["temporary"], 1e6),
        "memory": lambda row: f"{ratio(row['temporary'], 'after', 'before'):.2f}×",
    }


def _of_cases(figures: Figures, names: Iterable[str], columns: Columns) -> Table:
    rows = [
        [name if place == 0 else "", row["size"], *(cell(row) for cell in columns.values())]
        for name in names
        for place, row in enumerate(figures.get(name, []))
    ]
    return Table(["case", "size", *columns], rows, text_columns=2)


def _of_one(figures: Figures, name: str, title: str, columns: Columns) -> Table:
    rows = [
        [row["size"], *(cell(row) for cell in columns.values())] for row in figures.get(name, [])
    ]
    return Table([title, *columns], rows)


def tables(figures: Figures) -> dict[str, Table]:
    """Every table, under the name that marks its place in the docs."""
    lce = "linear_cross_entropy_memory"
    return {
        "steps": _of_cases(figures, STEPS, _TIMES),
        "step_costs": _of_cases(figures, STEPS, _COSTS),
        "ops": _of_cases(figures, CASES, _TIMES),
        "op_costs": _of_cases(figures, CASES, _COSTS),
        "eager": _of_one(figures, "eager", "call", _EAGER),
        "tenfold_batch": _of_one(figures, "tenfold_batch", "step", _before_and_after("1× / 10×")),
        "grad_of_vmap": _of_one(
            figures, "grad_of_vmap", "step", _before_and_after("batched / mapped")
        ),
        "attention_memory": _of_one(figures, "attention_memory", "attention over", _MEMORY),
        lce: _of_one(figures, lce, "tokens × vocabulary", _MEMORY),
    }
