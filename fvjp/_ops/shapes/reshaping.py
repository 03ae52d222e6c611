"""Ops that keep the elements and their order, and the shape helpers that others build on."""

import math
from collections.abc import Sequence

import jax.numpy as jnp
from jax import Array

from fvjp._core import (
    Shape,
    canonical_dim,
    canonical_dims,
    converted,
    op,
    rule,
)


def require_dim(dim: int, x: Array) -> int:
    """`dim` counted from the front, for an op that has no meaning on a 0-d tensor."""
    if x.ndim == 0:
        raise IndexError(f"dim {dim} is out of range: the tensor is 0-d")
    return canonical_dim(dim, x.ndim)


def replaced(shape: Shape, dim: int, *sizes: int) -> Shape:
    """`shape`, with `sizes` in place of its `dim`."""
    return (*shape[:dim], *sizes, *shape[dim + 1 :])


@rule(widen=False)
def _reshape(x: Array, *, shape: Shape) -> Array:
    return x.reshape(shape)


@_reshape.backward
def _(g: Array, y: Array, x: Array, *, shape: Shape) -> Array:
    return g.reshape(x.shape)


def reshaped(x: Array, shape: Sequence[int]) -> Array:
    return x if x.shape == tuple(shape) else _reshape(x, shape=tuple(shape))


@rule(widen=False)
def _expand(x: Array, *, shape: Shape) -> Array:
    return jnp.broadcast_to(x, shape)


@_expand.backward
def _(g: Array, y: Array, x: Array, *, shape: Shape) -> Array:
    return g  # The core sums every gradient back to its argument's shape.


def expanded(x: Array, shape: Sequence[int]) -> Array:
    """`x`, broadcast. Unlike JAX's own, the backward sums half precision in float32."""
    return x if x.shape == tuple(shape) else _expand(x, shape=tuple(shape))


def _inferred(shape: Shape, count: int, source: str) -> Shape:
    """`shape` with its -1 worked out, so that it holds the `count` elements of `source`."""
    if any(size < -1 for size in shape):
        raise ValueError(f"shape {shape} has a negative size other than -1")
    if shape.count(-1) > 1:
        raise ValueError(f"only one size can be inferred, but shape {shape} has several -1")
    known = math.prod(size for size in shape if size != -1)
    if -1 in shape and known == 0:
        raise ValueError(f"the -1 in shape {shape} cannot be inferred beside a size of 0")
    found = tuple(count // known if size == -1 else size for size in shape)
    if math.prod(found) != count:
        raise ValueError(f"shape {shape} cannot hold the {count} elements of {source}")
    return found


@op(method="sizes", complex=True)
def reshape(input: Array, shape: Sequence[int]) -> Array:
    """The same elements in another shape. One size may be -1, and is then inferred.

    Backward: `g`, reshaped.
    """
    return reshaped(input, _inferred(tuple(shape), input.size, f"input of shape {input.shape}"))


@op(name="Tensor.view", method="sizes", complex=True)
def view(input: Array, size: Sequence[int]) -> Array:
    """`reshape`. Unlike PyTorch's, it works on a transposed tensor too.

    Backward: that of `reshape`.
    """
    return reshape(input, size)


@op(name="Tensor.view_as", complex=True)
def view_as(input: Array, other: Array) -> Array:
    """`input` in the shape of `other`.

    Backward: that of `reshape`.
    """
    return reshape(input, other.shape)


@op(name="Tensor.reshape_as", complex=True)
def reshape_as(input: Array, other: Array) -> Array:
    """`input` in the shape of `other`.

    Backward: that of `reshape`.
    """
    return reshape(input, other.shape)


@op(complex=True)
def flatten(input: Array, start_dim: int = 0, end_dim: int = -1) -> Array:
    """Merge the dims from `start_dim` to `end_dim`, both included. A 0-d tensor becomes 1-d.

    Backward: that of `reshape`.
    """
    shape = input.shape
    start = canonical_dim(start_dim, input.ndim, "start_dim")
    stop = canonical_dim(end_dim, input.ndim, "end_dim") + 1
    if start >= stop:
        raise ValueError(f"start_dim {start_dim} comes after end_dim {end_dim} in shape {shape}")
    return reshaped(input, (*shape[:start], math.prod(shape[start:stop]), *shape[stop:]))


@op(complex=True)
def unflatten(input: Array, dim: int, sizes: Sequence[int]) -> Array:
    """Split `dim` into several dims. One of `sizes` may be -1.

    Backward: that of `reshape`.
    """
    dim = require_dim(dim, input)
    if not sizes:
        raise ValueError("sizes must not be empty")
    found = _inferred(tuple(sizes), input.shape[dim], f"dim {dim} of shape {input.shape}")
    return reshaped(input, replaced(input.shape, dim, *found))


@op(method="sizes", complex=True)
def squeeze(input: Array, dim: int | Sequence[int] | None = None) -> Array:
    """Drop every dim of size 1, or the given ones. Naming a dim of another size is an error.

    Backward: that of `reshape`.
    """
    if dim is None:
        return reshaped(input, [size for size in input.shape if size != 1])
    dims = canonical_dims(dim, input.ndim)
    for d, size in enumerate(input.shape):
        if d in dims and size != 1:
            raise ValueError(f"dim {d} of shape {input.shape} has size {size}, not 1")
    return reshaped(input, [size for d, size in enumerate(input.shape) if d not in dims])


@op(complex=True)
def unsqueeze(input: Array, dim: int | Sequence[int]) -> Array:
    """Add a dim of size 1, or several. They are counted as positions in the result.

    Backward: that of `reshape`.
    """
    ndim = input.ndim + (1 if isinstance(dim, int) else len(dim))
    dims, sizes = canonical_dims(dim, ndim), iter(input.shape)
    return reshaped(input, [1 if d in dims else next(sizes) for d in range(ndim)])


@op(aliases=["resolve_conj", "resolve_neg"], complex=True)
def clone(input: Array) -> Array:
    """`input` itself: a tensor never changes, so it serves as its own copy.

    Backward: `g`.
    """
    return input


@op(name="Tensor.contiguous", complex=True)
def contiguous(input: Array) -> Array:
    """`input` itself: the compiler chooses the layout.

    Backward: `g`.
    """
    return input


@op(name="Tensor.type_as", complex=True)
def type_as(input: Array, other: Array) -> Array:
    """`input` in the dtype of `other`.

    Backward: `g`, in the dtype of `input`.
    """
    return converted(input, other.dtype)
