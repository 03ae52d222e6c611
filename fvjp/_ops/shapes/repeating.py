"""Ops that repeat elements."""

import operator
from collections.abc import Sequence
from typing import Literal

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from fvjp._core import (
    MOST_STEPS,
    Fault,
    Shape,
    broadcasts_to,
    canonical_dim,
    guarded,
    is_integer,
    op,
    require_at_most,
    require_same_dtype,
    staged,
)
from fvjp._jax import is_traced
from fvjp._ops.indexing.addressing import Layout, known
from fvjp._ops.indexing.gathering import take
from fvjp._ops.reductions import sums
from fvjp._ops.shapes.reshaping import expanded, replaced, reshaped


@op(method="sizes", complex=True)
def broadcast_to(input: Array, size: Sequence[int]) -> Array:
    """Add leading dims and stretch those of size 1. A size of -1 keeps the dim as it is.

    Backward: `g`, summed over the added and the stretched dims, in float32 for half precision.
    """
    added = len(size) - input.ndim
    shape = tuple(
        input.shape[dim - added] if wanted == -1 and dim >= added >= 0 else wanted
        for dim, wanted in enumerate(size)
    )
    if any(n < 0 for n in shape) or not broadcasts_to(input.shape, shape):
        raise ValueError(f"input of shape {input.shape} does not broadcast to size {size}")
    return expanded(input, shape)


@op(name="Tensor.expand", method="sizes", complex=True)
def expand(input: Array, size: Sequence[int]) -> Array:
    """`broadcast_to`, as a method.

    Backward: that of `broadcast_to`.
    """
    return broadcast_to(input, size)


@op(name="Tensor.expand_as", complex=True)
def expand_as(input: Array, other: Array) -> Array:
    """`input`, broadcast to the shape of `other`.

    Backward: that of `broadcast_to`.
    """
    return broadcast_to(input, other.shape)


@op(method="sizes", complex=True)
def tile(input: Array, dims: Sequence[int]) -> Array:
    """Lay copies of `input` side by side, `dims[i]` of them along each of the last dims.

    Backward: the sum of the copies' parts of `g`.
    """
    if any(n < 0 for n in dims):
        raise ValueError(f"the numbers of copies must not be negative, but they are {dims}")
    require_at_most(MOST_STEPS, "a number of copies", *dims)
    ndim = max(len(dims), input.ndim)
    counts = (1,) * (ndim - len(dims)) + tuple(dims)
    shape = (1,) * (ndim - input.ndim) + input.shape
    spaced = reshaped(input, [n for size in shape for n in (1, size)])
    copies = expanded(spaced, [n for pair in zip(counts, shape) for n in pair])
    return reshaped(copies, [*map(operator.mul, counts, shape)])


@op(name="Tensor.repeat", method="sizes", complex=True)
def repeat(input: Array, repeats: Sequence[int]) -> Array:
    """`tile`, with a number of copies for every dim.

    Backward: that of `tile`.
    """
    if len(repeats) < input.ndim:
        raise ValueError(f"repeats {repeats} must cover every dim of input of shape {input.shape}")
    return tile(input, repeats)


@op(jit=False, complex=True)
def repeat_interleave(
    input: Array,
    repeats: Array | int | None = None,
    dim: int | None = None,
    *,
    output_size: int | None = None,
) -> Array:
    """Repeat each entry along `dim`, or of the flattened tensor, `repeats` times in a row.

    With one argument, repeat each `i` `input[i]` times. Under `jit` a traced `repeats` needs
    `output_size`, and the result is NaN unless that is its sum.

    Backward: the sum of the copies' parts of `g`.
    """
    if repeats is None:
        input, repeats = jnp.arange(np.size(input)), input
    if np.ndim(repeats) > 1:
        raise ValueError(f"repeats must be 0-d or 1-d, not of shape {np.shape(repeats)}")
    if not is_integer(jax.dtypes.result_type(repeats)):
        raise TypeError(f"repeats must hold integers, not {jax.dtypes.result_type(repeats)}")
    shape = (np.size(input),) if dim is None else np.shape(input)
    along = canonical_dim(dim or 0, len(shape))
    if not shape:
        raise IndexError(f"dim {dim} is out of range: the tensor is 0-d")
    if np.size(repeats) not in (1, shape[along]):
        raise ValueError(f"got {np.size(repeats)} repeats for {shape[along]} entries")
    if output_size is None or not is_traced(repeats):
        counts = known(repeats, "repeats", "give output_size")
        if (counts < 0).any():
            raise ValueError(f"repeats must not be negative, but one is {counts.min()}")
        require_at_most(MOST_STEPS, "a number of repeats", int(counts.max(initial=0)))
        total = int(counts.sum()) * (shape[along] if counts.size == 1 else 1)
        if output_size not in (None, total):
            raise ValueError(f"output_size is {output_size}, but the repeats add up to {total}")
        if counts.size == 1:
            return _repeat_evenly(input, shape, along, counts.item())
        output_size = total
    given = jnp.asarray(repeats)
    error = ValueError(f"the repeats are negative or do not add up to output_size {output_size}")
    fault = Fault(lambda: ~_adds_up(given, shape[along], output_size), error)
    y = _repeat_unevenly(input, given, shape, along, output_size)
    return guarded(y, fault) if is_traced(repeats) else y


def _adds_up(repeats: Array, size: int, total: int) -> Array:
    return (sums.sum(jnp.broadcast_to(repeats, (size,))) == total) & (repeats >= 0).all()


@staged
def _repeat_evenly(x: Array, shape: Shape, dim: int, count: int) -> Array:
    size = shape[dim]
    copies = expanded(reshaped(x, replaced(shape, dim, size, 1)), replaced(shape, dim, size, count))
    return reshaped(copies, replaced(shape, dim, size * count))


@staged
def _repeat_unevenly(x: Array, repeats: Array, shape: Shape, dim: int, total: int) -> Array:
    counts = jnp.broadcast_to(repeats.astype(int), (shape[dim],))
    sources = jnp.repeat(jnp.arange(shape[dim]), counts, total_repeat_length=total)
    sound = _adds_up(repeats, shape[dim], total)
    return take(reshaped(x, shape), jnp.where(sound, sources, -1)[:, None], Layout((dim,), dim))


@op(complex=True)
def meshgrid(
    *tensors: Array | Sequence[Array], indexing: Literal["ij", "xy"] | None = None
) -> tuple[Array, ...]:
    """A grid for each of the vectors, which varies along that vector's own dim.

    `"xy"` swaps the first two dims; the default is `"ij"`.

    Backward: that of `broadcast_to`.
    """
    vectors = [x for given in tensors for x in (given if isinstance(given, Sequence) else [given])]
    if not vectors or any(x.ndim > 1 for x in vectors):
        raise ValueError(f"expected 0-d or 1-d tensors, not shapes {[x.shape for x in vectors]}")
    require_same_dtype(**{f"tensor {i}": x for i, x in enumerate(vectors)})
    dims = list(range(len(vectors)))
    if indexing == "xy":
        dims[:2] = dims[1::-1]
    shape = [vectors[dim].size for dim in dims]
    ones = (1,) * len(shape)
    return tuple(
        expanded(reshaped(x, replaced(ones, dim, x.size)), shape) for x, dim in zip(vectors, dims)
    )
