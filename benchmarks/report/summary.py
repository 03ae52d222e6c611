"""The figures at a glance: a line for each model, and each group's mean and worst."""

import statistics
from collections.abc import Callable
from functools import partial

from benchmarks.jobs import Row
from benchmarks.report.figures import cost, distance, speedup, times, where
from benchmarks.report.tables import STUDIES, Table, settings

Figure = Callable[[Row], float | None]

_SPEEDS: dict[str, Figure] = {
    "speed vs JAX": partial(speedup, over="jax"),
    "speed vs eager PyTorch": partial(speedup, over="eager"),
    "speed vs PyTorch's best": partial(speedup, over="best"),
}
_COSTS: dict[str, Figure] = {
    "time over the floor": lambda row: distance(row, "products", "memory"),
    "compile time over JAX's": partial(cost, kind="compile"),
}
_OF_STEPS = {"temporary memory over JAX's": partial(cost, kind="temporary")}
_OF_OPS = {"saved memory over JAX's": partial(cost, kind="saved")}


def means(rows: list[Row], costs: bool = True) -> Table:
    lines = []
    for title, some in settings([row for row in rows if row["group"] not in STUDIES]).items():
        memory = _OF_OPS if "saved" in some[0] else _OF_STEPS
        for what, figure in (_SPEEDS | (_COSTS | memory if costs else {})).items():
            each = [(x, f"{row['case']}, {row['label']}") for row in some if (x := figure(row))]
            if each:
                mean = statistics.geometric_mean(x for x, _ in each)
                worst, at = min(each) if what in _SPEEDS else max(each)
                lines.append([title, what, at, str(len(each)), times(mean), times(worst)])
                title = ""
    header = ["cases", "fvjp's", "the worst is", "sizes", "geometric mean", "worst"]
    return Table(header, lines, text_columns=3)


def models(rows: list[Row]) -> Table:
    """Each model's training step at its large size."""
    large = where(rows, group="training", size="large", allocator="kept")
    lines = []
    for name, label in {row["case"]: row["label"] for row in large}.items():
        cells = []
        for dtype in ("float32", "bfloat16"):
            found = where(large, case=name, dtype=dtype)
            cells += [times(speedup(found[0], over)) if found else "" for over in ("best", "jax")]
        lines.append([name, label, *cells, times(cost(where(large, case=name)[0], "temporary"))])
    speeds = ["float32: vs PyTorch", "vs JAX", "bfloat16: vs PyTorch", "vs JAX"]
    return Table(["model", "size", *speeds, "temporary memory over JAX's"], lines, text_columns=2)
