"""A report as text for a terminal, and as HTML for a notebook."""

from html import escape
from textwrap import TextWrapper

from rich.console import Console, ConsoleOptions, RenderResult
from rich.text import Text

from fvjp.check.report import wording
from fvjp.check.report.records import Contents, Status

COLOURS: dict[str, str] = {Status.AGREES: "green", Status.CONVENTION: "blue", Status.FAULT: "red"}
CSS_COLOURS = {"green": "#1a9850", "blue": "#3b82c4", "red": "#d73027"}


class ForTerminal:
    """Everything is `Text`, so that brackets in a user's names are never read as markup."""

    def __init__(self, report: Contents) -> None:
        self.report = report

    def __rich_console__(self, console: Console, options: ConsoleOptions) -> RenderResult:
        report, width = self.report, options.max_width
        yield _wrapped(wording.headline(report), width, f"bold {'green' if report.ok else 'red'}")
        if report.first_difference:
            yield Text()
            yield _wrapped(str(report.first_difference), width, "bold")
        for finding in report.findings:
            yield Text()
            yield _wrapped(finding.message, width, "bold")
            yield from (_wrapped(line, width, indent=2) for line in wording.details(finding))
            if lines := wording.listing(report, finding):
                yield _grid(lines)
        yield Text()
        if rows := wording.table(report):
            yield from _table(rows, width)
            yield Text()
        yield from (_wrapped(line, width) for line in wording.folded(report))
        yield from (_wrapped(line, width, "dim") for line in wording.footer(report))


def _wrapped(text: str, width: int, style: str = "", indent: int = 0) -> Text:
    """Broken at spaces only, so that a name or a path stays whole however long it is."""
    margin = " " * indent
    wrapper = TextWrapper(width, margin, margin, break_long_words=False, break_on_hyphens=False)
    return Text(
        "\n".join(map(wrapper.fill, text.splitlines())), style, overflow="ignore", no_wrap=True
    )


def _grid(lines: list[tuple[str, str]]) -> Text:
    width = max(len(label) for label, _ in lines) + 2
    grid = Text(overflow="ignore", no_wrap=True)
    for label, value in lines:
        grid.append(f"\n  {label:{width}}" if grid else f"  {label:{width}}", "dim")
        grid.append(value.replace("\n", "\n  " + " " * width))
    return grid


def _table(rows: list[list[str]], width: int) -> list[Text]:
    """The last column says what the inputs are. If it has no room, it goes under its rows."""
    rows = [list(wording.COLUMNS), *rows]
    widths = [max(map(len, column)) + 2 for column in zip(*rows)]
    fits, lines = sum(widths) - 2 <= width, list[Text]()
    for (*cells, inputs), following in zip(rows, [*rows[1:], [""]]):
        line = Text(style="" if lines else "dim", overflow="ignore", no_wrap=True)
        for column, (cell, size) in enumerate(zip(cells, widths)):
            line.append(cell.ljust(size), COLOURS.get(cell, "") if column == 1 else "")
        under = (
            [_wrapped(f"on {inputs}", width, "dim", 2)]
            if lines and not fits and inputs != following[-1]
            else []
        )
        lines += [line.append(inputs * fits), *under]
    return lines


def _tag(name: str, text: str, style: str = "") -> str:
    return f'<{name} style="text-align:left;{style}">{escape(text)}</{name}>'


def as_html(report: Contents) -> str:
    colour = CSS_COLOURS["green" if report.ok else "red"]
    parts = [_tag("p", wording.headline(report), f"font-weight:bold;color:{colour}")]
    if report.first_difference:
        parts.append(_tag("p", str(report.first_difference), "font-weight:bold"))
    for finding in report.findings:
        parts.append(_tag("p", finding.message, "font-weight:bold;white-space:pre-wrap"))
        parts += [_tag("div", line) for line in wording.details(finding)]
        code, lines = "font-family:monospace;white-space:pre", wording.listing(report, finding)
        parts.append(
            _html_table([_tag("th", label) + _tag("td", text, code) for label, text in lines])
        )
    if cells := wording.table(report):
        rows = ["".join(_tag("th", column) for column in wording.COLUMNS)]
        for name, verdict, *rest in cells:
            colour = CSS_COLOURS.get(COLOURS.get(verdict, ""), "gray")
            first = _tag("td", name, "font-family:monospace") + _tag(
                "td", verdict, f"color:{colour}"
            )
            rows.append(first + "".join(_tag("td", cell) for cell in rest))
        parts.append(_html_table(rows))
    parts += [_tag("div", line) for line in wording.folded(report)]
    parts += [_tag("div", line, "opacity:0.7") for line in wording.footer(report)]
    return f"<div>{''.join(parts)}</div>"


def _html_table(rows: list[str]) -> str:
    return f"<table>{''.join(f'<tr>{row}</tr>' for row in rows)}</table>" if rows else ""
