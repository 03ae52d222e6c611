"""Diagonals and triangles of matrices."""

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from fvjp._core import (
    Shape,
    canonical_dim,
    op,
    rule,
)
from fvjp._ops.reductions import sums
from fvjp._ops.shapes.permuting import movedim


def _offsets(shape: Shape) -> Array:
    """For each entry of a matrix, which diagonal it lies on."""
    return lax.broadcasted_iota(np.int32, shape, 1) - lax.broadcasted_iota(np.int32, shape, 0)


def _clipped(offset: int, shape: Shape) -> int:
    """The nearest offset with the same effect that is sure to fit 32 bits."""
    return max(-shape[-2], min(offset, shape[-1]))


def _in_triangle(x: Array, offset: int, upper: bool) -> Array:
    offsets, offset = _offsets(x.shape[-2:]), _clipped(offset, x.shape)
    return jnp.where(offsets >= offset if upper else offsets <= offset, x, jnp.zeros_like(x))


@rule(widen=False)
def _triangle(x: Array, *, offset: int, upper: bool) -> Array:
    if x.ndim < 2:
        raise ValueError(f"input must have at least 2 dims, not shape {x.shape}")
    return _in_triangle(x, offset, upper)


@_triangle.backward
def _(g: Array, y: Array, x: Array, *, offset: int, upper: bool) -> Array:
    return _in_triangle(g, offset, upper)


@op(complex=True)
def triu(input: Array, diagonal: int = 0) -> Array:
    """Each matrix with zeros below the given diagonal.

    Backward: `triu(g)`.
    """
    return _triangle(input, offset=diagonal, upper=True)


@op(complex=True)
def tril(input: Array, diagonal: int = 0) -> Array:
    """Each matrix with zeros above the given diagonal.

    Backward: `tril(g)`.
    """
    return _triangle(input, offset=diagonal, upper=False)


def _on_diagonal(x: Array, offset: int, shape: Shape) -> Array:
    """Matrices of `shape`, with the vectors `x` on one diagonal and zeros elsewhere."""
    first = max(offset, 0)
    gaps = [(0, 0)] * (x.ndim - 1) + [(first, shape[1] - first - x.shape[-1])]
    row = jnp.pad(x, gaps)[..., None, :]
    return jnp.where(_offsets(shape) == offset, row, jnp.zeros((), x.dtype))


@rule(widen=False)
def _diagonal(x: Array, *, offset: int) -> Array:
    return jnp.diagonal(x, offset, -2, -1)


@_diagonal.backward
def _(g: Array, y: Array, x: Array, *, offset: int) -> Array:
    return _on_diagonal(g, offset, x.shape[-2:])


@rule(widen=False)
def _diag_embed(x: Array, *, offset: int) -> Array:
    return _on_diagonal(x, offset, (x.shape[-1] + abs(offset),) * 2)


@_diag_embed.backward
def _(g: Array, y: Array, x: Array, *, offset: int) -> Array:
    return jnp.diagonal(g, offset, -2, -1)


def _two_dims(dim1: int, dim2: int, ndim: int) -> Shape:
    dims = canonical_dim(dim1, ndim, "dim1"), canonical_dim(dim2, ndim, "dim2")
    if dims[0] == dims[1]:
        raise ValueError(f"dim1 {dim1} and dim2 {dim2} must be different dims")
    return dims


@op(complex=True)
def diagonal(input: Array, offset: int = 0, dim1: int = 0, dim2: int = 1) -> Array:
    """A diagonal of the matrices in `dim1` and `dim2`, as a new last dim in their place.

    Backward: `g` on that diagonal, among zeros.
    """
    x = movedim(input, _two_dims(dim1, dim2, input.ndim), (-2, -1))
    return _diagonal(x, offset=_clipped(offset, x.shape))


@op(complex=True)
def diag_embed(input: Array, offset: int = 0, dim1: int = -2, dim2: int = -1) -> Array:
    """Square matrices in `dim1` and `dim2`, with the last dim of `input` on a diagonal.

    Backward: that diagonal of `g`.
    """
    dims = _two_dims(dim1, dim2, input.ndim + 1)
    return movedim(_diag_embed(input, offset=offset), (-2, -1), dims)


@op(complex=True)
def diag(input: Array, diagonal: int = 0) -> Array:
    """The matrix with a vector on a diagonal, or that diagonal of a matrix.

    Backward: that of `diag_embed` or `diagonal`.
    """
    if input.ndim not in (1, 2):
        raise ValueError(f"input must be 1-d or 2-d, not of shape {input.shape}")
    if input.ndim == 1:
        return _diag_embed(input, offset=diagonal)
    return _diagonal(input, offset=_clipped(diagonal, input.shape))


@op(overflow="estimated", complex=True)
def trace(input: Array) -> Array:
    """The sum of a matrix's diagonal.

    Backward: `g` all along the diagonal, among zeros.
    """
    if input.ndim != 2:
        raise ValueError(f"input must be a matrix, not of shape {input.shape}")
    return sums.sum(diagonal(input))
