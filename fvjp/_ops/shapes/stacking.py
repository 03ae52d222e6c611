"""Joining and cutting by rows, columns and depth, and the shapes that those bring tensors to."""

from collections.abc import Sequence
from itertools import accumulate, pairwise
from typing import Any

import jax.numpy as jnp
from jax import Array, lax

from fvjp._core import DEFAULT_FLOAT, Shape, op, rule
from fvjp._ops.shapes.pieces import alike, cat, tensor_split
from fvjp._ops.shapes.reshaping import reshaped


def _at_least(x: Array, ndim: int) -> Array:
    """A vector becomes a row, and a third dim comes last."""
    if x.ndim >= ndim:
        return x
    return reshaped(x, (*(1, 1, *x.shape)[-min(ndim, 2) :], 1)[:ndim])


def _each_at_least(tensors: Sequence[Any], ndim: int) -> Any:
    given: Any = tensors[0] if len(tensors) == 1 else tensors
    if not isinstance(given, tuple):
        return _at_least(given, ndim)
    if any(isinstance(x, tuple) for x in given):
        raise TypeError("give the tensors one by one, or as one sequence")
    return tuple(_at_least(x, ndim) for x in given)


@op(complex=True)
def atleast_1d(*tensors: Array | Sequence[Array]) -> Any:
    """A tensor, or each of several, with shape `(1,)` if it was 0-d.

    Backward: that of `reshape`.
    """
    return _each_at_least(tensors, 1)


@op(complex=True)
def atleast_2d(*tensors: Array | Sequence[Array]) -> Any:
    """A tensor, or each of several, with leading dims added up to two. A vector becomes a row.

    Backward: that of `reshape`.
    """
    return _each_at_least(tensors, 2)


@op(complex=True)
def atleast_3d(*tensors: Array | Sequence[Array]) -> Any:
    """A tensor, or each of several, with at least three dims: `atleast_2d`, and a last dim.

    Backward: that of `reshape`.
    """
    return _each_at_least(tensors, 3)


@op(complex=True)
def hstack(tensors: Sequence[Array]) -> Array:
    """Join tensors along dim 1, or vectors end to end.

    Backward: that of `cat`.
    """
    xs = [_at_least(x, 1) for x in tensors]
    return cat(xs, 1 if xs and xs[0].ndim > 1 else 0)


@op(aliases=["row_stack"], complex=True)
def vstack(tensors: Sequence[Array]) -> Array:
    """Join tensors along dim 0. A vector counts as a row.

    Backward: that of `cat`.
    """
    return cat([_at_least(x, 2) for x in tensors])


@op(complex=True)
def dstack(tensors: Sequence[Array]) -> Array:
    """Join tensors along dim 2, after `atleast_3d`.

    Backward: that of `cat`.
    """
    return cat([_at_least(x, 3) for x in tensors], 2)


@op(complex=True)
def column_stack(tensors: Sequence[Array]) -> Array:
    """Join tensors along dim 1. A vector counts as a column.

    Backward: that of `cat`.
    """
    return cat([x if x.ndim > 1 else reshaped(x, (x.size, 1)) for x in tensors], 1)


def _split_evenly(x: Array, cuts: int | Sequence[int], dim: int) -> tuple[Array, ...]:
    if x.ndim <= dim:
        raise ValueError(f"input must have at least {dim + 1} dims, not shape {x.shape}")
    if isinstance(cuts, int) and cuts > 0 and x.shape[dim] % cuts:
        raise ValueError(f"dim {dim} of shape {x.shape} does not divide into {cuts} equal sections")
    return tensor_split(x, cuts, dim)


@op(complex=True)
def hsplit(input: Array, indices_or_sections: int | Sequence[int]) -> tuple[Array, ...]:
    """`tensor_split` along dim 1, or of a vector. Sections must come out equal.

    Backward: that of `split`.
    """
    return _split_evenly(input, indices_or_sections, 1 if input.ndim > 1 else 0)


@op(complex=True)
def vsplit(input: Array, indices_or_sections: int | Sequence[int]) -> tuple[Array, ...]:
    """`tensor_split` along dim 0 of a tensor with at least two. Sections must come out equal.

    Backward: that of `split`.
    """
    if input.ndim < 2:
        raise ValueError(f"input must have at least 2 dims, not shape {input.shape}")
    return _split_evenly(input, indices_or_sections, 0)


@op(complex=True)
def dsplit(input: Array, indices_or_sections: int | Sequence[int]) -> tuple[Array, ...]:
    """`tensor_split` along dim 2. Sections must come out equal.

    Backward: that of `split`.
    """
    return _split_evenly(input, indices_or_sections, 2)


def _corners(blocks: Sequence[Array]) -> list[Shape]:
    """Where each block starts, and then where the last one ends."""
    return [*zip(*(accumulate([x.shape[dim] for x in blocks], initial=0) for dim in (0, 1)))]


@rule(widen=False)
def _block_diag(blocks: Sequence[Array]) -> Array:
    *starts, shape = _corners(blocks)
    y = jnp.zeros(shape, blocks[0].dtype)
    for block, start in zip(blocks, starts):
        y = lax.dynamic_update_slice(y, block, start)
    return y


@_block_diag.backward
def _(g: Array, y: Array, blocks: Sequence[Array]) -> Sequence[Array]:
    return [lax.slice(g, start, end) for start, end in pairwise(_corners(blocks))]


@op(method="none", complex=True)
def block_diag(*tensors: Array) -> Array:
    """The matrix with these along its diagonal and zeros elsewhere. A vector counts as a row.

    Backward: each block of `g`.
    """
    if not tensors:
        return jnp.zeros((1, 0), DEFAULT_FLOAT)
    if any(x.ndim > 2 for x in tensors):
        raise ValueError(f"tensors must have at most 2 dims, not {[x.shape for x in tensors]}")
    return _block_diag(alike([_at_least(x, 2) for x in tensors]))
