"""The gradients of `linear_cross_entropy` under `vmap`, without a second pass over the logits."""

import jax
import jax.numpy as jnp
from jax import Array, lax

from fvjp._jax import everywhere
from fvjp._ops.losses.head_rules import for_each_loss, shared_gradients
from fvjp._ops.losses.logit_blocks import Blocks, Options, Rows, Shared, block_gradients


@shared_gradients.implement("cpu", shards=True)
def _(
    g: Array, assumed: Array, early: Shared, rows: Rows, shared: Shared, *, options: Options
) -> Shared:
    factors, blocks = g / assumed, Blocks(rows.x)
    rounding = 4 * jnp.finfo(g.dtype).eps * abs(factors[0])
    as_assumed = everywhere(abs(factors - factors[0]) <= rounding)
    each = jax.tree.map(blocks.split, (for_each_loss(g, rows, shared), rows))

    def add_block(i: Array, sums: Shared) -> Shared:
        g, block = jax.tree.map(lambda x: x[i], each)
        # The first block overwrites the early gradient.
        sums = jax.tree.map(lambda total: jnp.where(i == 0, 0, total), sums)
        return block_gradients(g, block, shared, sums, options)[2]

    # A loop of no trips leaves the early gradient where it is. A `cond` would copy it.
    sums = lax.fori_loop(0, jnp.where(as_assumed, 0, blocks.count), add_block, early)
    return jax.tree.map(lambda total: jnp.where(as_assumed, factors[0], 1) * total, sums)
