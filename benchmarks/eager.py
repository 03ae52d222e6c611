"""What one call on a small array costs outside `jit`."""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

import fvjp
from benchmarks.runs import check
from benchmarks.timing import in_turns
from benchmarks.workload import Row, Settings

CALLS_AT_ONCE = 50
"""Dispatch is asynchronous, so a loop waits only for its last result."""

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


def _repeat(call: Call, x: Any, indices: Any) -> None:
    for _ in range(CALLS_AT_ONCE):
        y = call(x, indices)
    jax.block_until_ready(y)


def measure(settings: Settings) -> list[Row]:
    x = jnp.asarray(np.random.default_rng(0).standard_normal((8, 8)), settings.dtype)
    indices = jnp.array([5, 0, 5])
    rows = []
    for name, (ours, theirs) in CALLS.items():
        versions = {
            "fvjp": (ours, x, indices),
            "tensor": (ours, fvjp.Tensor(x), indices),
            "jax": (theirs, x, indices),
        }
        results = {key: np.asarray(f(*args), np.float64) for key, (f, *args) in versions.items()}
        for key in ("fvjp", "tensor"):
            check(name, [results[key]], [results["jax"]], 8 * float(jnp.finfo(x.dtype).eps))
        loops = {key: partial(_repeat, *version) for key, version in versions.items()}
        seconds = in_turns(loops, settings.turns or 3)
        rows.append({"size": name, "seconds": {k: t / CALLS_AT_ONCE for k, t in seconds.items()}})
    return rows
