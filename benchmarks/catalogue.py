"""Finds the cases: the `CASES` of every module in `models/` and `ops/`, and the studies."""

import importlib
import pkgutil
from collections.abc import Iterator, Sequence
from functools import cache
from types import ModuleType

from benchmarks import eager, growth, models, ops
from benchmarks.jobs import Failure, Job
from benchmarks.workload import Case


def _modules() -> Iterator[ModuleType]:
    for package in (models, ops):
        for module in pkgutil.iter_modules(package.__path__, f"{package.__name__}."):
            yield importlib.import_module(module.name)
    yield from (growth, eager)


@cache
def families() -> dict[str, dict[str, Case]]:
    """The cases of each file."""
    return {m.__name__.rpartition(".")[2]: m.CASES for m in _modules() if hasattr(m, "CASES")}


@cache
def cases() -> dict[str, Case]:
    found: dict[str, Case] = {}
    for family in families().values():
        if repeated := found.keys() & family.keys():
            raise ValueError(f"there are two cases named {', '.join(sorted(repeated))}")
        found |= family
    return found


def of_ops() -> list[str]:
    files = {module.name for module in pkgutil.iter_modules(ops.__path__)}
    return [name for file, family in families().items() if file in files for name in family]


def listing() -> str:
    groups: dict[str, list[str]] = {}
    for name, case in cases().items():
        groups.setdefault(case.group, []).append(name)
    lines = [f"{group}: {', '.join(names)}" for group, names in groups.items()]
    return "\n".join([*lines, f"files: {', '.join(families())}"])


def named(word: str) -> list[str]:
    """The case of that name, or those of that group or file, or all that start with it."""
    if word in cases():
        return [word]
    found = [name for name, case in cases().items() if case.group == word]
    found = found or [*families().get(word, ())] or [n for n in cases() if n.startswith(word)]
    if not found:
        raise Failure(f"There is no case {word}. There are:\n{listing()}")
    return found


def plan(
    words: Sequence[str], sizes: Sequence[str], dtypes: Sequence[str], allocator: str
) -> list[Job]:
    """No words mean every case, and no sizes every size: with the default allocator, the main."""
    jobs = []
    for name in dict.fromkeys(name for word in words for name in named(word)) or cases():
        case = cases()[name]
        usual = [*case.sizes][:1] if allocator == "default" else case.sizes
        jobs += [
            Job(case.group, name, size, dtype, allocator)
            for dtype in dtypes
            for size in sizes or usual
            if dtype in case.dtypes and size in (*case.sizes, "tiny", "gpu")
        ]
    return jobs
