"""`linear_cross_entropy` in a few large blocks."""

import math
from operator import itemgetter

import jax
import jax.numpy as jnp
from jax import Array, lax

from fvjp._ops.losses.logit_blocks import (
    Blocks,
    Options,
    Rows,
    Shared,
    block_gradients,
    losses_and_gradients,
    no_gradients,
)

_BLOCK_LOGITS = 1 << 27
"""Half a gigabyte of them in float32."""
_MOST_UNROLLED = 8
"""Blocks. A loop spends about as many kernels again on its slices and its counter."""


@losses_and_gradients.implement("gpu", shards=True)
def _(g: Array, rows: Rows, shared: Shared, *, options: Options) -> tuple[Array, Rows, Shared]:
    *classes, features = shared.linear_weight.shape
    # Each block adds to the weight's whole gradient, so its logits should be no smaller than that.
    most_rows = max(_BLOCK_LOGITS // max(math.prod(classes), 1), features)
    blocks = Blocks(rows.x, most_rows)
    if blocks.count > _MOST_UNROLLED:
        return losses_and_gradients.formula(g, rows, shared, options=options, most_rows=most_rows)
    each: list[tuple[Array, Rows]] = []
    sums = no_gradients(shared)
    split = jax.tree.map(blocks.split, (g, rows))
    for index in range(blocks.count):
        block = jax.tree.map(itemgetter(index), split)
        if each:  # One block's logits at a time.
            block, each[-1], sums = lax.optimization_barrier((block, each[-1], sums))
        found, of_rows, sums = block_gradients(block[0], block[1], shared, sums, options)
        each.append((found, of_rows))
    found, of_rows = jax.tree.map(lambda *parts: blocks.join(jnp.stack(parts)), *each)
    return found, of_rows, sums
