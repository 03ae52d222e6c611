"""Losses."""

from benchmarks.libraries import in_jax
from benchmarks.ops.calls import LOGITS, ROWS, case, with_options, workload
from benchmarks.workload import Random, Shape, Workload, label, normal


def cross_entropy(rng: Random, shape: Shape) -> Workload:
    logits, labels = normal(rng, *shape), rng.integers(shape[1], size=shape[0])
    return workload(
        label(shape),
        "cross_entropy",
        with_options(),
        lambda x, labels: in_jax.cross_entropy(x, labels).astype(x.dtype),
        (logits,),
        (labels,),
    )


CASES = {
    "cross_entropy": case("layers", cross_entropy, LOGITS, tiny=(ROWS,)),
}
