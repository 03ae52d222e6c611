"""Distances between pairs of rows."""

import jax.numpy as jnp
from jax import Array

from fvjp._core import op, real_dtype, require_at_most, require_floating, result_type, rule, wide
from fvjp._ops.elementwise.arithmetic import add, sub
from fvjp._ops.elementwise.operands import factor, joined
from fvjp._ops.reductions.distances import cdist_backward, vector_norm

_MOST_ROWS = 1 << 15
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


def _pairs(n: int) -> tuple[Array, Array]:
    """The two rows of each pair. As a constant, this table would grow the program with `n²`."""
    count = n * (n - 1) // 2
    left = count - 1 - jnp.arange(count, dtype=jnp.int32)
    # The last `rows` first rows have `rows·(rows + 1)/2` pairs. The root is that or one more.
    rows = jnp.sqrt(2 * left.astype(jnp.float32)).astype(jnp.int32)
    rows -= rows * (rows + 1) // 2 > left
    return n - 2 - rows, n - 1 - (left - rows * (rows + 1) // 2)


@rule
def _pdist(x: Array, *, p: float) -> Array:
    first, second = _pairs(x.shape[0])
    return vector_norm(x.take(first, 0, mode="clip") - x.take(second, 0, mode="clip"), p, 1)


@_pdist.backward
def _(g: Array, y: Array, x: Array, *, p: float) -> Array:
    first, second = _pairs(x.shape[0])
    zeros = jnp.zeros_like(y, shape=(x.shape[0],) * 2)
    g, y = (zeros.at[first, second].add(part) for part in (g, y))
    return cdist_backward(g + g.T, y + y.T, x, x, p=p)[0]


@op
def pdist(input: Array, p: float = 2.0) -> Array:
    """The `p`-norm distance between each row of `input` and each later one, as one vector.

    Backward: that of `cdist`.
    """
    require_floating(input=input)
    if input.ndim != 2:
        raise ValueError(f"input must be a matrix, not of shape {input.shape}")
    if p < 0:
        raise ValueError(f"p must not be negative, but it is {p}")
    require_at_most(_MOST_ROWS, "the number of rows", input.shape[0])
    if input.shape[0] < 2:
        return jnp.zeros_like(input, shape=0)
    return _pdist(wide(input), p=p if input.shape[1] else 1).astype(input.dtype)
