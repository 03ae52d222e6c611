"""Times fvjp, jitted JAX and PyTorch in turns. docs/speed.md gives the method."""

import argparse
import os
import sys
import time
from collections.abc import Callable
from functools import partial

from rich.console import Console

from benchmarks import compare, eager, machine, page
from benchmarks.growth import GROWTH
from benchmarks.ops import CASES
from benchmarks.steps import STEPS
from benchmarks.tables import Figures, tables
from benchmarks.targets import verdicts
from benchmarks.workload import Row, Settings

Measure = Callable[[Settings], list[Row]]

SECTIONS: dict[str, dict[str, Measure]] = {
    "ops": {name: partial(compare.measure, case) for name, case in CASES.items()},
    "steps": {name: partial(compare.measure, case) for name, case in STEPS.items()},
    "growth": dict(GROWTH),
    "eager": {"eager": eager.measure},
}
EVERY = {name: measure for section in SECTIONS.values() for name, measure in section.items()}


def selected(word: str) -> list[str]:
    """The cases of a section, or the one of that name, or all that start with it."""
    if word in SECTIONS:
        return list(SECTIONS[word])
    return [word] if word in EVERY else [name for name in EVERY if name.startswith(word)]


def parse() -> argparse.Namespace:
    listing = " ".join(f"{section}: {', '.join(cases)}." for section, cases in SECTIONS.items())
    parser = argparse.ArgumentParser("python -m benchmarks", description=__doc__, epilog=listing)
    add = parser.add_argument
    add("cases", nargs="*", metavar="CASE", help="a section, a case or its start (default: all)")
    add("--dtype", choices=["float32", "bfloat16"], default="float32")
    add("--size", type=int, choices=[1, 2, 3], help="only this one of each op's sizes")
    add("--turns", type=int, choices=range(1, 100), metavar="N", help="turns for each library")
    add("--tiny", action="store_true", help="tiny sizes, whose times mean nothing")
    add("--write", action="store_true", help="store the figures and rewrite docs/speed.md")
    options = parser.parse_args()
    if unknown := [word for word in options.cases if not selected(word)]:
        parser.error(f"there is no case {', '.join(unknown)}. {listing}")
    if options.write and (options.tiny or options.size):
        parser.error("--write publishes whole cases, so it takes neither --tiny nor --size")
    return options


def main() -> None:
    options = parse()
    # On a GPU, JAX would take most of the memory before PyTorch has asked for any.
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    machine.prepare()
    settings = Settings(options.dtype, options.tiny, options.size, options.turns)
    figures: Figures = {}
    for name in dict.fromkeys(n for word in options.cases or SECTIONS for n in selected(word)):
        start = time.perf_counter()
        figures[name] = EVERY[name](settings)
        print(f"{name} took {time.perf_counter() - start:.0f} s", file=sys.stderr)
        if options.write:  # Case by case, so that a run that is cut short keeps what it has.
            page.store({name: figures[name]}, options.dtype)
    if options.write:
        page.rewrite()

    console = Console(width=None if sys.stdout.isatty() else 160, markup=False)
    console.print(f"{machine.describe()}, {options.dtype}", highlight=False)
    for table in (*tables(figures).values(), verdicts(figures)):
        if table.rows:
            console.print(table)


if __name__ == "__main__":
    main()
