"""Distances between pairs of rows."""

import jax.numpy as jnp
import numpy as np
from jax import Array

from fvjp._core import op, real_dtype, require_at_most, require_floating, result_type, wide
from fvjp._ops.elementwise.arithmetic import add, sub
from fvjp._ops.elementwise.operands import factor, joined
from fvjp._ops.indexing.addressing import Layout
from fvjp._ops.indexing.gathering import take
from fvjp._ops.reductions.distances import cdist, vector_norm

_MOST_ROWS = 1 << 16
"""Their pairs can be counted in 32 bits."""


@op(complex=True)
def pairwise_distance(
    x1: Array, x2: Array, p: float = 2.0, eps: Array | float = 1e-6, keepdim: bool = False
) -> Array:
    """The `p`-norm of `x1 − x2 + eps` over the last dim.

    Backward: that of `vector_norm`.
    """
    gap = sub(*map(wide, joined(x1=x1, x2=x2, floating=True)))
    distance = vector_norm(add(gap, factor("eps", eps, gap)), p, -1, keepdim)
    return distance.astype(real_dtype(result_type(x1, x2, floating=True)))


@op
def pdist(input: Array, p: float = 2.0) -> Array:
    """The `p`-norm distance between each row of `input` and each later one, as one vector.

    Backward: that of `cdist`.
    """
    require_floating(input=input)
    if input.ndim != 2:
        raise ValueError(f"input must be a matrix, not of shape {input.shape}")
    n = input.shape[0]
    require_at_most(_MOST_ROWS, "the number of rows", n)
    later = np.arange(n)[::-1]
    pairs, ends = later.sum(), jnp.asarray(later.cumsum())
    # Counted out on the device: as a constant, the table would grow the program with n².
    first = jnp.repeat(jnp.arange(n), later, total_repeat_length=pairs)
    second = n - (ends[first] - jnp.arange(pairs))
    x = wide(input)
    return take(cdist(x, x, p), jnp.stack([first, second], -1), Layout((0, 1))).astype(input.dtype)
