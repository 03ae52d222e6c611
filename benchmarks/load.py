"""Whether other processes leave the machine free. Under load, PyTorch's spinning threads make it
look several times slower than it is."""

import time
from collections.abc import Callable
from functools import partial
from typing import TypeVar

import psutil

from benchmarks.jobs import Failure

T = TypeVar("T")

MOST_LOAD = 0.15
"""The cores, of every two that the machine has, which other processes may keep busy."""


class Busy(Failure):
    pass


def _others_seconds() -> float:
    times = psutil.cpu_times()._asdict()
    busy = sum(times.get(kind, 0) for kind in ("user", "nice", "system", "steal"))
    return busy - time.process_time()


def undisturbed(work: Callable[[], T], attempts: int = 1) -> T:
    """The result of the first attempt at `work` during which other processes were idle."""
    for _ in range(attempts):
        start, before = time.perf_counter(), _others_seconds()
        result = work()
        # The system counts in hundredths of a second, which say little about a short while.
        load = (_others_seconds() - before) / max(time.perf_counter() - start, 0.5)
        if load <= MOST_LOAD * psutil.cpu_count() / 2:
            return result
    raise Busy(
        f"the machine is busy: other processes use {load:.1f} of its {psutil.cpu_count()} cores. "
        "--busy times all the same, and stores nothing"
    )


def wait_until_idle(most_seconds: int) -> None:
    undisturbed(partial(time.sleep, 0.5), attempts=2 * most_seconds)
