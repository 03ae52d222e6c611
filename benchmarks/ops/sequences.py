"""Ops on sequences of indices: the CTC loss and bags of embeddings."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from benchmarks.ops.calls import case, workload
from benchmarks.workload import Random, Shape, Workload, label, normal


def ctc_loss(rng: Random, shape: Shape, longest: int) -> Workload:
    """From logits, since optax takes those, and PyTorch's gradient is right only for them."""
    frames, batch, classes = shape
    targets = rng.integers(1, classes, (batch, longest))
    lengths = [rng.integers(most * 3 // 4, most + 1, batch) for most in (frames, longest)]

    def call(log_softmax: Callable[..., Any], loss: Callable[..., Any], x: Any, *rest: Any) -> Any:
        return loss(log_softmax(x, 2), *rest, reduction="none")

    def in_jax(x: Array, targets: Array, input_lengths: Array, target_lengths: Array) -> Array:
        import optax

        is_past_input = jnp.arange(frames) >= input_lengths[:, None]
        is_past_target = jnp.arange(longest) >= target_lengths[:, None]
        paddings = [mask.astype(x.dtype) for mask in (is_past_input, is_past_target)]
        return optax.ctc_loss(x.swapaxes(0, 1), paddings[0], targets, paddings[1])

    return workload(
        f"{label(shape)}, {longest} labels",
        ("log_softmax", "ctc_loss"),
        call,
        in_jax,
        (normal(rng, *shape),),
        (targets, *lengths),
        # Over hundreds of frames, the peers' float32 gradients keep three digits.
        tolerance=1e-3,
        compiles=False,
    )


def embedding_bag(rng: Random, table: Shape, bags: int, length: int, is_ragged: bool) -> Workload:
    """Means of bags of `length` indices, or of that many on average."""
    indices = rng.integers(table[0], size=(bags, length))
    offsets = np.sort([0, *rng.choice(indices.size - 1, bags - 1, replace=False) + 1])

    def in_jax(weight: Array, indices: Array, offsets: Array | None = None) -> Array:
        if offsets is None:
            return weight[indices].mean(1)
        counts = jnp.diff(offsets, append=indices.size)
        members = jnp.repeat(jnp.arange(bags), counts, total_repeat_length=indices.size)
        sums = jax.ops.segment_sum(weight[indices], members, bags, indices_are_sorted=True)
        return sums / counts[:, None].astype(sums.dtype)

    return workload(
        f"{label(table)}, {bags} bags of {'about ' * is_ragged}{length}",
        "embedding_bag",
        lambda op, weight, indices, *offsets: op(indices, weight, *offsets),
        in_jax,
        (normal(rng, *table),),
        (indices.ravel(), offsets) if is_ragged else (indices,),
        compiles=False,
    )


CASES = {
    "ctc_loss": case(
        "scientific",
        ctc_loss,
        [((500, 32, 32), 100), ((200, 8, 5000), 30), ((41, 257, 37), 9)],
        tiny=((7, 2, 4), 2),
        dtypes=("float32",),
    ),
    "embedding_bag": case(
        "scientific",
        embedding_bag,
        [
            ((100_000, 64), 2048, 50, True),
            ((30_000, 128), 512, 64, False),
            ((997, 19), 61, 7, True),
        ],
        tiny=((7, 3), 3, 2, True),
        dtypes=("float32",),
    ),
}
