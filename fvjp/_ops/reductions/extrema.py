"""Maxima and minima, and where they are."""

from collections.abc import Sequence
from types import NoneType
from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from fvjp._core import (
    Shape,
    Variants,
    canonical_dim,
    default_int,
    kernel,
    named_result,
    op,
    reduced_dims,
    rule,
)
from fvjp._ops.elementwise.clamps import maximum, minimum
from fvjp._ops.reductions.reducing import Dims, count, extreme, is_winner, kept


@named_result
class Selected(NamedTuple):
    """Entries of a tensor, and their positions along a dim."""

    values: Array
    indices: Array


@rule(has_aux=True)
def _extreme(x: Array, *, dims: Shape, largest: bool) -> tuple[Array, Array]:
    return extreme(x, dims=dims, largest=largest)


@kernel
def extreme_backward(g: Array, x: Array, y: Array, winners: Array) -> Array:
    return jnp.where(is_winner(x, y), g / winners, 0)


@_extreme.backward
def _(g: Array, out: tuple[Array, Array], x: Array, *, dims: Shape, largest: bool) -> Array:
    return extreme_backward(g, x, *out)


def filled_dims(x: Array, dim: Dims) -> Shape:
    dims = reduced_dims(dim, x.ndim)
    if not count(x, dims):
        if dim is None or dim == ():
            raise ValueError(f"input of shape {x.shape} is empty, so dim must be given")
        raise IndexError(f"input of shape {x.shape} has no entries along dim {dim}")
    return dims


def _values(x: Array, dim: Dims, keepdim: bool, largest: bool) -> Array:
    dims = filled_dims(x, dim)
    return kept(_extreme(x, dims=dims, largest=largest), x, dims, keepdim)


def _indices(x: Array, dim: Dims, keepdim: bool, largest: bool) -> Array:
    dims = filled_dims(x, dim)
    others = [d for d in range(x.ndim) if d not in dims]
    rows = x.transpose(*others, *dims).reshape(*(x.shape[d] for d in others), count(x, dims))
    found = (lax.argmax if largest else lax.argmin)(rows, rows.ndim - 1, default_int())
    return kept(found, x, dims, keepdim)


@op(overflow="estimated")
def amax(input: Array, dim: Dims = (), keepdim: bool = False) -> Array:
    """The largest value over `dim`, or over everything.

    Backward: `g·mask/count` with `mask = (x == y)`, so ties share equally over all the dims
    together. A NaN result sends its gradient to the NaN entries.
    """
    return _values(input, dim, keepdim, largest=True)


@op(overflow="estimated")
def amin(input: Array, dim: Dims = (), keepdim: bool = False) -> Array:
    """The smallest value over `dim`, or over everything.

    Backward: as for `amax`.
    """
    return _values(input, dim, keepdim, largest=False)


@op
def argmax(input: Array, dim: int | None = None, keepdim: bool = False) -> Array:
    """The position of the first maximum along `dim`, or in the flattened input. NaN is largest.

    No gradient.
    """
    return _indices(input, dim, keepdim, largest=True)


@op
def argmin(input: Array, dim: int | None = None, keepdim: bool = False) -> Array:
    """The position of the first minimum along `dim`, or in the flattened input. NaN is smallest.

    No gradient.
    """
    return _indices(input, dim, keepdim, largest=False)


_VARIANTS: Variants = [
    ({"dim": NoneType}, Array),
    ({"dim": int | Sequence[int]}, Selected),
    ({"dim": Array}, Array),
    ({}, Any),
]


def _overloaded(
    x: Array, dim: Dims | Array, keepdim: bool, other: Array | None, largest: bool
) -> Array | Selected:
    if other is not None and dim is not None:
        raise TypeError("give either dim or other, not both")
    if isinstance(dim, float):
        raise TypeError(f"the second argument must be a dim or a tensor, not {dim}: use clamp")
    if isinstance(dim, Array):
        dim, other = None, dim
    if other is not None:
        if keepdim:
            raise TypeError("keepdim goes with dim, not with a second tensor")
        return (maximum if largest else minimum)(x, other)
    values = _values(x, dim, keepdim, largest)
    return values if dim is None else Selected(values, _indices(x, dim, keepdim, largest))


@op(overflow="estimated", variants=_VARIANTS)
def max(
    input: Array, dim: Dims | Array = None, keepdim: bool = False, *, other: Array | None = None
) -> Array | Selected:
    """The largest value; with `dim`, `(values, indices)`; with a second tensor, `maximum`.

    The index is the first maximum's. `dim` may be a tuple, and the indices then count through
    those dims flattened.

    Backward: as for `amax`, so ties share the gradient, where PyTorch gives it all to one index.
    """
    return _overloaded(input, dim, keepdim, other, largest=True)


@op(overflow="estimated", variants=_VARIANTS)
def min(
    input: Array, dim: Dims | Array = None, keepdim: bool = False, *, other: Array | None = None
) -> Array | Selected:
    """The smallest value; with `dim`, `(values, indices)`; with a second tensor, `minimum`.

    Backward: as for `max`.
    """
    return _overloaded(input, dim, keepdim, other, largest=False)


@op(overflow="estimated")
def cummax(input: Array, dim: int) -> Selected:
    """The running maximum along `dim`, and the position of the last entry that equals it.

    Backward: `g` is added at `indices`. NaN stays the maximum once it is met.
    """
    return running_extreme(input, dim, largest=True)


def running_extreme(input: Array, dim: int, largest: bool) -> Selected:
    dim = canonical_dim(dim, input.ndim)
    if not input.ndim or not input.size:
        return Selected(input, jnp.zeros(input.shape, default_int()))

    def later_unless_worse(a: tuple[Array, Array], b: tuple[Array, Array]) -> tuple[Array, Array]:
        wins = jnp.isnan(b[0]) | (b[0] >= a[0] if largest else b[0] <= a[0])
        return jnp.where(wins, b[0], a[0]), jnp.where(wins, b[1], a[1])

    positions = lax.broadcasted_iota(default_int(), input.shape, dim)
    _, indices = lax.associative_scan(
        later_unless_worse, (lax.stop_gradient(input), positions), axis=dim
    )
    return Selected(selected(input, indices, dim=dim), indices)


@rule
def selected(x: Array, indices: Array, *, dim: int) -> Array:
    """`x` at `indices` along `dim`, which are in range."""
    return jnp.take_along_axis(x, indices, dim, mode="promise_in_bounds")


@selected.backward
def _(g: Array, y: Array, x: Array, indices: Array, *, dim: int) -> tuple[Array, None]:
    return added_at(g, indices, x, dim), None


def added_at(g: Array, indices: Array, like: Array, dim: int) -> Array:
    """Zeros like `like`, with `g` added at `indices` along `dim`."""
    others = tuple(d for d in range(g.ndim) if d != dim)
    numbers = lax.ScatterDimensionNumbers((), (dim,), (dim,), others, others)
    zeros = jnp.zeros_like(like)
    return lax.scatter_add(zeros, indices[..., None], g, numbers, mode="promise_in_bounds")
