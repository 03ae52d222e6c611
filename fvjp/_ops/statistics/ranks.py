"""The entries at given ranks, such as the median, and the most frequent entry."""

from types import NoneType
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from fvjp._core import (
    Variants,
    canonical_dim,
    default_int,
    is_floating,
    kernel,
    op,
    rule,
)
from fvjp._ops.elementwise.operands import refuse_bool
from fvjp._ops.reductions.extrema import Selected, filled_dims, selected
from fvjp._ops.reductions.reducing import kept
from fvjp._ops.reductions.sorting import sort, sort_keys, stable_order
from fvjp._ops.shapes.rearranging import ravel
from fvjp._ops.shapes.reshaping import replaced


@kernel
def ranked_positions(keys: Array, ranks: Array, *, dim: int) -> Array:
    """Where the entries stand that a stable sort along `dim` puts at `ranks`."""
    return jnp.take_along_axis(stable_order(keys, dim=dim), ranks, dim, mode="promise_in_bounds")


def positions_of(x: Array, ranks: Array, dim: int) -> Array:
    """`ranked_positions` in `x`, in which NaN is largest."""
    return ranked_positions(sort_keys(x, descending=False), ranks.astype(np.int32), dim=dim)


def count_numbers(x: Array, dim: int) -> Array:
    """How many entries along `dim`, which is kept, are not NaN."""
    return (~jnp.isnan(x)).sum(dim, keepdims=True, dtype=np.int32)


def _along(input: Array, dim: int) -> tuple[Array, int]:
    """The input with at least one dim, and `dim`, which must have entries."""
    filled_dims(input, dim)
    return jnp.atleast_1d(input), canonical_dim(dim, input.ndim)


def _picked(input: Array, positions: Array, dim: int, keepdim: bool) -> Selected:
    found = selected(jnp.atleast_1d(input), positions, dim=dim), positions.astype(default_int())
    return Selected(*(kept(y, input, (dim,), keepdim) for y in found))


@op
def kthvalue(input: Array, k: int, dim: int = -1, keepdim: bool = False) -> Selected:
    """The `k`-th smallest along `dim`, from 1, and its index: entry `k − 1` of `sort`.

    Backward: `g` goes to that index.
    """
    x, dim = _along(input, dim)
    refuse_bool(input=x)
    if not 1 <= k <= x.shape[dim]:
        raise IndexError(f"k is {k}, which is out of range: expected 1 to {x.shape[dim]}")
    ranks = jnp.full(replaced(x.shape, dim, 1), k - 1)
    return _picked(input, positions_of(x, ranks, dim), dim, keepdim)


def _middle(x: Array, dim: int, skips_nan: bool) -> Array:
    """The position of the lower median, or else of the first NaN."""
    size, numbers = x.shape[dim], count_numbers(x, dim)
    rank = jnp.maximum(numbers - 1, 0) // 2
    return positions_of(x, rank if skips_nan else jnp.where(numbers < size, numbers, rank), dim)


@rule
def _median_of_all(x: Array, *, skips_nan: bool) -> Array:
    return x[_middle(x, 0, skips_nan)[0]]


@_median_of_all.backward
def _(g: Array, y: Array, x: Array, *, skips_nan: bool) -> Array:
    is_equal = jnp.where(jnp.isnan(y), jnp.isnan(x), x == y)
    return jnp.where(is_equal, g / is_equal.sum(), 0)


def _median(input: Array, dim: int | None, keepdim: bool, skips_nan: bool) -> Array | Selected:
    refuse_bool(input=input)
    if dim is not None:
        x, dim = _along(input, dim)
        return _picked(input, _middle(x, dim, skips_nan), dim, keepdim)
    if keepdim:
        raise TypeError("keepdim goes with dim")
    if input.size == 0 and is_floating(input.dtype):
        return input.sum() + jnp.nan
    filled_dims(input, None)
    return _median_of_all(ravel(input), skips_nan=skips_nan)


_VARIANTS: Variants = [({"dim": NoneType}, Array), ({"dim": int}, Selected), ({}, Any)]


@op(overflow="estimated", variants=_VARIANTS)
def median(input: Array, dim: int | None = None, keepdim: bool = False) -> Array | Selected:
    """The middle value, or the lower of two; with `dim`, `(values, indices)`. NaN wins.

    Backward: the entries that equal the median share `g`. With `dim` it goes to the index alone,
    which is the one that `sort` puts in the middle.
    """
    return _median(input, dim, keepdim, skips_nan=False)


@op(variants=_VARIANTS)
def nanmedian(input: Array, dim: int | None = None, keepdim: bool = False) -> Array | Selected:
    """`median` of the entries that are not NaN.

    Backward: as for `median`.
    """
    return _median(input, dim, keepdim, skips_nan=True)


@op
def mode(input: Array, dim: int = -1, keepdim: bool = False) -> Selected:
    """The most frequent value along `dim`, or the smallest of several, and its last index.

    Backward: `g` goes to that index.
    """
    x, dim = _along(input, dim)
    values, order = sort(lax.stop_gradient(x), dim)
    place = lax.broadcasted_iota(np.int32, x.shape, dim)
    run_start = lax.cummax(jnp.where(values != jnp.roll(values, 1, dim), place, 0), dim)
    longest_end = jnp.argmax(place - run_start, dim, keepdims=True)
    return _picked(input, jnp.take_along_axis(order, longest_end, dim), dim, keepdim)


@op
def msort(input: Array) -> Array:
    """The values of `sort` along dim 0.

    Backward: that of `sort`.
    """
    return sort(input, 0).values
