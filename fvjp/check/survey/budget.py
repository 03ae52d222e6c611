"""How long the search may take."""

import time

from fvjp._jax.jaxprs import Cost

SMALL = Cost(equations=750, entries=1 << 20)
SECONDS_IF_SMALL, SECONDS_IF_LARGE = 8.0, 30.0


class Clock:
    """Counts neither the time lost to other processes, nor that of each core apart."""

    def __init__(self) -> None:
        self._wall, self._processor = time.perf_counter(), time.process_time()

    @property
    def seconds(self) -> float:
        return min(time.perf_counter() - self._wall, time.process_time() - self._processor)


def default_budget(cost: Cost) -> float:
    is_small = cost.equations <= SMALL.equations and cost.entries <= SMALL.entries
    return SECONDS_IF_SMALL if is_small else SECONDS_IF_LARGE
