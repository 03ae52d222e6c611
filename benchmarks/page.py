"""Stores the figures, and rewrites the generated parts of docs/speed.md from all that is stored."""

import json
from pathlib import Path
from typing import Any

import jax

from benchmarks import chart, machine
from benchmarks.ops import CASES
from benchmarks.steps import STEPS
from benchmarks.tables import Figures, tables
from benchmarks.targets import verdicts

ROOT = Path(__file__).parent.parent
RESULTS = Path("benchmarks", "results")
MAIN = "cpu-float32"
"""The setting that the page shows in full. Every other one gets its times."""


def store(figures: Figures, dtype: str, root: Path = ROOT) -> None:
    """Add to the figures from the same machine. Those from another are replaced."""
    path = root / RESULTS / f"{jax.default_backend()}-{dtype}.json"
    run = {"machine": machine.describe(), **vars(machine.limits(dtype)), "figures": figures}
    if path.exists() and (earlier := json.loads(path.read_text()))["machine"] == run["machine"]:
        run["figures"] = earlier["figures"] | figures
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps(run, indent=1) + "\n")


def rewrite(root: Path = ROOT) -> None:
    paths = sorted((root / RESULTS).glob("*.json"))
    stored = {path.stem: json.loads(path.read_text()) for path in paths}
    parts = {}
    if main := stored.pop(MAIN, None):
        parts = {name: table.markdown() for name, table in tables(main["figures"]).items()}
        parts |= {"targets": verdicts(main["figures"]).markdown(), "machine": _machine(main)}
        if main["figures"].keys() & {*CASES, *STEPS}:
            chart.draw(main["figures"], root / "docs" / "speed.png")
    if stored:
        parts["others"] = "\n\n".join(_other(setting, run) for setting, run in stored.items())
    page = root / "docs" / "speed.md"
    page.write_text(_filled(page.read_text("utf-8"), parts), "utf-8")


def _machine(run: dict[str, Any]) -> str:
    return (
        f"Measured on {run['machine']}. The machine's limits: "
        f"{run['flops_per_second'] / 1e9:.0f} GFLOP/s in a matrix product, and "
        f"{run['bytes_per_second'] / 1e9:.0f} GB/s in a copy."
    )


def _other(setting: str, run: dict[str, Any]) -> str:
    times = [tables(run["figures"])[name].markdown() for name in ("steps", "ops")]
    return "\n\n".join([f"### {setting}", _machine(run), *times])


def _filled(page: str, parts: dict[str, str]) -> str:
    """`page`, with each part between its `<!-- name -->` and the next `<!-- end -->`."""
    for name, text in parts.items():
        before, start, rest = page.partition(f"<!-- {name} -->")
        _, end, after = rest.partition("<!-- end -->")
        if not end:
            raise ValueError(f"docs/speed.md has no place marked <!-- {name} -->")
        page = f"{before}{start}\n\n{text}\n\n{end}{after}"
    return page
