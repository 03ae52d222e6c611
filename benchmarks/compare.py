"""Measures one job."""

import gc
from collections.abc import Callable
from dataclasses import asdict
from functools import cache, partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import psutil

from benchmarks import load, machine
from benchmarks.agreement import checked_runs
from benchmarks.catalogue import cases
from benchmarks.jobs import PEERS, Job, Row, Settings
from benchmarks.timing import in_turns


def measure(job: Job, settings: Settings) -> Row:
    machine.prepare()
    if job.allocator == "kept" and job.size != "tiny":
        _grow_heap()
    jax.clear_caches()  # Or an op traced for an earlier job would compile sooner.
    gc.collect()  # The last job's arrays go before this one's are made.
    case = cases()[job.case]
    workload = case.at(job.size)
    names = [name for name in workload.contestants if name in settings.peers or name not in PEERS]
    runs = checked_runs(workload, job.dtype, names)

    row: Row = asdict(job) | {"label": workload.size}
    for name, run in runs.items():
        for kind, cost in run.costs.items():
            row.setdefault(kind, {})[name] = cost
    if case.peak_memory:
        row["peak"] = dict.fromkeys(names)  # For the command to fill in, from other processes.
    calls = {name: run.call for name, run in runs.items() if run.call}
    row["seconds"] = _timed(partial(in_turns, calls, settings.turns), settings)
    if workload.flops or workload.elements_moved:
        rates = _rates(job.dtype, settings)
        moved = workload.elements_moved * jnp.dtype(job.dtype).itemsize
        row["rates"] = asdict(rates)
        row["floor"] = {"products": workload.flops / rates.flops, "memory": moved / rates.bytes}
    return row


@cache
def _grow_heap() -> None:
    """A heap that keeps its pages still grows now and then in a run's first steps, and such a step
    takes up to three times as long. This faults its pages in beforehand, for every contestant."""
    np.ones(min(6 << 30, psutil.virtual_memory().available // 2), np.uint8)


@cache
def _rates(dtype: str, settings: Settings) -> machine.Rates:
    return _timed(partial(machine.rates, dtype), settings)


def _timed(timing: Callable[[], Any], settings: Settings) -> Any:
    return timing() if settings.may_be_busy else load.undisturbed(timing, attempts=3)
