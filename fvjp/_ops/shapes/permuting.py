"""Ops that reorder dims, or the elements along them."""

from collections.abc import Sequence

import jax.numpy as jnp
from jax import Array

from fvjp._core import (
    Shape,
    canonical_dim,
    canonical_dims,
    op,
    rule,
)
from fvjp._ops.shapes.reshaping import require_dim, reshaped


@rule(widen=False)
def _permute(x: Array, *, dims: Shape) -> Array:
    return x.transpose(dims)


@_permute.backward
def _(g: Array, y: Array, x: Array, *, dims: Shape) -> Array:
    return g.transpose([dims.index(dim) for dim in range(x.ndim)])


def permuted(x: Array, dims: Sequence[int]) -> Array:
    return x if list(dims) == sorted(dims) else _permute(x, dims=tuple(dims))


@op(method="sizes", complex=True)
def permute(input: Array, dims: Sequence[int]) -> Array:
    """Put the dims in the order `dims`.

    Backward: `g` under the inverse permutation.
    """
    if len(dims) != input.ndim:
        raise ValueError(f"dims {dims} must name each dim of input of shape {input.shape} once")
    return permuted(input, canonical_dims(dims, input.ndim, "dims"))


@op(aliases=["swapaxes", "swapdims"], complex=True)
def transpose(input: Array, dim0: int, dim1: int) -> Array:
    """Swap two dims.

    Backward: that of `permute`.
    """
    a, b = canonical_dim(dim0, input.ndim, "dim0"), canonical_dim(dim1, input.ndim, "dim1")
    return permuted(input, [{a: b, b: a}.get(dim, dim) for dim in range(input.ndim)])


@op(complex=True)
def t(input: Array) -> Array:
    """The transpose of a matrix. A vector or a 0-d tensor stays as it is.

    Backward: that of `permute`.
    """
    if input.ndim > 2:
        raise ValueError(f"input must have at most 2 dims, not shape {input.shape}; use transpose")
    return T(input)


@op(name="Tensor.T", method="property", complex=True)
def T(input: Array) -> Array:
    """All dims in reverse order.

    Backward: that of `permute`.
    """
    return permuted(input, range(input.ndim)[::-1])


@op(name="Tensor.mT", method="property", complex=True)
def mT(input: Array) -> Array:
    """The last two dims swapped.

    Backward: that of `permute`.
    """
    if input.ndim == 1:
        raise ValueError(f"input must be a matrix or a batch of them, not of shape {input.shape}")
    return transpose(input, -2, -1) if input.ndim else input


@op(aliases=["moveaxis"], complex=True)
def movedim(input: Array, source: int | Sequence[int], destination: int | Sequence[int]) -> Array:
    """Move the dims `source` to the positions `destination`. The others keep their order.

    Backward: that of `permute`.
    """
    sources = canonical_dims(source, input.ndim, "source")
    destinations = canonical_dims(destination, input.ndim, "destination")
    if len(sources) != len(destinations):
        raise ValueError(f"source {source} and destination {destination} differ in length")
    order = [dim for dim in range(input.ndim) if dim not in sources]
    for place, dim in sorted(zip(destinations, sources)):
        order.insert(place, dim)
    return permuted(input, order)


@rule(widen=False)
def _flip(x: Array, *, dims: Shape) -> Array:
    return jnp.flip(x, dims)


@_flip.backward
def _(g: Array, y: Array, x: Array, *, dims: Shape) -> Array:
    return jnp.flip(g, dims)


@op(method="sizes", complex=True)
def flip(input: Array, dims: Sequence[int]) -> Array:
    """Reverse the elements along each of `dims`.

    Backward: `g`, flipped.
    """
    found = canonical_dims(dims, input.ndim, "dims")
    return _flip(input, dims=found) if input.ndim else input


@rule(widen=False)
def _roll(x: Array, *, shifts: Sequence[int], dims: Sequence[int]) -> Array:
    return jnp.roll(x, shifts, dims)


@_roll.backward
def _(g: Array, y: Array, x: Array, *, shifts: Sequence[int], dims: Sequence[int]) -> Array:
    return jnp.roll(g, [-shift for shift in shifts], dims)


@op(complex=True)
def roll(
    input: Array, shifts: int | Sequence[int], dims: int | Sequence[int] | None = None
) -> Array:
    """Shift the elements along `dims`, wrapping around. Without `dims`, as if flattened.

    Backward: `g`, rolled back.
    """
    if dims is None or dims == ():
        return reshaped(roll(reshaped(input, (input.size,)), shifts, 0), input.shape)
    steps = (shifts,) if isinstance(shifts, int) else shifts
    along = (dims,) if isinstance(dims, int) else dims
    if len(steps) != len(along):
        raise ValueError(f"shifts {shifts} must hold one shift for each dim in {along}")
    return _roll(input, shifts=steps, dims=[require_dim(dim, input) for dim in along])
