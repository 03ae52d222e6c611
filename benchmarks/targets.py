"""What fvjp aims for, and whether the figures meet it."""

import statistics
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial

from benchmarks.ops import CASES
from benchmarks.steps import STEPS
from benchmarks.tables import Figures, Table, ratio, speedup
from benchmarks.workload import Row

LIBRARIES = {"jax": "JAX", "torch": "PyTorch"}
OPS_MEAN = {"jax": 2.5, "torch": 1.2}
OPS_WORST = {"jax": 0.9, "torch": 0.5}
STEP_SPEED = {
    "resnet18": {"jax": 1.3, "torch": 1.0},
    "distilgpt2": {"jax": 1.5, "torch": 1.0},
    "digits": {"jax": 1.0},
}
STEP_MEMORY = {"resnet18": 0.7, "distilgpt2": 0.35}
SAME_COST = 1.1
"""How far two costs may be apart and still count as the same."""


@dataclass(frozen=True)
class Target:
    what: str
    measured: float
    bound: float
    is_a_floor: bool

    @property
    def met(self) -> bool:
        return self.measured >= self.bound if self.is_a_floor else self.measured <= self.bound


def _at_least(bound: float, what: str, measured: float) -> Target:
    return Target(what, measured, bound, is_a_floor=True)


def _at_most(bound: float, what: str, measured: float) -> Target:
    return Target(what, measured, bound, is_a_floor=False)


def _ops(figures: Figures) -> Iterator[Target]:
    rows = {f"{name} at {row['size']}": row for name in CASES for row in figures.get(name, [])}
    for library, title in LIBRARIES.items() if rows else ():
        each = {case: speedup(row, library) for case, row in rows.items()}
        mean, worst = statistics.geometric_mean(each.values()), min(each, key=each.__getitem__)
        what = f"Ops' speed vs {title}"
        yield _at_least(OPS_MEAN[library], f"{what}, geometric mean of {len(each)} sizes", mean)
        yield _at_least(OPS_WORST[library], f"{what}, the worst: {worst}", each[worst])


def _steps(figures: Figures) -> Iterator[Target]:
    for name in STEPS:
        for row in figures.get(name, []):
            for library, bound in STEP_SPEED[name].items():
                what = f"{name}: speed vs {LIBRARIES[library]}"
                yield _at_least(bound, what, speedup(row, library))
            if name in STEP_MEMORY:
                memory = ratio(row["temporary"], "fvjp", "jax")
                yield _at_most(STEP_MEMORY[name], f"{name}: temporary memory vs JAX", memory)
            yield _at_most(2, f"{name}: compile time vs JAX", ratio(row["compile"], "fvjp", "jax"))


def _worst(bound: float, what: str, rows: list[Row], cost: Callable[[Row], float]) -> Target:
    row = max(rows, key=cost)
    return _at_most(bound, f"{what}, the worst: {row['size']}", cost(row))


def _growth(figures: Figures) -> Iterator[Target]:
    for name, what, bound in (
        ("tenfold_batch", "at ten times the batch", 10),
        ("grad_of_vmap", "of `grad(vmap(model))` vs batched", SAME_COST),
    ):
        if rows := figures.get(name):
            yield _worst(bound, f"Time {what}", rows, partial(_change, "seconds"))
            yield _worst(bound, f"Memory {what}", rows, partial(_change, "temporary"))
    for name, what in (
        ("attention_memory", "Attention's memory at {} times the length"),
        ("linear_cross_entropy_memory", "`linear_cross_entropy`'s at {} times tokens and words"),
    ):
        if rows := figures.get(name):
            scale = rows[-1]["scale"] // rows[0]["scale"]
            ends = {"before": rows[0]["temporary"]["fvjp"], "after": rows[-1]["temporary"]["fvjp"]}
            yield _at_most(scale, what.format(scale), ratio(ends, "after", "before"))


def _change(kind: str, row: Row) -> float:
    return ratio(row[kind], "after", "before")


def _eager(figures: Figures) -> Iterator[Target]:
    if rows := figures.get("eager"):
        what = "An eager call's cost vs `jnp`"
        yield _worst(2, what, rows, lambda row: ratio(row["seconds"], "fvjp", "jax"))


def verdicts(figures: Figures) -> Table:
    rows = [
        [
            target.what,
            f"{'≥' if target.is_a_floor else '≤'} {target.bound:g}×",
            f"{target.measured:.2f}×",
            "met" if target.met else "**missed**",
        ]
        for section in (_steps, _ops, _growth, _eager)
        for target in section(figures)
    ]
    return Table(["what", "target", "measured", "verdict"], rows)
