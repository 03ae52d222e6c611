"""The chart in the docs: how many times as fast fvjp is, case by case."""

import statistics
from pathlib import Path

from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, LogLocator, NullLocator

from benchmarks.ops import CASES
from benchmarks.steps import STEPS
from benchmarks.tables import Figures, speedup

FASTER, SLOWER = "#2a78b5", "#d9822b"


def draw(figures: Figures, path: Path) -> None:
    def mean(name: str, library: str = "jax") -> float:
        return statistics.geometric_mean(speedup(row, library) for row in figures[name])

    steps = [name for name in STEPS if name in figures]
    ops = sorted((name for name in CASES if name in figures), key=mean, reverse=True)
    # An empty line parts the whole steps from the ops.
    places = {name: place for place, name in enumerate([*steps, "", *ops]) if name}

    figure = Figure(figsize=(9, 1.5 + 0.24 * len(places)), layout="constrained")
    panels = figure.subplots(1, 2, sharex=True, sharey=True)
    for axes, (library, title) in zip(panels, {"jax": "jitted JAX", "torch": "PyTorch"}.items()):
        for name, place in places.items():
            middle, each = mean(name, library), [speedup(row, library) for row in figures[name]]
            axes.barh(place, middle - 1, 0.7, left=1, color=FASTER if middle >= 1 else SLOWER)
            if len(each) > 1:
                axes.plot(each, [place] * len(each), ".", color="#222222", markersize=4)
            edge = axes.get_yaxis_transform()
            axes.text(1.01, place, f"{middle:.2f}×", transform=edge, va="center", fontsize=9)
        axes.axvline(1, color="#222222", linewidth=0.8)
        axes.set_xscale("log")
        axes.xaxis.set_major_locator(LogLocator(subs=(1, 2, 5)))
        axes.xaxis.set_minor_locator(NullLocator())
        axes.xaxis.set_major_formatter(FuncFormatter(lambda x, _: f"{x:g}×"))
        axes.set_title(f"fvjp's speed against {title}", fontsize=11)
        axes.grid(axis="x", color="#e5e5e5")
        axes.set_axisbelow(True)
        axes.tick_params(length=0, labelsize=9)
        axes.spines[:].set_visible(False)
    low, high = panels[0].get_xlim()
    panels[0].set_xlim(min(low, 0.45), max(high, 2.2))
    names = [f"{name} step" if name in STEPS else name for name in places]
    panels[0].set_yticks(list(places.values()), names)
    panels[0].invert_yaxis()
    panels[0].margins(y=0.01)
    caption = (
        "Forward plus backward. A bar is the geometric mean over sizes, and a dot is one size."
    )
    figure.supxlabel(caption, fontsize=9)
    figure.savefig(path, dpi=130)
