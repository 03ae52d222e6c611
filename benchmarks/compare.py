"""Measures a case in all three libraries."""

from benchmarks import machine
from benchmarks.runs import checked_runs
from benchmarks.timing import in_turns
from benchmarks.workload import Case, Row, Settings, Workload


def measure(case: Case, settings: Settings) -> list[Row]:
    sizes = [case.tiny] if settings.tiny else case.sizes
    if settings.size is not None and len(sizes) > 1:
        sizes = [sizes[settings.size - 1]]
    return [_row(case.at(size), settings.dtype, settings.turns or case.turns) for size in sizes]


def _row(workload: Workload, dtype: str, turns: int) -> Row:
    runs, pytorch = checked_runs(workload, dtype)
    limits = machine.limits(dtype)
    return {
        "size": workload.size,
        "seconds": in_turns({**runs, "torch": pytorch}, turns),
        "compile": {name: run.compile_seconds for name, run in runs.items()},
        "temporary": {name: run.temporary_bytes for name, run in runs.items()},
        "saved": {name: run.saved_bytes() for name, run in runs.items()}
        | {"torch": pytorch.saved_bytes},
        "floor": {
            "products": workload.flops / limits.flops_per_second,
            "memory": runs["fvjp"].least_bytes_moved() / limits.bytes_per_second,
        },
    }
