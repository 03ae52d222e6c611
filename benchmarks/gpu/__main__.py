"""Compiles the benchmark's ops and steps for an H100, and fails where fvjp costs too much."""

import argparse
import sys

import jax
from rich.console import Console
from rich.progress import track

from benchmarks import catalogue
from benchmarks.gpu import figures
from benchmarks.gpu.figures import Line
from benchmarks.jobs import Failure
from benchmarks.report.figures import digits, times
from benchmarks.report.page import ROOT
from benchmarks.report.tables import Table
from tools import pages


def _table(lines: list[Line]) -> Table:
    def megabytes(ours: int, plain: int) -> list[str]:
        both = f"{digits(ours, 1e6)} / {digits(plain, 1e6)}"
        return [both, times(ours / plain) if plain > 1e6 else ""]

    rows = [
        [
            *(line.case, line.size, line.dtype, f"{line.ours.kernels} / {line.plain.kernels}"),
            *megabytes(line.ours.moved, line.plain.moved),
            *megabytes(line.ours.temporary, line.plain.temporary),
        ]
        for line in lines
    ]
    header = ["case", "size", "dtype", "kernels", "MB moved", "ratio", "temporary MB", "ratio"]
    return Table(header, rows, text_columns=3)


def report(words: list[str]) -> tuple[dict[str, Table], list[str]]:
    """The tables, and the limits that are passed."""
    cases = catalogue.cases()
    names = [name for word in words for name in catalogue.named(word)] or [*cases]
    found: dict[str, list[Line]] = {"steps": [], "ops": [], "attention": []}
    for name in track(names, "Compiling", transient=True):
        if cases[name].group == "training":
            workload = cases[name].at("gpu")
            found["steps"] += [Line.of(name, workload, dtype) for dtype in cases[name].dtypes]
        elif name in catalogue.of_ops():
            found["ops"].append(Line.of(name, cases[name].at("gpu"), "float32"))
    misses = [*figures.op_misses(found["ops"])]
    misses += [miss for line in found["steps"] for miss in figures.step_misses(line)]
    if "attention" in names:
        stacks = (4, 1024), (8, 1024), (2, 4096), (2, 16384)
        found["attention"] = [figures.attention_stack(*stack) for stack in stacks]
        misses += figures.attention_misses(*found["attention"])
        found["attention"].append(figures.attention_stack(4, 1024, "bfloat16"))
    return {title: _table(lines) for title, lines in found.items() if lines}, misses


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.gpu", description=__doc__)
    parser.add_argument("cases", nargs="*", metavar="CASE", help="as for the benchmark")
    parser.add_argument("--write", action="store_true", help="rewrite docs/gpu.md")
    options = parser.parse_args()
    if options.write and options.cases:
        parser.error("--write publishes whole tables, so it takes no cases")
    jax.config.update("jax_platforms", "cpu")  # Also where there is a GPU, which may be another.
    try:
        tables, misses = report(options.cases)
    except Failure as failure:
        sys.exit(str(failure))

    console = Console(width=None if sys.stdout.isatty() else 160, markup=False, highlight=False)
    for title, table in tables.items():
        console.print(f"{title}: fvjp / plain JAX", table)
    if options.write:
        parts = {title: table.markdown() for title, table in tables.items()}
        parts["compiler"] = f"Compiled by JAX {jax.__version__}, with cuBLAS and no autotuning."
        pages.fill(ROOT / "docs" / "gpu.md", parts)
    if misses:
        sys.exit("\n".join(["Over the limit:", *misses]))


if __name__ == "__main__":
    main()
