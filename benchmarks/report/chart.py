"""The chart in the docs: how many times as fast fvjp is, case by case."""

import statistics
from pathlib import Path

from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, LogLocator, NullLocator

from benchmarks.jobs import Row
from benchmarks.report.figures import speedup, where

FASTER, SLOWER = "#2a78b5", "#d9822b"


def draw(rows: list[Row], path: Path) -> None:
    rows = where(rows, dtype="float32", allocator="kept")

    def speedups(name: str, peer: str) -> list[float]:
        return [x for row in where(rows, case=name) if (x := speedup(row, peer))]

    def by_speed(group: str) -> list[str]:
        names = dict.fromkeys(row["case"] for row in where(rows, group=group))
        return sorted(names, key=lambda name: -statistics.geometric_mean(speedups(name, "best")))

    # An empty line parts the whole steps from the ops.
    order = [*by_speed("training"), "", *by_speed("layers")]
    places = {name: place for place, name in enumerate(order) if name}

    figure = Figure(figsize=(9, 1.5 + 0.24 * len(places)), layout="constrained")
    panels = figure.subplots(1, 2, sharex=True, sharey=True)
    for axes, (peer, title) in zip(panels, {"best": "PyTorch's best", "jax": "jitted JAX"}.items()):
        for name, place in places.items():
            each = speedups(name, peer)
            middle = statistics.geometric_mean(each)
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
    panels[0].set_yticks(list(places.values()), list(places))
    panels[0].invert_yaxis()
    panels[0].margins(y=0.01)
    caption = (
        "Training steps and layers in float32. A dot is one size, and a bar their geometric mean."
    )
    figure.supxlabel(caption, fontsize=9)
    figure.savefig(path, dpi=130)
