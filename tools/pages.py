"""Fills the generated parts of a page of the manual."""

from collections.abc import Iterable, Mapping
from pathlib import Path

ROOT = Path(__file__).parents[1]


def filled(page: Path, parts: Mapping[str, str]) -> str:
    """The page's text, with each part between its `<!-- name -->` and the next `<!-- end -->`."""
    text = page.read_text("utf-8")
    for name, part in parts.items():
        before, start, rest = text.partition(f"<!-- {name} -->")
        _, end, after = rest.partition("<!-- end -->")
        if not end:
            raise ValueError(f"{page.name} has no place marked <!-- {name} -->")
        text = f"{before}{start}\n\n{part}\n\n{end}{after}"
    return text


def fill(page: Path, parts: Mapping[str, str]) -> None:
    page.write_text(filled(page, parts), "utf-8")


def table(header: Iterable[str], alignment: str, rows: Iterable[Iterable[object]]) -> str:
    """In Markdown. `alignment` has an "l" or an "r" for each column."""
    rule = ["--:" if side == "r" else "---" for side in alignment]
    return "\n".join(f"| {' | '.join(map(str, row))} |" for row in (header, rule, *rows))
