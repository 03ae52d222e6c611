"""Runs PyTorch's samples and error inputs on fvjp's ops, and exits with 1 if any fails."""

import argparse
import multiprocessing
import os
import sys
import textwrap
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path

from fvjp._core.registry import DECLARATIONS, OPS
from fvjp._jax.versions import QUICK_COMPILATION
from tests.conformance.calls import namesakes, variants
from tests.conformance.differences import DIFFERENCES
from tests.conformance.judge import judge_op
from tools.pages import fill, table

CHEAP_COMPILATION = " ".join(
    f"--{name}={str(value).lower()}" for name, value in QUICK_COMPILATION.items()
)
"""XLA's own rewrites, which can change the numbers, stay on; LLVM is told not to try hard."""


def parse():
    parser = argparse.ArgumentParser("python -m tests.conformance", description=__doc__)
    parser.add_argument("ops", nargs="*", metavar="OP", help="default: all")
    parser.add_argument("--at-most", type=int, metavar="N", help="a seeded N samples of each op")
    parser.add_argument("--jobs", type=int, default=1, help="processes (default: 1)")
    parser.add_argument("--show", type=int, default=5, metavar="N", help="failures shown per op")
    parser.add_argument("--write", action="store_true", help="put the figures in the manual")
    options = parser.parse_args()
    if unknown := [name for name in options.ops if name not in DECLARATIONS]:
        parser.error(f"fvjp has no op called {', '.join(unknown)}")
    return options


def verdicts_by_op(names, at_most, jobs):
    run = partial(judge_op, at_most=at_most)
    if jobs == 1:
        yield from map(run, names)
        return
    with ProcessPoolExecutor(jobs, multiprocessing.get_context("spawn")) as pool:
        yield from pool.map(run, names)


def summarize(verdicts, names):
    for kind, is_error_input in (("samples", False), ("error inputs", True)):
        these = [v for v in verdicts if v.is_error_input == is_error_input]
        failed = sum(v.failure is not None for v in these)
        differ = Counter(v.difference for v in these if v.difference and not v.failure)
        same = len(these) - failed - differ.total()
        print(f"{len(these)} {kind}: {same} as PyTorch, {differ.total()} differ, {failed} FAIL")
        for name, count in differ.most_common():
            print(f"  {count:5} differ on purpose: {name}")
    if missing := [name for name in names if not variants(name)]:
        print(f"op_db has nothing for: {', '.join(missing)}")
    if others := [other for name in names for other in namesakes(name)]:
        print(f"Not run, being other functions of the same name: {', '.join(others)}")


def write_page(verdicts, names):
    def counts(is_error_input):
        these = [v for v in verdicts if v.is_error_input == is_error_input]
        return these, Counter(v.difference for v in these if v.difference and not v.failure)

    totals = []
    for kind, (these, differ) in {"samples": counts(False), "error inputs": counts(True)}.items():
        failed = sum(v.failure is not None for v in these)
        numbers = len(these), len(these) - failed - differ.total(), differ.total(), failed
        totals.append([kind, *(f"{n:,}" for n in numbers)])
    samples, errors = counts(False)[1], counts(True)[1]
    rows = [[d.name, samples[d.name] or "", errors[d.name] or "", d.reason] for d in DIFFERENCES]
    header = ["", "calls", "as in PyTorch", "different on purpose", "failing"]
    parts = {
        "totals": table(header, "lrrrr", totals),
        "differences": table(["difference", "samples", "error inputs", "reason"], "lrrl", rows),
        "uncovered": textwrap.fill(
            ", ".join(f"`{n}`" for n in names if not variants(n)) + ".", 100
        ),
    }
    fill(Path(__file__).parents[2] / "docs" / "conformance.md", parts)


def main():
    options = parse()
    os.environ["XLA_FLAGS"] = f"{os.environ.get('XLA_FLAGS', '')} {CHEAP_COMPILATION}"
    names = [DECLARATIONS[name].names[0] for name in options.ops] or sorted(OPS)
    everything = []
    for name, verdicts in zip(names, verdicts_by_op(names, options.at_most, options.jobs)):
        everything += verdicts
        failed = [verdict for verdict in verdicts if verdict.failure]
        print(f"{name}: {len(verdicts) - len(failed)} of {len(verdicts)}", flush=True)
        for verdict in failed[: options.show]:
            print(f"  FAIL {verdict.call}\n       {verdict.failure}", flush=True)
    print()
    summarize(everything, names)
    if options.write:
        write_page(everything, names)
    return int(any(verdict.failure for verdict in everything))


if __name__ == "__main__":
    sys.exit(main())
