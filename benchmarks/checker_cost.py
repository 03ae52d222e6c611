"""How the time and memory of `fvjp.compare` grow with the number of inputs.

python -m benchmarks.checker_cost
"""

import multiprocessing
import resource
import time

import jax

import fvjp
from benchmarks.checker_rules.entry import normal

SIZES = {"10²": 1, "10⁵": 1000, "10⁶": 10_000}
FUNCTIONS = {
    "layer_norm": lambda x: fvjp.layer_norm(x, (100,)),
    "amax": lambda x: fvjp.amax(x, 1),
}


def measure(name: str, rows: int) -> str:
    """One check of a rows x 100 array, compilation included."""
    x = jax.device_put(normal(rows, 100))
    start = time.perf_counter()
    assert fvjp.compare(FUNCTIONS[name], x).ok
    seconds = time.perf_counter() - start
    return f"{seconds:.1f} s, {resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e3:.0f} MB"


def main() -> None:
    print(f"| inputs | {' | '.join(SIZES)} |\n|---|{'--:|' * len(SIZES)}")
    # A process for each, since peak memory never falls.
    with multiprocessing.get_context("spawn").Pool(1, maxtasksperchild=1) as pool:
        for name in FUNCTIONS:
            cells = [pool.apply(measure, (name, rows)) for rows in SIZES.values()]
            print(f"| `{name}` | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
