"""Score `fvjp.compare` beside JAX's and PyTorch's checkers, on the same rules.

python -m benchmarks.checker_score
"""

import argparse
from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import numpy as np
import torch
from jax.test_util import check_grads
from rich.progress import track

from benchmarks.checker_rules.entry import Entry
from benchmarks.checker_rules.faulty import FAULTY
from benchmarks.checker_rules.shipped import FAULTS, TWINS
from benchmarks.checker_rules.sound import SOUND
from fvjp._jax import fill, is_float, pick
from fvjp.check import compare


def of_floats(entry: Entry, dtype: Any = None) -> tuple[Callable[..., list[Any]], list[Any]]:
    """The function from its float arrays to its float results, as the other checkers need it."""
    leaves, tree = jax.tree.flatten(entry.args)
    floats = [hasattr(leaf, "dtype") and is_float(leaf) for leaf in leaves]

    def f(*arrays: Any) -> list[Any]:
        results = entry.f(*jax.tree.unflatten(tree, fill(leaves, floats, arrays)))
        return [y for y in jax.tree.leaves(results) if is_float(y)]

    return f, [jax.numpy.asarray(x, dtype) for x in pick(leaves, floats)]


def by_compare(entry: Entry, search: bool = False) -> bool:
    return compare(entry.f, *entry.args, shapes=search, options=search).ok


def by_check_grads(entry: Entry, dtype: Any = None) -> None:
    f, arrays = of_floats(entry, dtype)
    check_grads(jax.jit(f), arrays, order=1, modes=["rev"])


def by_gradcheck(entry: Entry) -> None:
    f, arrays = of_floats(entry, np.float64)
    forward = jax.jit(lambda xs: jax.vjp(f, *xs))
    backward = jax.jit(lambda pullback, gs: pullback(gs))

    class Rule(torch.autograd.Function):
        @staticmethod
        def forward(ctx: Any, *xs: Any) -> tuple[Any, ...]:
            ys, ctx.pullback = forward([x.detach().numpy().copy() for x in xs])
            return tuple(torch.tensor(np.asarray(y)) for y in ys)

        @staticmethod
        def backward(ctx: Any, *gs: Any) -> tuple[Any, ...]:
            gradients = backward(ctx.pullback, [g.numpy().copy() for g in gs])
            return tuple(torch.tensor(np.asarray(gradient)) for gradient in gradients)

    inputs = [torch.tensor(np.asarray(x), requires_grad=True) for x in arrays]
    # The whole Jacobian, but where that would not fit in memory.
    torch.autograd.gradcheck(Rule.apply, inputs, fast_mode=sum(x.size for x in arrays) > 1000)


def passes(check: Callable[..., None], *args: Any, x64: bool = False) -> bool:
    try:
        with jax.enable_x64(x64):
            check(*args)
    except Exception:  # Whatever it raises, a test that called it would fail.
        return False
    return True


CHECKERS: dict[str, Callable[[Entry], bool]] = {
    "`fvjp.compare`": by_compare,
    "`check_grads`": lambda entry: passes(by_check_grads, entry),
    "`check_grads`, float64": lambda entry: passes(by_check_grads, entry, np.float64, x64=True),
    "`gradcheck`, float64": lambda entry: passes(by_gradcheck, entry, x64=True),
}


def print_table(
    title: str, catalogue: dict[str, dict[str, Entry]], sound: bool, verbose: bool
) -> None:
    rows = {}
    for kind, entries in catalogue.items():
        rows[kind] = np.array([len(entries), *[0] * len(CHECKERS)])
        for name, entry in track(entries.items(), kind, transient=True):
            right = [check(entry) == sound for check in CHECKERS.values()]
            rows[kind][1:] += right
            if verbose:
                print(f"{name}: wrongly judged by {pick(CHECKERS, [not r for r in right])}")
        jax.clear_caches()
    rows["**all**"] = np.sum(list(rows.values()), axis=0)
    print(f"| {title} | rules | {' | '.join(CHECKERS)} |\n|---|{'--:|' * (1 + len(CHECKERS))}")
    for kind, counts in rows.items():
        print(f"| {kind} | {' | '.join(map(str, counts))} |")
    print()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--verbose", action="store_true", help="give the verdicts on each rule")
    parser.add_argument("--search", action="store_true", help="try other shapes and options too")
    asked = parser.parse_args()
    search, verbose = asked.search, asked.verbose
    CHECKERS["`fvjp.compare`"] = partial(by_compare, search=search)
    # A callback that runs on another thread would not see `enable_x64`.
    jax.config.update("jax_cpu_enable_async_dispatch", False)
    print_table("faults found", FAULTY | (FAULTS if search else {}), False, verbose)
    print_table("sound rules passed", SOUND | (TWINS if search else {}), True, verbose)


if __name__ == "__main__":
    main()
