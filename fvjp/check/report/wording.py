"""The lines of a report, cut down to fit a screen."""

from collections.abc import Sequence
from typing import Any

import jax
import numpy as np
from rich.filesize import decimal

from fvjp.check.report.records import Contents, Finding, Row, Status
from fvjp.check.trace.arguments import is_array, leaf_name
from fvjp.check.trace.kinds import Kind

COLUMNS = ("argument", "verdict", "at", "rule", "reference", "on")
SHOWN_ROWS, SHOWN_ARRAYS, SHOWN_NAMES = 5, 4, 4
LINE = 72


def counted(count: int, noun: str) -> str:
    return f"{count} {noun}{'s' * (count != 1)}"


def headline(report: Contents) -> str:
    if report.ok:
        return f"{report.function}: no fault in {counted(report.points, 'point')}"
    if all(finding.kind is Kind.UNCHECKED for finding in report.findings):
        return f"{report.function}: could not be checked"
    return f"{report.function}: {counted(len(report.findings), 'fault')}"


def number(value: float | None, digits: int = 5) -> str:
    return "" if value is None else f"{value:.{digits}g}"


def details(finding: Finding) -> list[str]:
    through = "In" if finding.kind is Kind.VALUE else "Through"
    return [
        *(f"In the rule of {rule}" for rule in finding.rules[:SHOWN_NAMES]),
        *([f"{through} {finding.result}"] if finding.result else []),
        *([finding.cause] if finding.cause else []),
    ]


def array_text(value: Any, around: Sequence[int] | None = None) -> str:
    """On one line if it fits, or on a few. Of a larger array, the row of the entry at `around`."""
    if not is_array(value) or jax.dtypes.issubdtype(value.dtype, jax.dtypes.extended):
        return repr(value)
    array = np.asarray(value)
    array = array if array.dtype.kind in "biuc" else array.astype(np.float64) + 0.0
    formatter: Any = dict.fromkeys(("float", "complexfloat"), lambda x: f"{x:.7g}")
    text = np.array2string(array, LINE, separator=", ", threshold=24, formatter=formatter)
    if array.size <= 24 and len(line := " ".join(text.split())) <= LINE:
        return line
    if array.size <= 24 and text.count("\n") < 4:
        return text
    index = tuple(around or [0] * array.ndim)
    start = max(0, min(index[-1], array.shape[-1] - 4))
    part = array[index[:-1]][start : start + 4]
    where = ", ".join([*map(str, index[:-1]), f"{start}:{start + len(part)}"])
    return f"shape {array.shape}, with [{where}] = {array_text(part)}"


def listing(report: Contents, finding: Finding) -> list[tuple[str, str]]:
    """The input that reproduces the first finding, and both gradients there."""
    shown = finding.reproduction
    if shown is None or finding is not report.findings[0]:
        return []

    def text(array: Any) -> str:
        return array_text(array, shown.index if np.shape(array) == shown.got.shape else None)

    leaves = [
        (leaf_name(name, path), leaf)
        for name, arg in zip(report.parameters, shown.args)
        for path, leaf in jax.tree.leaves_with_path(arg)
    ]
    if len(leaves) > SHOWN_ARRAYS:
        lines = [("its value", text(leaf)) for name, leaf in leaves if name == finding.argument]
        lines.append(("all inputs", "report.findings[0].reproduction.args"))
    else:
        lines = [(name, text(leaf) if is_array(leaf) else repr(leaf)) for name, leaf in leaves]
    pulled = [(name, g) for name, g in zip(report.results, shown.cotangents) if np.any(g)]
    for name, g in pulled[:2] if finding.kind is not Kind.VALUE else ():
        largest = [*map(int, np.unravel_index(np.argmax(np.abs(g)), np.shape(g)))]
        lines.append(
            (
                "cotangent" if len(report.results) == 1 else f"cotangent of {name}",
                array_text(g, largest),
            )
        )
    if report.reference == "PyTorch":
        return [*lines, ("port gives", text(shown.got)), ("PyTorch", text(shown.want))]
    known = [("reference", text(shown.want))] if np.isfinite(shown.want).any() else []
    if finding.kind is Kind.KINK:  # It is taken a little way off, so its last digits mean nothing.
        digits = 3 - int(np.log10(np.abs(shown.want).max() or 1))
        known = [("a valid one", text(np.round(shown.want, digits)))]
    return [*lines, ("rule gives", text(shown.got)), *known]


def _tabled(report: Contents) -> list[Row]:
    """Faults first. Conventions have rows only if there are few, and no fault."""
    faults, conventions = (_with(report, status) for status in (Status.FAULT, Status.CONVENTION))
    named = [finding.argument for finding in report.findings]
    faults.sort(key=lambda row: row.name not in named)
    return faults[:SHOWN_ROWS] or (conventions if len(conventions) <= SHOWN_ROWS else [])


def table(report: Contents) -> list[list[str]]:
    return [
        [
            row.name,
            row.verdict,
            str(list(row.index or ())),
            number(row.got),
            number(row.want),
            row.inputs or "",
        ]
        for row in _tabled(report)
    ]


def _with(report: Contents, status: Status) -> list[Row]:
    return [row for row in report.arguments if row.verdict is status]


def folded(report: Contents) -> list[str]:
    """A line for each verdict, with the arguments that have no row."""
    lines, tabled = [], {row.name for row in _tabled(report)}
    for status in (
        Status.FAULT,
        Status.CONVENTION,
        Status.ROUNDING,
        Status.AGREES,
        Status.SETTING,
        Status.NOT_CHECKED,
    ):
        rows = [row for row in _with(report, status) if row.name not in tabled]
        if not rows or (status is Status.NOT_CHECKED and len(rows) == len(report.arguments)):
            continue
        worst = max(rows, key=lambda row: row.relative or 0)
        names = ", ".join(row.name for row in rows)
        if len(rows) > 1 and len(names) > LINE - 24:
            names = f"{worst.name} and {len(rows) - 1} more"
        measured = worst.relative is not None and status is not Status.FAULT
        error = f", within {worst.relative:.2g} in {worst.dtype}" if measured else ""
        lines.append(f"{status}: {names}{error}")
    return lines


def footer(report: Contents) -> list[str]:
    lines = [*report.notes]
    if report.reference != "none":
        lines.append(f"Reference: {report.reference}.")
    counts = []
    if report.variants:
        counts.append(f"Other shapes, options and modes tried: {len(report.variants)}.")
    if report.skipped:
        counts.append(f"Points skipped, with no finite truth to judge by: {len(report.skipped)}.")
    if counts:
        lines.append(" ".join(counts))
    if report.saved_bytes:
        sizes = ", ".join(f"{side} {decimal(size)}" for side, size in report.saved_bytes.items())
        lines.append(f"Saved for the backward pass: {sizes}.")
    if report.seconds:
        times = ", ".join(f"{side} {s * 1e3:.3g} ms" for side, s in report.seconds.items())
        lines.append(f"Forward and backward: {times}.")
    return lines
