"""The layers that are mostly matrix products."""

import math
from functools import partial

from benchmarks.libraries import in_jax
from benchmarks.ops.calls import IMAGE, ROWS, case, shapes, with_options, workload
from benchmarks.workload import Random, Shape, Workload, label, normal


def linear(rng: Random, shape: Shape, out: int) -> Workload:
    return workload(
        f"{label(shape)} to {out}",
        "linear",
        with_options(),
        lambda x, w, b: x @ w.T + b,
        (normal(rng, *shape), normal(rng, out, shape[-1]), normal(rng, out)),
        flops=6 * math.prod(shape) * out,
        compiles=False,
    )


def attention(rng: Random, shape: Shape) -> Workload:
    return workload(
        label(shape),
        "scaled_dot_product_attention",
        with_options(is_causal=True),
        partial(in_jax.scaled_dot_product_attention, is_causal=True),
        tuple(normal(rng, *shape) for _ in "qkv"),
        flops=6 * math.prod(shape) * shape[2],  # Six products, each over half of the scores.
        compiles=False,
    )


CASES = {
    "linear": case(
        "layers",
        linear,
        [((2, 512, 768), 3072), ((64, 4096), 1024), ((3, 197, 387), 1001)],
        tiny=(ROWS, 4),
    ),
    "attention": case(
        "layers",
        attention,
        shapes((1, 12, 1024, 64), (8, 8, 256, 64), (3, 5, 333, 48)),
        tiny=(IMAGE,),
    ),
}
