"""A contestant that computes something else must not be timed."""

from collections.abc import Mapping
from typing import Any

import jax.numpy as jnp
import numpy as np

from benchmarks.jax_runs import started
from benchmarks.jobs import Failure
from benchmarks.workload import Program, Run, Workload

ROUNDING_FACTOR = 3
"""In half precision, fvjp's error against float32 may be this many times the oracle's own."""


class WrongResult(Failure):
    pass


def start(workload: Workload, name: str, dtype: str) -> Run:
    run = workload.contestants[name](dtype)
    return started(run) if isinstance(run, Program) else run


def checked_runs(workload: Workload, dtype: str, names: list[str]) -> dict[str, Run]:
    """These contestants, compiled and warm, once their results have been found to agree."""
    runs = {name: start(workload, name, dtype) for name in names}
    if workload.oracle is None:
        return runs
    oracle = (runs.get(workload.oracle) or start(workload, workload.oracle, dtype)).results
    if dtype == "float32":
        _require(runs, oracle, np.full(2, workload.tolerance), workload)
    else:
        # The peers round in ways of their own, so they are held to float32's results alone.
        exact = start(workload, workload.oracle, "float32").results
        rounding = _errors(oracle, exact, workload.negligible) + float(jnp.finfo(dtype).eps)
        allowed = np.maximum(ROUNDING_FACTOR * rounding, workload.tolerance)
        _require({"fvjp": runs["fvjp"]}, exact, allowed, workload)
    return runs


def _require(runs: Mapping[str, Run], wanted: list[Any], allowed: Any, workload: Workload) -> None:
    for name, run in runs.items():
        errors = _errors(run.results, wanted, workload.negligible)
        for what, error, most in zip(("result", "gradient"), errors, allowed):
            if not error <= most:
                raise WrongResult(
                    f"{name}'s {what} is off by {error:.2g}, and {most:.2g} is allowed"
                )


def _errors(got: list[Any], wanted: list[Any], negligible: float) -> Any:
    """Of the first array and of the worst other, each relative in its Euclidean norm."""
    if [a.shape for a in got] != [b.shape for b in wanted]:
        return np.full(2, np.inf)
    gaps = np.array([_norm(a.astype(b.dtype) - b) for a, b in zip(got, wanted)])
    sizes = np.array([_norm(b) for b in wanted])
    sizes[1:] = np.maximum(sizes[1:], negligible * sizes[1:].max(initial=0))
    errors = gaps / np.maximum(sizes, np.finfo(np.float32).tiny)
    return np.array([errors[0], errors[1:].max(initial=0)])


def _norm(x: Any) -> float:
    # Not `linalg.norm`, which would start BLAS's threads: a third pool that spins.
    return float(np.sqrt(np.square(np.abs(x)).sum(dtype=np.float64)))
