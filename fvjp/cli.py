"""The `fvjp` command."""

import argparse
import difflib
import importlib
import inspect
import json
import os
import sys
from collections.abc import Callable, Sequence
from operator import attrgetter
from typing import Any

import jax
import numpy as np
from rich import box
from rich.console import Console
from rich.progress import MofNCompleteColumn, Progress
from rich.table import Column, Table
from rich.text import Text

from fvjp._core import OPS
from fvjp._core.registry import DECLARATIONS
from fvjp._samples import SAMPLES
from fvjp._samples.sample import Input, Sample
from fvjp.check import NoGradient, Report, Status, compare
from fvjp.check.report.render import COLOURS
from fvjp.check.report.wording import number
from fvjp.check.search.region import confine

DESCRIPTION = """\
Compare hand-written gradients with plain jax.grad. Exits with 1 on a fault.

  fvjp compare                                   every fvjp op
  fvjp compare abs conv2d linalg.det             some of them
  fvjp compare layers:swish --shape 4,4          your own function, of one 4x4 array
  fvjp compare layers:dense --shape 8,3 --shape 3,5
"""
NAMESPACES = ("Tensor", "linalg", "fft", "special")
GRAVITY = [
    Status.SETTING,
    Status.NOT_CHECKED,
    Status.AGREES,
    Status.ROUNDING,
    Status.CONVENTION,
    Status.FAULT,
]


class UsageError(Exception):
    pass


def shape(text: str) -> tuple[int, ...]:
    sizes = tuple(int(size) for size in text.split(",") if size.strip())
    if any(size < 1 for size in sizes):
        raise ValueError(text)
    return sizes


def interval(text: str) -> tuple[float, float]:
    low, high = map(float, text.split(","))
    if not low < high:
        raise ValueError(text)
    return low, high


def make_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="fvjp")
    command = parser.add_subparsers(dest="command", required=True).add_parser(
        "compare",
        help="compare hand-written gradients with plain jax.grad",
        description=DESCRIPTION,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    add = command.add_argument
    add(
        "targets",
        nargs="*",
        type=qualified,
        metavar="TARGET",
        help="an op's name, or module:function",
    )
    add("--shape", type=shape, action="append", help="one for each argument; '' is a scalar")
    add("--dtype", default="float32", choices=["float16", "bfloat16", "float32", "float64"])
    add("--domain", type=interval, metavar="LOW,HIGH", help="keep every input in this interval")
    add("--order", type=int, default=1, help="check derivatives up to this order")
    add("--seed", type=int, default=0, help="for the inputs")
    add("--no-search", action="store_true", help="try the example alone")
    add("--keep-shapes", action="store_true", help="try no other shapes and options")
    add("--budget", type=float, metavar="SECONDS", help="for the search of each target")
    add("--time", action="store_true", help="also time both sides")
    add("--json", action="store_true", help="print the reports as JSON")
    return parser


def qualified(target: str) -> str:
    """The op's own name, given an alias or a name without its namespace."""
    name = target.removeprefix("fvjp.").removeprefix("torch.")
    spellings = [name, name.removeprefix("Tensor."), *(f"{space}.{name}" for space in NAMESPACES)]
    return next((DECLARATIONS[s].names[0] for s in spellings if s in DECLARATIONS), target)


def check_target(target: str, options: argparse.Namespace) -> None:
    if ":" in target:
        if not options.shape:
            raise UsageError(f"{target} needs a --shape for each argument, such as --shape 4,4")
    elif target not in SAMPLES:
        close = difflib.get_close_matches(target, DECLARATIONS)
        hint = f"Did you mean {' or '.join(close)}?" if close else "Yours is module:function."
        raise UsageError(f"there is no op named {target!r}. {hint}")
    elif options.shape:
        raise UsageError(f"--shape is for module:function; {target} has its own sample")


def load(target: str) -> Callable[..., Any]:
    module, _, name = target.partition(":")
    sys.path.insert(0, os.getcwd())  # As `python -m` does, so that a local file is found.
    try:
        return attrgetter(name)(importlib.import_module(module))
    except (ImportError, AttributeError) as error:
        raise UsageError(f"cannot load {target}: {error}") from error


def signature_of(sample: Sample) -> inspect.Signature:
    """The op's own names for a sample's differentiated arrays."""
    positional = inspect.signature(OPS[sample.op]).bind_partial(*sample.args).arguments.items()
    names = []
    for name, value in [*positional, *sorted(sample.kwargs.items())]:
        leaves = jax.tree.leaves(value)
        count = sum(isinstance(leaf, Input) and leaf.differentiated for leaf in leaves)
        names += [name] if count == 1 else [f"{name}_{i}" for i in range(count)]
    return inspect.Signature(
        [inspect.Parameter(n, inspect.Parameter.POSITIONAL_ONLY) for n in names]
    )


def run(target: str, options: argparse.Namespace) -> Report | None:
    """The report on one target, or None for an op that has no gradient."""
    dtype, domain = np.dtype(options.dtype), options.domain
    if ":" in target:
        f, rng = load(target), np.random.default_rng(options.seed)
        drawn = [rng.normal(size=sizes) for sizes in options.shape]
        args = [confine(x, x, domain).astype(dtype) for x in drawn]
    else:
        sample = SAMPLES[target][0]
        f, args = sample.build(dtype, options.seed)
        f.__signature__ = signature_of(sample)  # type: ignore[attr-defined]
    try:
        return compare(
            f,
            *args,
            domain=domain,
            search=not options.no_search,
            shapes=not options.keep_shapes,
            options=not options.keep_shapes,
            budget=options.budget,
            order=options.order,
            seed=options.seed,
            time=options.time,
        )
    except (TypeError, ValueError) as error:
        if isinstance(error, NoGradient) and target in SAMPLES:
            return None
        raise UsageError(str(error)) from error


def summary(reports: dict[str, Report | None]) -> Table:
    """A line for each target, with its gravest argument. The error is a share of that gradient."""
    columns = Column("op", no_wrap=True), "verdict", "error", "of", "on"
    table = Table(*columns, box=box.SIMPLE_HEAD, pad_edge=False, collapse_padding=True)
    for target, report in reports.items():
        if report is None:
            table.add_row(target, Text("no gradient", "dim"))
            continue
        rows = sorted(report.arguments, key=lambda r: (GRAVITY.index(r.verdict), r.relative or 0))
        verdict = rows[-1].verdict if report.ok else Status.FAULT
        cells = [
            cell for r in rows[-1:] for cell in (number(r.relative, 2), r.name, r.inputs or "")
        ]
        table.add_row(Text(target), Text(verdict, COLOURS.get(verdict, "")), *map(Text, cells))
    return table


def show(reports: dict[str, Report | None], in_full: bool) -> None:
    console, made = Console(), [report for report in reports.values() if report is not None]
    if not (in_full and len(made) == len(reports)):
        console.print(summary(reports))
    for report in made:
        if in_full or not report.ok:
            console.print(report, "", crop=False)
    passed = sum(report.ok for report in made)
    counts = {"passed": passed, "failed": len(made) - passed}
    if len(made) < len(reports):
        counts["with no gradient to compare"] = len(reports) - len(made)
    console.print(Text(", ".join(f"{count} {label}" for label, count in counts.items())))


def main(argv: Sequence[str] | None = None) -> int:
    options = make_parser().parse_args(argv)
    targets = list(dict.fromkeys(options.targets)) or sorted(SAMPLES)
    errors, reports = Console(stderr=True), {}
    columns = *Progress.get_default_columns(), MofNCompleteColumn()
    try:
        for target in targets:
            check_target(target, options)
        with (
            jax.enable_x64(options.dtype == "float64"),
            Progress(*columns, console=errors, transient=True) as progress,
        ):
            task = progress.add_task("")
            for target in progress.track(targets, task_id=task):
                progress.update(task, description=f"{target:<24}")
                reports[target] = run(target, options)
                jax.clear_caches()  # Hundreds of ops would otherwise keep all their programs.
    except UsageError as error:
        print(f"fvjp compare: {error}", file=sys.stderr)
        return 2
    if options.json:
        print(json.dumps({t: None if r is None else r.to_dict() for t, r in reports.items()}))
    else:
        show(reports, in_full=len(targets) <= 3 or options.time)
    return int(any(report is not None and not report.ok for report in reports.values()))
