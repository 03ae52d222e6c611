"""Times several functions in turns, so that a drifting machine treats them alike."""

import statistics
import time
from collections.abc import Callable, Mapping

TURN_SECONDS = 0.06
"""A turn repeats its call for this long. Slower calls run once a turn."""
LEAST_TURNS, MOST_TURNS, ENOUGH_SECONDS = 3, 9, 2
"""Unless told how many, the calls take turns until they have had this long together."""
_NAP_SECONDS = 0.004
_MOST_NAPS = 75
"""Intel's OpenMP spins for 200 ms; a thread that is busy for longer is not going to stop."""


def in_turns(
    calls: Mapping[str, Callable[[], object]], turns: int | None = None
) -> dict[str, float]:
    """The median seconds of each call. Each must be warm, and return only when its work is done."""
    names = list(calls)
    seconds: dict[str, list[float]] = {name: [] for name in names}
    end = time.perf_counter() + ENOUGH_SECONDS
    for turn in range(turns or MOST_TURNS) if names else ():
        if not turns and turn >= LEAST_TURNS and time.perf_counter() > end:
            break
        first = turn % len(names)
        for name in names[first:] + names[:first]:
            _wait_for_idle_threads()
            seconds[name].append(_one_turn(calls[name]))
    return {name: statistics.median(each) for name, each in seconds.items()}


def _one_turn(call: Callable[[], object]) -> float:
    seconds: list[float] = []
    end = time.perf_counter() + TURN_SECONDS
    while (start := time.perf_counter()) < end:
        call()
        seconds.append(time.perf_counter() - start)
    # The first call wakes the threads and fills the cache, so it counts only if it is alone.
    return statistics.median(seconds[1:] or seconds)


def _wait_for_idle_threads() -> None:
    """XLA's and PyTorch's workers spin after a call, on the cores that the next turn needs."""
    for _ in range(_MOST_NAPS):
        before = time.process_time()
        time.sleep(_NAP_SECONDS)
        if time.process_time() - before < _NAP_SECONDS / 10:
            return
