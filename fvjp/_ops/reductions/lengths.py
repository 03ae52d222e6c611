"""The distance between two tensors, and a bound on the norms of slices."""

import jax.numpy as jnp
from jax import Array

from fvjp._core import (
    Shape,
    canonical_dim,
    op,
    poison,
    real_dtype,
    require_between,
    require_inexact,
    require_real,
    result_type,
    wide,
)
from fvjp._ops.elementwise.arithmetic import div, mul, sub
from fvjp._ops.elementwise.operands import joined
from fvjp._ops.reductions.distances import vector_norm

_MARGIN = 1e-7
"""PyTorch adds this to a norm that it divides by."""


@op(complex=True)
def dist(input: Array, other: Array, p: float = 2) -> Array:
    """The `p`-norm of `input − other`.

    Backward: that of `vector_norm`, so 0 between equal tensors.
    """
    a, b = joined(input=input, other=other)
    require_inexact(input=a)
    return vector_norm(sub(wide(a), wide(b)), p).astype(real_dtype(result_type(input, other)))


def shrunk(x: Array, p: float, dims: Shape, bound: Array | float) -> Array:
    """`x`, scaled down wherever its `p`-norm over `dims` is above `bound`."""
    norm = vector_norm(wide(x), p, dims, keepdim=True)
    is_long = norm > bound
    # Divided first, since the quotient of the bound and a huge norm may be subnormal.
    directions = div(wide(x), jnp.where(is_long, norm + _MARGIN, 1))
    return mul(directions, jnp.where(is_long, bound, 1).astype(norm.dtype)).astype(x.dtype)


@op(check=lambda maxnorm: require_between("maxnorm", maxnorm, 0), complex=True)
def renorm(input: Array, p: float, dim: int, maxnorm: Array | float) -> Array:
    """`input`, with each slice along `dim` scaled down to a `p`-norm of at most `maxnorm`.

    Backward: `g` for a slice that is left as it is, and else those of `div` and `vector_norm`.
    """
    require_inexact(input=input)
    require_real(maxnorm=maxnorm)
    if input.ndim < 2:
        raise ValueError(f"input must have at least 2 dims, not shape {input.shape}")
    if not p > 0:
        raise ValueError(f"p must be positive, not {p}")
    dim = canonical_dim(dim, input.ndim)
    if input.size == 0:
        return input
    y = shrunk(input, p, tuple(d for d in range(input.ndim) if d != dim), maxnorm)
    return poison(y, ~(jnp.asarray(maxnorm) >= 0))
