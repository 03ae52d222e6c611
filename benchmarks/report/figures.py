"""What is derived from a row. A figure that the row does not have is `None`."""

from collections.abc import Iterable

from benchmarks.jobs import PYTORCHS, Row


def where(rows: Iterable[Row], **fields: str) -> list[Row]:
    return [row for row in rows if fields.items() <= row.items()]


def best_pytorch(row: Row) -> str | None:
    return min(
        (way for way in PYTORCHS if way in row["seconds"]), key=row["seconds"].get, default=None
    )


def ratio(row: Row, kind: str, of: str | None, to: str) -> float | None:
    figures = row.get(kind, {})
    return figures[of] / figures[to] if of in figures and figures.get(to) else None


def speedup(row: Row, over: str) -> float | None:
    """A peer's time over fvjp's. `best` is the fastest way to run PyTorch."""
    return ratio(row, "seconds", best_pytorch(row) if over == "best" else over, "fvjp")


def cost(row: Row, kind: str) -> float | None:
    """fvjp's over plain JAX's."""
    return ratio(row, kind, "fvjp", "jax")


def distance(row: Row, *floors: str) -> float | None:
    """fvjp's time over the longest of these floors."""
    least = max(row.get("floor", {}).get(floor, 0) for floor in floors)
    return row["seconds"]["fvjp"] / least if least else None


def times(factor: float | None) -> str:
    return "" if factor is None else f"{factor:.2f}×"


def digits(x: float | None, unit: float) -> str:
    if x is None:
        return "–"
    x /= unit
    return f"{x:.0f}" if x >= 100 or x == 0 else f"{x:.1f}" if x >= 10 else f"{x:.2f}"
