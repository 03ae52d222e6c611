"""Reductions, running products and sorting."""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from benchmarks.ops.calls import IMAGE, ROWS, case, shapes, with_options, workload
from benchmarks.workload import Random, Shape, Workload, label, normal


def along(name: str, plain: Callable[..., Any], spread: float = 1) -> Callable[..., Workload]:
    """An op over `dim`, of entries around 1. A small `spread` keeps a long product finite."""

    def build(rng: Random, shape: Shape, dim: int | Shape) -> Workload:
        x = 1 + spread * normal(rng, *shape)
        size = f"{label(shape)}, dim {dim}"
        return workload(size, name, with_options(dim=dim), partial(plain, axis=dim), (x,))

    return build


def sort(rng: Random, shape: Shape) -> Workload:
    return workload(
        label(shape),
        "sort",
        lambda op, x: op(x, stable=True).values,
        jnp.sort,
        (normal(rng, *shape),),
        compiles=False,
    )


def topk(rng: Random, shape: Shape, k: int) -> Workload:
    # Zipf's law: no ties among the largest even in bfloat16, since PyTorch leaves their order open.
    x = 1 / (1 + rng.random(shape).argsort(-1).astype(np.float32))
    return workload(
        f"{label(shape)}, k {k}",
        "topk",
        lambda op, x: op(x, k).values,
        lambda x: jax.lax.top_k(x, k)[0],
        (x,),
        compiles=False,
    )


_REDUCED = [((4096, 1024), -1), ((16, 256, 28, 28), (2, 3)), ((37, 1021, 67), 1)]

CASES = {
    "amax": case("reductions", along("amax", jnp.max), _REDUCED, tiny=(IMAGE, (2, 3))),
    "var": case(
        "reductions", along("var", partial(jnp.var, ddof=1)), _REDUCED, tiny=(IMAGE, (2, 3))
    ),
    "prod": case(
        "reductions",
        along("prod", jnp.prod, spread=0.02),
        [((2048, 1024), -1), ((32768, 32), -1), ((37, 251, 67), 1)],
        tiny=(IMAGE, 1),
    ),
    "cumprod": case(
        "reductions",
        along("cumprod", jnp.cumprod, spread=0.02),
        [((4096, 192), -1), ((512, 2048), -1), ((37, 251, 67), 1)],
        tiny=(IMAGE, 1),
    ),
    "sort": case("reductions", sort, shapes((256, 1024), (8, 32000), (1531, 101)), tiny=(ROWS,)),
    "topk": case(
        "reductions", topk, [((64, 32000), 50), ((8192, 64), 8), ((591, 1001), 5)], tiny=(ROWS, 3)
    ),
}
