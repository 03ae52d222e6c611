"""Measures the elementwise ops' float32 gradients against mpmath, beside PyTorch's and JAX's."""

import argparse
import re
import sys
from pathlib import Path

import jax
import numpy as np
import torch
from matplotlib.figure import Figure
from rich.console import Console
from rich.markdown import Markdown
from rich.progress import track

from benchmarks import machine
from benchmarks.accuracy_cases import CASES, Case
from benchmarks.accuracy_sweep import LIMIT, Errors, Floats, jax_results, judge, points

PAGE = Path(__file__).parent.parent / "docs" / "accuracy.md"
COLOURS = {"fvjp": "#2a78b5", "PyTorch": "#d9822b", "JAX": "#3b9a57"}
"""The libraries, in the order of `measure`'s results."""
SUSPECTS, RANDOM = 16, 300
"""The points that mpmath judges: the worst of each library's results, and some of the others."""

_PANELS = {
    "tanh": np.linspace(-43, 43, 600),
    "sigmoid": np.linspace(-87, 87, 600),
    "expm1": np.linspace(-87, 87, 600),
    "gelu": np.linspace(-13.2, 6, 600),
    "gelu approximate=tanh": np.linspace(-10, 6, 600),
    "asinh": np.geomspace(1e-3, 8e37, 600),
    "special.erfcx": np.geomspace(1e-2, 1e18, 600),
    "special.i0e": np.geomspace(1e-2, 1e24, 600),
    "sinc": np.geomspace(1e-12, 0.4, 600),
}
_PLOTTED = 1e-2, 1e7
"""Errors outside this range are drawn at its ends."""

Worst = dict[str, list[Floats]]
"""For each case and library, the worst error of the value and then of each gradient."""


def torch_results(case: Case, xs: Floats) -> Floats:
    function = case.within(torch.nn.functional if hasattr(torch.nn.functional, case.op) else torch)
    tensors = [torch.tensor(x, requires_grad=True) for x in xs]
    y = function(*tensors)
    return torch.stack([y.detach(), *torch.autograd.grad(y.sum(), tensors)]).double().numpy()[None]


def measure(case: Case, xs: Floats, random: int = RANDOM) -> list[Errors]:
    results = jax_results(case.ours, xs), torch_results(case, xs), jax_results(case.plain, xs)
    return judge(case, xs, results, SUSPECTS, random)


def _cell(units: float) -> str:
    if units <= LIMIT:
        return f"{units:.1f}"
    shown = f"{units:.0f}" if units < 1000 else f"{units:.0e}".replace("e+0", "e").replace("+", "")
    return f"**{shown}**"


def table(worst: Worst) -> str:
    misses = [sum(each[i][1:].max() > LIMIT for each in worst.values()) for i in range(3)]
    largest = max(each[0][1:].max() for each in worst.values())
    lines = [
        f"Of {len(worst)} functions, fvjp has a gradient more than {LIMIT} units off in "
        f"{misses[0]}, PyTorch in {misses[1]} and JAX in {misses[2]}. "
        f"The largest error found in fvjp's is {largest:.1f} units.",
        "",
        "| gradient | fvjp | PyTorch | JAX | fvjp's value |",
        "|---|--:|--:|--:|--:|",
    ]
    for name, each in worst.items():
        labels = [f"`{name}`"] if len(each[0]) == 2 else [f"`{name}(a, b)` by {x}" for x in "ab"]
        for row, label in enumerate(labels, 1):
            cells = [label, *(_cell(units[row]) for units in each), f"{each[0][0]:.1f}"]
            lines.append(f"| {' | '.join(cells)} |")
    return "\n".join(lines)


def draw(path: Path) -> None:
    cases = {case.name: case for case in CASES}
    figure = Figure(figsize=(10, 8.4), layout="constrained")
    panels = figure.subplots(3, 3, sharey=True)
    for axes, (name, line) in zip(panels.flat, _PANELS.items()):
        found = measure(cases[name], line.astype(np.float32)[None], random=len(line))
        for layer, (library, errors) in enumerate(zip(COLOURS, found)):
            # fvjp goes on top, and PyTorch's dots are larger so that they show under JAX's.
            axes.scatter(
                errors.points[0],
                np.clip(errors.units[1], *_PLOTTED),
                s=16 if library == "PyTorch" else 4,
                color=COLOURS[library],
                linewidths=0,
                label=library,
                zorder=2 + (layer or len(COLOURS)),
            )
        axes.axhline(LIMIT, color="#222222", linewidth=0.8, linestyle="--", label=f"{LIMIT} units")
        axes.set(title=name, xlabel="x", xscale="log" if line[0] > 0 else "linear", yscale="log")
        axes.grid(color="#e5e5e5")
        axes.spines[["top", "right"]].set_visible(False)
    figure.supylabel("error of the float32 gradient, in units", fontsize=11)
    handles, labels = panels[0, 0].get_legend_handles_labels()
    figure.legend(
        handles, labels, loc="outside upper center", ncols=4, markerscale=2, frameon=False
    )
    figure.savefig(path, dpi=120)


def write(figures: str) -> None:
    marked = re.compile(r"(?<=<!-- measured -->\n).*(?=\n<!-- end -->)", re.DOTALL)
    PAGE.write_text(marked.sub(lambda _: figures, PAGE.read_text()))
    draw(PAGE.with_suffix(".png"))


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.accuracy", description=__doc__)
    parser.add_argument("ops", nargs="*", metavar="OP", help="default: all")
    parser.add_argument("--points", type=int, default=1 << 21, help="for each op")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--write", action="store_true", help="rewrite docs/accuracy.md's figures")
    options = parser.parse_args()
    if unknown := set(options.ops) - {case.op for case in CASES}:
        parser.error(f"there is no case for {', '.join(sorted(unknown))}")
    if options.points < RANDOM:
        parser.error(f"--points must be at least {RANDOM}")
    if options.write and options.ops:
        parser.error("--write publishes the whole table, so it takes no ops")

    drawn = {arity: points(arity, options.points, options.seed) for arity in (1, 2)}
    cases = [case for case in CASES if not options.ops or case.op in options.ops]
    worst: Worst = {}
    for case in track(cases, "Measuring", transient=True):
        worst[case.name] = [errors.worst for errors in measure(case, drawn[case.arity])]
        jax.clear_caches()
    figures = f"{table(worst)}\n\n{options.points:,} points a function, on {machine.describe()}."
    Console().print(Markdown(figures))
    if options.write:
        write(figures)
    sys.exit(any(each[0][1:].max() > LIMIT for each in worst.values()))


if __name__ == "__main__":
    main()
