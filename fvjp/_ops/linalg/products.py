"""Products of vectors and of chains of matrices, and the matrices of a vector's powers."""

import math
from collections.abc import Sequence
from itertools import pairwise

import jax.numpy as jnp
from jax import Array

from fvjp._core import (
    MOST_STEPS,
    broadcast_shapes,
    canonical_dim,
    op,
    require_at_most,
    require_inexact,
    require_same_dtype,
)
from fvjp._jax import is_symbolic
from fvjp._ops.products import multilinear
from fvjp._ops.products.einsum import einsum
from fvjp._ops.products.matrices import matmul
from fvjp._ops.reductions.prod import cumprod
from fvjp._ops.shapes import diagonals


@op(name="linalg.cross", overflow="marked", complex=True)
def cross(input: Array, other: Array, *, dim: int = -1) -> Array:
    """`cross`, by default along the last dim.

    Backward: that of `cross`.
    """
    return multilinear.cross(input, other, dim)


@op(name="linalg.vecdot", complex=True)
def vecdot(x: Array, y: Array, *, dim: int = -1) -> Array:
    """`Σ conj(x)·y` along `dim` of the broadcast operands.

    Backward: `conj(g)·y` and `g·x`.
    """
    require_inexact(x=x, y=y)
    require_same_dtype(x=x, y=y)
    labels = range(len(broadcast_shapes(x=x, y=y)))
    summed = canonical_dim(dim, len(labels))
    of_x, of_y = (labels[len(labels) - v.ndim :] for v in (x, y))
    return einsum(x.conj(), of_x, y, of_y, [label for label in labels if label != summed])


def _cheapest_splits(sizes: Sequence[int]) -> dict[tuple[int, int], int]:
    """For each run of a chain of matrices with these sides, where to split it into two products."""
    count = len(sizes) - 1
    costs, splits = {(i, i + 1): 0 for i in range(count)}, {}
    for length in range(2, count + 1):
        for i in range(count - length + 1):
            k = i + length
            costs[i, k], splits[i, k] = min(
                (costs[i, j] + costs[j, k] + sizes[i] * sizes[j] * sizes[k], j)
                for j in range(i + 1, k)
            )
    return splits


@op(name="linalg.multi_dot", overflow="estimated", complex=True)
def multi_dot(tensors: Sequence[Array]) -> Array:
    """The product of a chain of matrices, in the cheapest order. Its ends may be vectors.

    Backward: that of `matmul`.
    """
    shapes = [x.shape for x in tensors]
    if len(shapes) < 2:
        raise ValueError(f"tensors must hold at least two, not {len(shapes)}")
    if {len(shapes[0]), len(shapes[-1])} - {1, 2} or any(len(s) != 2 for s in shapes[1:-1]):
        raise ValueError(
            f"tensors must be matrices, or vectors at the ends, not of shapes {shapes}"
        )
    if any(left[-1] != right[0] for left, right in pairwise(shapes)):
        raise ValueError(f"tensors of shapes {shapes} cannot be multiplied in a chain")
    require_same_dtype(**{f"tensors[{i}]": x for i, x in enumerate(tensors)})
    sides = [math.prod(shapes[0][:-1]), *(s[0] for s in shapes[1:]), math.prod(shapes[-1][1:])]
    splits = _cheapest_splits([MOST_STEPS if is_symbolic(side) else side for side in sides])

    def product(i: int, k: int) -> Array:
        return (
            tensors[i] if k == i + 1 else matmul(product(i, splits[i, k]), product(splits[i, k], k))
        )

    return product(0, len(tensors))


@op(name="linalg.vander", overflow="estimated", complex=True)
def vander(x: Array, N: int | None = None) -> Array:
    """The powers of `x` from 0 to `N − 1` in a new last dim. By default the result is square.

    Backward: that of `cumprod`.
    """
    x = jnp.atleast_1d(x)
    count = x.shape[-1] if N is None else N
    if count < 2:
        raise ValueError(f"N must be at least 2, not {count}")
    require_at_most(MOST_STEPS, "N", count)
    powers = cumprod(jnp.broadcast_to(x[..., None], (*x.shape, count - 1)), -1)
    return jnp.concatenate([jnp.ones_like(powers[..., :1]), powers], -1)


@op(name="linalg.diagonal", complex=True)
def diagonal(A: Array, *, offset: int = 0, dim1: int = -2, dim2: int = -1) -> Array:
    """`diagonal`, by default of the last two dims.

    Backward: that of `diagonal`.
    """
    return diagonals.diagonal(A, offset, dim1, dim2)
