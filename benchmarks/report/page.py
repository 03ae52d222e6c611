"""Stores the figures, and rewrites the generated parts of the manual from them."""

import json
from pathlib import Path

from benchmarks.jobs import Job, Row
from benchmarks.report import summary, tables
from benchmarks.report.figures import where
from tools import pages

ROOT = Path(__file__).parents[2]
RESULTS = Path("benchmarks", "results")


def _read(path: Path) -> list[Row]:
    lines = path.read_text("utf-8").splitlines() if path.exists() else []
    return [json.loads(line) for line in lines]


class Store:
    """A platform's rows. Those from another machine go when the first new one is added."""

    def __init__(self, platform: str, machine: str, root: Path = ROOT) -> None:
        self._path, self._machine = root / RESULTS / f"{platform}.jsonl", machine

    def rows(self) -> dict[Job, Row]:
        return {Job.of(row): row for row in where(_read(self._path), machine=self._machine)}

    def add(self, row: Row) -> None:
        rows = self.rows() | {Job.of(row): row | {"machine": self._machine}}
        self._path.parent.mkdir(parents=True, exist_ok=True)
        self._path.write_text("".join(f"{json.dumps(row)}\n" for row in rows.values()), "utf-8")


def _machine(rows: list[Row]) -> str:
    rates = {row["dtype"]: row["rates"] for row in rows if "rates" in row}
    products = [f"{found['flops'] / 1e9:.0f} GFLOP/s in {dtype}" for dtype, found in rates.items()]
    copy = max((found["bytes"] for found in rates.values()), default=0)
    measured = (
        f" It multiplies matrices at {' and '.join(products)}, and copies {copy / 1e9:.0f} GB/s."
    )
    return f"Measured on {rows[0]['machine']}.{measured if rates else ''}"


def _long(rows: list[Row]) -> str:
    found = tables.by_group(rows)
    sections = [f"### {title.capitalize()}\n\n{table.markdown()}" for title, table in found.items()]
    return "\n\n".join(sections) or "Not measured."


def rewrite(root: Path = ROOT) -> None:
    if rows := _read(root / RESULTS / "gpu.jsonl"):
        pages.fill(root / "docs" / "gpu.md", {"timed": f"{_machine(rows)}\n\n{_long(rows)}"})
    if rows := _read(root / RESULTS / "cpu.jsonl"):
        from benchmarks.report import chart  # Matplotlib is slow to import.

        chart.draw(rows, root / "docs" / "speed.png")
        picture = "![fvjp's speed against jitted JAX and PyTorch's best, case by case](speed.png)"
        parts = {
            "machine": _machine(rows),
            "models": summary.models(rows).markdown(),
            "chart": picture,
            "means": summary.means(rows, costs=False).markdown(),
            "races": _long([row for row in rows if row["group"] not in tables.STUDIES]),
        }
        for group in tables.STUDIES:
            found = tables.by_group(where(rows, group=group, allocator="kept")).values()
            parts[group] = "".join(table.markdown() for table in found) or "Not measured."
        pages.fill(root / "docs" / "speed.md", parts)
