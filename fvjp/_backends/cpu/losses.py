"""The gradients of `linear_cross_entropy` under `vmap`, without a second pass over the logits."""

import jax
import jax.numpy as jnp
from jax import Array, lax

from fvjp._jax import everywhere
from fvjp._ops.losses.logit_blocks import (
    Options,
    Rows,
    Shared,
    block_gradients,
    shared_gradients,
    weighted_blocks,
)


@shared_gradients.implement("cpu", shards=True)
def _(
    g: Array, expected: Array, early: Shared, rows: Rows, shared: Shared, *, options: Options
) -> Shared:
    """A sum or mean over the examples gives a multiple of the expected cotangent."""
    factors, blocks = g / expected, weighted_blocks(rows, g)
    as_expected = everywhere(
        abs(factors - factors[0]) <= 4 * jnp.finfo(g.dtype).eps * abs(factors[0])
    )

    def step(i: Array, sums: Shared) -> Shared:
        terms = block_gradients(jax.tree.map(lambda x: x[i], blocks), shared, options)[2]
        return jax.tree.map(lambda total, term: jnp.where(i, total, 0) + term, sums, terms)

    # A loop that may be empty works in the early gradient's memory. A `cond` would not.
    sums = lax.fori_loop(0, jnp.where(as_expected, 0, len(blocks[1])), step, early)
    return jax.tree.map(lambda total: jnp.where(as_expected, factors[0], 1) * total, sums)
