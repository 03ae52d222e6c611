"""Medians."""

from functools import partial

import jax.numpy as jnp

from benchmarks.ops.calls import ROWS, case, shapes, workload
from benchmarks.workload import Random, Shape, Workload, label, normal


def median(rng: Random, shape: Shape) -> Workload:
    """Of each row, or of a vector with no `dim`. `jnp.median` would average the middle two."""
    return workload(
        label(shape),
        "median",
        lambda op, x: op(x, -1).values if len(shape) > 1 else op(x),
        partial(jnp.quantile, q=0.5, axis=-1, method="lower"),
        (normal(rng, *shape),),
        compiles=False,
    )


# Not in bfloat16, whose many ties each library's gradient settles in its own way.
CASES = {
    "median": case(
        "statistics",
        median,
        shapes((512, 1024), (65536, 9), (1_000_001,)),
        tiny=(ROWS,),
        dtypes=("float32",),
    ),
}
