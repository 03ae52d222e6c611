"""Ops that bring every element of one tensor together with those of others, and the way back."""

import math
from collections.abc import Sequence

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from fvjp._core import MOST_STEPS, broadcast_shapes, broadcasts_to, op, require_at_most
from fvjp._ops.indexing.addressing import Layout
from fvjp._ops.indexing.gathering import take
from fvjp._ops.reductions import sums
from fvjp._ops.shapes.pieces import stack
from fvjp._ops.shapes.rearranging import ravel
from fvjp._ops.shapes.repeating import meshgrid
from fvjp._ops.shapes.reshaping import expanded, reshaped


@op(method="none", complex=True)
def broadcast_tensors(*tensors: Array) -> tuple[Array, ...]:
    """The tensors, broadcast to one shape.

    Backward: that of `broadcast_to`.
    """
    shape = broadcast_shapes(**{f"tensor {i}": x for i, x in enumerate(tensors)})
    return tuple(expanded(x, shape) for x in tensors)


@op(name="Tensor.sum_to_size", method="sizes", overflow="marked", complex=True)
def sum_to_size(input: Array, size: Sequence[int]) -> Array:
    """Undo a broadcast from `size`, by summing over the added and the stretched dims.

    Backward: `g`, broadcast.
    """
    if not broadcasts_to(tuple(size), input.shape):
        raise ValueError(f"size {size} does not broadcast to input of shape {input.shape}")
    padded = (None,) * (input.ndim - len(size)) + tuple(size)
    dims = [dim for dim, wanted in enumerate(padded) if wanted != input.shape[dim]]
    return reshaped(sums.sum(input, dims), size) if dims else input


@op(method="none", complex=True)
def cartesian_prod(*tensors: Array) -> Array:
    """A row for each way to pick one element from every vector. One vector stays as it is.

    Backward: that of `broadcast_to`.
    """
    if not tensors or any(x.ndim != 1 for x in tensors):
        raise ValueError(f"expected vectors, not shapes {[x.shape for x in tensors]}")
    return stack([*map(ravel, meshgrid(tensors))], 1) if len(tensors) > 1 else tensors[0]


def _subsets(n: int, r: int, count: int) -> Array:
    """The `count` increasing rows of `r` numbers below `n`, in lexicographic order.

    A row's place, counted from the end, is `C(c₁, r) + C(c₂, r − 1) + ...` for just one falling
    sequence `c`, and the row is `n − 1 − c`.
    """
    # Entry `[k, j]` is `C(j + k − 1, k)`, so none is larger than `count`.
    binomials = [np.arange(n - r + 1)]
    for _ in range(r - 1):
        binomials.append(np.cumsum(binomials[-1]))

    def next_number(place: Array, row: Array) -> tuple[Array, Array]:
        j = jnp.searchsorted(row, place, side="right") - 1
        return place - row[j], j

    places = jnp.arange(count, dtype=jnp.int32)[::-1]
    _, found = lax.scan(next_number, places, jnp.asarray(np.stack(binomials[::-1]), np.int32))
    return n - r + jnp.arange(r) - found.T


@op(complex=True)
def combinations(input: Array, r: int = 2, with_replacement: bool = False) -> Array:
    """A row for each choice of `r` elements of a vector, in the order of `itertools`.

    Backward: `g`, added where it was read from.
    """
    if input.ndim != 1:
        raise ValueError(f"input must be a vector, not of shape {input.shape}")
    if r < 0:
        raise ValueError(f"r must not be negative, but it is {r}")
    require_at_most(MOST_STEPS, "r", r)
    n = len(input) + (r - 1) * with_replacement
    if r == 0 or r > n:
        return jnp.zeros_like(input, shape=(0, r) if r else (0,))
    # C(n, k) ≥ 2ᵏ up to the middle, so a larger k is past the limit too, and is not worked out.
    count = math.comb(n, min(r, n - r, MOST_STEPS.bit_length()))
    if count * r > MOST_STEPS:
        raise ValueError(
            f"the choices of {r} of {len(input)} elements are past fvjp's limit of 2^28"
        )
    index = _subsets(n, r, count) - jnp.arange(r) * with_replacement
    return take(input, index[..., None], Layout((0,)))
