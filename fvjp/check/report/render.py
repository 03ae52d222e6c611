"""A report as text for a terminal, and as HTML for a notebook."""

from html import escape
from typing import Any

import jax
import numpy as np
from rich import box
from rich.console import Group, RenderableType
from rich.filesize import decimal
from rich.padding import Padding
from rich.table import Table
from rich.text import Text

from fvjp.check.report.records import Contents, Finding, Row, Status
from fvjp.check.trace.arguments import is_array, leaf_name
from fvjp.check.trace.kinds import Kind

COLUMNS = ("argument", "verdict", "largest error", "at", "rule", "reference", "on")
COLOURS = {Status.AGREES: "green", Status.CONVENTION: "blue", Status.FAULT: "red"}
CSS_COLOURS = {"green": "#1a9850", "blue": "#3b82c4", "red": "#d73027"}
SHOWN_ARRAYS = 8


def headline(report: Contents) -> tuple[str, str]:
    """The outcome, and its colour."""
    if report.ok:
        return f"{report.function}: no fault in {report.points} points", "green"
    if all(finding.kind is Kind.UNCHECKED for finding in report.findings):
        return f"{report.function}: could not be checked", "red"
    count = len(report.findings)
    return f"{report.function}: {count} fault{'s' * (count > 1)}", "red"


def number(value: float | None, digits: int = 5) -> str:
    return "" if value is None else f"{value:.{digits}g}"


def cells(row: Row) -> list[str]:
    index = "" if not row.index else str(list(row.index))
    numbers = number(row.error, 2), index, number(row.got), number(row.want)
    return [row.name, row.verdict, *numbers, row.inputs or ""]


def array_text(value: Any) -> str:
    if not is_array(value) or jax.dtypes.issubdtype(value.dtype, jax.dtypes.extended):
        return repr(value)
    array = np.asarray(value)
    array = array if array.dtype.kind in "biu" else array.astype(np.float64) + 0.0
    formatter: Any = {"float": lambda x: f"{x:.7g}"}
    return np.array2string(
        array, 72, separator=", ", threshold=36, edgeitems=2, formatter=formatter
    )


def listing(report: Contents, finding: Finding) -> list[tuple[str, str]]:
    """The input that reproduces a finding, and both gradients there."""
    shown = finding.reproduction
    if shown is None:
        return []
    lines = [
        (leaf_name(name, path), array_text(leaf))
        for name, arg in zip(report.parameters, shown.args)
        for path, leaf in jax.tree.leaves_with_path(arg)
    ]
    if len(lines) > SHOWN_ARRAYS:
        lines = [line for line in lines if line[0] == finding.argument]
        lines.append(("the rest", "report.findings[i].reproduction.args"))
    if finding.kind is not Kind.VALUE:
        lines += [("cotangent", array_text(g)) for g in shown.cotangents[:SHOWN_ARRAYS]]
    is_one_of_many = finding.kind is Kind.KINK and report.reference != "PyTorch"
    right = "a valid one" if is_one_of_many else "reference"
    return [*lines, ("rule gives", array_text(shown.got)), (right, array_text(shown.want))]


def details(finding: Finding) -> list[str]:
    cause = [f"Likely cause: {finding.cause}"] if finding.cause else []
    return [*(f"In the rule of {rule}" for rule in finding.rules), *cause]


def footer(report: Contents) -> list[str]:
    lines = [f"Reference: {report.reference}.", *report.notes]
    if report.skipped:
        count = len(report.skipped)
        lines.append(f"Skipped {count} point{'s' * (count > 1)} with no finite truth to judge by.")
    if report.saved_bytes:
        sizes = ", ".join(f"{side} {decimal(size)}" for side, size in report.saved_bytes.items())
        lines.append(f"Saved for the backward pass: {sizes}.")
    if report.seconds:
        times = ", ".join(f"{side} {s * 1e3:.3g} ms" for side, s in report.seconds.items())
        lines.append(f"Forward and backward: {times}.")
    return lines


def for_terminal(report: Contents) -> RenderableType:
    # Everything is `Text`, so that brackets in a user's names are never read as markup.
    title, colour = headline(report)
    parts: list[RenderableType] = [Text(title, f"bold {colour}")]
    if report.arguments:
        table = Table(*COLUMNS, box=box.SIMPLE_HEAD, pad_edge=False, collapse_padding=True)
        for column in table.columns:
            column.overflow = "fold"
        # A name stays whole unless it is very long: the description gives way first.
        table.columns[0].no_wrap = max(len(row.name) for row in report.arguments) <= 24
        for row in report.arguments:
            texts = [Text(cell) for cell in cells(row)]
            texts[1].stylize(COLOURS.get(row.verdict, "dim"))
            table.add_row(*texts)
        parts.append(table)
    for finding in report.findings:
        grid = Table.grid(padding=(0, 2))
        for label, value in listing(report, finding):
            grid.add_row(Text(label, "dim"), Text(value))
        body = Group(*(Text(line, overflow="fold") for line in details(finding)), grid)
        parts += [Text(finding.message, "bold"), Padding(body, (0, 0, 1, 2))]
    return Group(*parts, *(Text(line, "dim") for line in footer(report)))


def tag(name: str, text: str, style: str = "") -> str:
    return f'<{name} style="text-align:left;{style}">{escape(text)}</{name}>'


def as_html(report: Contents) -> str:
    title, colour = headline(report)
    parts = [tag("p", title, f"font-weight:bold;color:{CSS_COLOURS[colour]}")]
    if report.arguments:
        rows = ["".join(tag("th", column) for column in COLUMNS)]
        for row in report.arguments:
            verdict = CSS_COLOURS.get(COLOURS.get(row.verdict, ""), "gray")
            styles = ["font-family:monospace", f"color:{verdict}", *[""] * (len(COLUMNS) - 2)]
            rows.append("".join(tag("td", *cell) for cell in zip(cells(row), styles)))
        parts.append(_table(rows))
    for finding in report.findings:
        parts.append(tag("p", finding.message, "font-weight:bold;white-space:pre-wrap"))
        parts += [tag("p", line) for line in details(finding)]
        code = "font-family:monospace;white-space:pre"
        lines = listing(report, finding)
        parts.append(_table([tag("th", label) + tag("td", text, code) for label, text in lines]))
    parts += [tag("div", line, "opacity:0.7") for line in footer(report)]
    return f"<div>{''.join(parts)}</div>"


def _table(rows: list[str]) -> str:
    return f"<table>{''.join(f'<tr>{row}</tr>' for row in rows)}</table>"
