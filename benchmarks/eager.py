"""What one call on a small array costs outside `jit`."""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

import fvjp
from benchmarks.jobs import CALLS_AT_ONCE
from benchmarks.workload import Case, Random, Run, Workload, normal

Call = Callable[[Any, Any], Any]
"""Of a small matrix and a few indices."""

CALLS: dict[str, tuple[Call, Call]] = {
    "add": (lambda x, i: fvjp.add(x, x), lambda x, i: jnp.add(x, x)),
    "mul by a number": (lambda x, i: fvjp.mul(x, 2.0), lambda x, i: jnp.multiply(x, 2.0)),
    "exp": (lambda x, i: fvjp.exp(x), lambda x, i: jnp.exp(x)),
    "clamp": (lambda x, i: fvjp.clamp(x, -1.0, 1.0), lambda x, i: jnp.clip(x, -1.0, 1.0)),
    "sum": (lambda x, i: fvjp.sum(x, 1), lambda x, i: jnp.sum(x, 1)),
    "softmax": (lambda x, i: fvjp.softmax(x, dim=1), lambda x, i: jax.nn.softmax(x, axis=1)),
    "matmul": (lambda x, i: fvjp.matmul(x, x), lambda x, i: jnp.matmul(x, x)),
    "reshape": (lambda x, i: fvjp.reshape(x, (4, 16)), lambda x, i: jnp.reshape(x, (4, 16))),
    "cat": (lambda x, i: fvjp.cat([x, x]), lambda x, i: jnp.concatenate([x, x])),
    "index_select": (lambda x, i: fvjp.index_select(x, 0, i), lambda x, i: jnp.take(x, i, 0)),
}


def _started(call: Call, x: Any, box: Callable[[Any], Any], dtype: str) -> Run:
    x, indices = box(jnp.asarray(x, dtype)), jnp.array([5, 0, 5])

    def repeat() -> Any:
        for _ in range(CALLS_AT_ONCE):
            y = call(x, indices)
        return jax.block_until_ready(y)

    return Run(repeat, [np.asarray(repeat())])


def eager_call(rng: Random, name: str) -> Workload:
    (ours, theirs), x = CALLS[name], normal(rng, 8, 8)
    contestants = {
        "fvjp": partial(_started, ours, x, jnp.asarray),
        "tensor": partial(_started, ours, x, fvjp.Tensor),
        "jax": partial(_started, theirs, x, jnp.asarray),
    }
    return Workload(name, contestants, oracle="jax")


_SIZES = {str(number): (name,) for number, name in enumerate(CALLS, 1)}
CASES = {"eager_call": Case("dispatch", eager_call, _SIZES, ("index_select",), ("float32",))}
