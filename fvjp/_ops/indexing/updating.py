"""Ops that replace a named part of a tensor: slices by index, a diagonal, or masked entries."""

from typing import Any, Literal

import jax.numpy as jnp
import numpy as np
from jax import Array

from fvjp._core import (
    Fault,
    broadcast_shapes,
    canonical_dim,
    check_indices,
    converted,
    op,
    require_same_dtype,
)
from fvjp._ops.creation.factories import as_fill, check_fill
from fvjp._ops.indexing.addressing import Layout, addresses, check_along, size_along
from fvjp._ops.indexing.assigning import assigned
from fvjp._ops.indexing.compacting import check_room, count_true, dealt, spoiled
from fvjp._ops.indexing.masking import require_bool, where
from fvjp._ops.indexing.merging import merge
from fvjp._ops.indexing.scattering import scatter_reduce, slices_at
from fvjp._ops.indexing.selection import span_of
from fvjp._ops.indexing.subscripts import slices_before
from fvjp._ops.shapes.diagonals import diagonal
from fvjp._ops.shapes.permuting import movedim
from fvjp._ops.shapes.rearranging import ravel
from fvjp._ops.shapes.reshaping import expanded, replaced, reshaped


@op(check=check_along, complex=True)
def index_copy(input: Array, dim: int, index: Array, source: Array) -> Array:
    """`input`, with slice `i` of `source` as its slice `index[i]`. The last write to one stays.

    Backward: that of `scatter`.
    """
    return merge("set", *slices_at(input, dim, index, source)).reshape(input.shape)


def _check_filled(input: Array, dim: int, index: Array, value: Any) -> Fault | None:
    check_fill(input, value)
    return check_indices(index, size_along(input, dim), "index", negative=True)


@op(check=_check_filled, complex=True)
def index_fill(input: Array, dim: int, index: Array, value: Array | float) -> Array:
    """`input`, with `value` all over the slices along `dim` that the vector `index` names.

    Backward: `g` outside those slices, and to `value` its sum over them, each taken once.
    """
    x, dim = jnp.atleast_1d(input), canonical_dim(dim, input.ndim)
    fill = jnp.asarray(as_fill(value, x.dtype, "value"))
    source = expanded(fill, replaced(x.shape, dim, index.size))
    x, at, entries, layout = slices_at(x, dim, index, source, wrap=True)
    return merge("set", x, at, entries, layout).reshape(input.shape)


@op(check=check_along, overflow="estimated")
def index_reduce(
    input: Array,
    dim: int,
    index: Array,
    source: Array,
    reduce: Literal["prod", "mean", "amax", "amin"],
    *,
    include_self: bool = True,
) -> Array:
    """`index_add` with another reduction, with or without what was there.

    Backward: that of `scatter_reduce`.
    """
    x, at, entries, layout = slices_at(input, dim, index, source)
    if reduce != "prod":
        return merge(reduce, x, at, entries, layout, include_self).reshape(input.shape)
    # A product's runs are formed for each element.
    each = jnp.broadcast_to(layout.per_entry(at[:, 0], x.ndim), entries.shape)
    y = scatter_reduce(x, dim, each, entries, reduce, include_self=include_self)
    return y.reshape(input.shape)


def check_flat(input: Array, index: Array) -> Fault | None:
    return check_indices(index, np.size(input), "index", negative=True)


@op(name="Tensor.put", check=check_flat, overflow="estimated", complex=True)
def put(input: Array, index: Array, source: Array, accumulate: bool = False) -> Array:
    """`input`, with the elements of `source` at `index`, which counts through it flattened.

    Of several writes to one place the last stays; with `accumulate` they add up.

    Backward: that of `scatter`, or with `accumulate` that of `scatter_add`.
    """
    require_same_dtype(input=input, source=source)
    if index.size != source.size:
        raise IndexError(f"got {index.size} indices for the {source.size} elements of source")
    at = addresses([index.ravel()], [input.size], wrap=True)
    y = merge("sum" if accumulate else "set", ravel(input), at, ravel(source), Layout((0,)))
    return reshaped(y, input.shape)


def _check_source(input: Array, mask: Array, source: Array) -> Fault | None:
    copies = np.prod(broadcast_shapes(input=input, mask=mask)) // max(np.size(mask), 1)
    return check_room(count_true(mask) * copies, np.size(source), "the size of source")


@op(check=_check_source, complex=True)
def masked_scatter(input: Array, mask: Array, source: Array) -> Array:
    """`input`, with the elements of `source`, one after another, where `mask` holds.

    Under `jit`, a `source` that is too short for a traced mask makes the result NaN.

    Backward: `g` outside the mask to `input`, and under it to the elements that were used.
    """
    require_bool(mask, "mask")
    require_same_dtype(input=input, source=source)
    shape = broadcast_shapes(input=input, mask=mask)
    flat = jnp.broadcast_to(mask, shape).ravel()
    y = where(mask, reshaped(dealt(ravel(source), flat, 0), shape), input)
    return spoiled(y, flat.sum() > source.size)


def _require_shape(src: Array, shape: tuple[int, ...], part: str) -> None:
    if np.shape(src) != shape:
        raise ValueError(f"src must have the shape of the {part}, {shape}, not {np.shape(src)}")


@op(jit=False, complex=True)
def slice_scatter(
    input: Array,
    src: Array,
    dim: int = 0,
    start: int | None = None,
    end: int | None = None,
    step: int = 1,
) -> Array:
    """`input`, with `src` as its slice `start:end:step` along `dim`.

    Backward: `g` outside the slice to `input`, and inside it to `src`.
    """
    before, part = slices_before(input, dim, 0, "start"), slice(start, end, step)
    length = span_of(part, input.shape[dim]).length
    _require_shape(src, replaced(input.shape, len(before), length), "slice")
    return assigned(input, (*before, part), src, accumulate=False)


@op(jit=False, complex=True)
def select_scatter(input: Array, src: Array, dim: int, index: Array | int) -> Array:
    """`input`, with `src` as its slice at `index` along `dim`. `index` may be traced.

    Backward: that of `slice_scatter`.
    """
    before = slices_before(input, dim, index, "index")
    _require_shape(src, replaced(input.shape, len(before)), "slice")
    return assigned(input, (*before, index), src, accumulate=False)


@op(complex=True)
def diagonal_scatter(
    input: Array, src: Array, offset: int = 0, dim1: int = 0, dim2: int = 1
) -> Array:
    """`input`, with `src` as `diagonal(input, offset, dim1, dim2)`.

    Backward: `g` off the diagonal to `input`, and on it to `src`.
    """
    _require_shape(src, diagonal(input, offset, dim1, dim2).shape, "diagonal")
    if not src.size:
        return input
    along = jnp.arange(src.shape[-1])
    key = ..., along + max(-offset, 0), along + max(offset, 0)
    y = assigned(movedim(input, (dim1, dim2), (-2, -1)), key, converted(src, input.dtype), False)
    return movedim(y, (-2, -1), (dim1, dim2))
