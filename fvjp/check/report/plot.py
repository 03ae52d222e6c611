"""A report's figure."""

import numpy as np
from matplotlib import pyplot as plt
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from fvjp.check.report.records import Section

RULE, REFERENCE = "#d95f02", "#1f78b4"
MAP_SIDE = 200
"""A larger error map shows the worst of each block, so that no lone error is lost."""


def draw(section: Section, function: str, reference: str) -> Figure:
    figure, (line, errors) = plt.subplots(1, 2, figsize=(10, 3.6), layout="constrained")
    title = figure.suptitle(f"{function}, on {section.inputs}")
    _draw_line(line, section, reference.split(",")[0])
    _draw_map(errors, section)
    for text in (title, line.xaxis.label, line.yaxis.label):
        text.set_parse_math(False)  # They hold the user's names.
    return figure


def _draw_line(axes: Axes, section: Section, reference: str) -> None:
    x, middle = section.positions, len(section.positions) // 2
    axes.plot(x, section.want, color=REFERENCE, linewidth=4, alpha=0.45, label=reference)
    axes.plot(x, section.got, color=RULE, linewidth=1.5, label="rule")
    axes.plot(x[middle], section.want[middle], "o", color=REFERENCE, markersize=10, alpha=0.45)
    axes.plot(x[middle], section.got[middle], "o", color=RULE, markersize=5)
    if (lost := ~np.isfinite(section.got) & (np.isfinite(section.want) | (x == x[middle]))).any():
        full_height = axes.get_xaxis_transform()
        axes.vlines(x[lost], 0, 1, "black", ":", label="rule not finite", transform=full_height)
    axes.set(xlabel=section.entry, ylabel=f"gradient of {section.entry}")
    axes.set_title("Along a line through the worst point", fontsize="medium")
    axes.legend(frameon=False)
    axes.spines[["top", "right"]].set_visible(False)


def _draw_map(axes: Axes, section: Section) -> None:
    errors = np.atleast_2d(section.errors)
    errors = errors.reshape(-1, errors.shape[-1])
    height, width = errors.shape
    for axis, size in enumerate(errors.shape):
        errors = np.maximum.reduceat(errors, np.arange(0, size, -(-size // MAP_SIDE)), axis)
    largest = errors[np.isfinite(errors)].max(initial=0) or 1
    colours = plt.get_cmap("Oranges").with_extremes(bad="black")
    extent = (-0.5, width - 0.5, height - 0.5, -0.5)
    image = axes.imshow(
        errors, colours, vmin=0, vmax=largest, aspect="auto", extent=extent, interpolation="nearest"
    )
    flat = np.ravel_multi_index(section.index, section.errors.shape) if section.index else 0
    axes.plot(flat % width, flat // width, "o", markersize=10, color=REFERENCE, fillstyle="none")
    for axis_of_map in (axes.xaxis, axes.yaxis):
        axis_of_map.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    unknown = "" if np.isfinite(errors).all() else " (black: not finite)"
    axes.set_title(f"Error of each entry there{unknown}", fontsize="medium")
    plt.colorbar(image, ax=axes)
