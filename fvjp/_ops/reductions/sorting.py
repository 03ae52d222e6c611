"""Sorting, and the largest few."""

import jax.numpy as jnp
from jax import Array, lax

from fvjp._core import (
    canonical_dim,
    default_int,
    is_floating,
    kernel,
    op,
    widened,
)
from fvjp._ops.reductions.extrema import Selected, selected


def sort_keys(x: Array, descending: bool) -> Array:
    """Integers that sort as `x` does: NaN above everything, and the two zeros alike."""
    if is_floating(x.dtype):
        x = lax.stop_gradient(x).astype(widened(x.dtype))
        integer = jnp.dtype(f"int{8 * x.dtype.itemsize}")
        size = lax.bitcast_convert_type(jnp.abs(x), integer)
        x = jnp.where(jnp.isnan(x), jnp.iinfo(integer).max, jnp.where(x < 0, -size, size))
    return ~x if descending else x


@kernel
def stable_order(keys: Array, *, dim: int) -> Array:
    positions = lax.broadcasted_iota(jnp.int32, keys.shape, dim)
    return lax.sort((keys, positions), dim, is_stable=True)[1]


def _order(x: Array, dim: int, descending: bool) -> Array:
    return stable_order(sort_keys(x, descending), dim=dim)


def _picked(x: Array, order: Array, dim: int) -> Selected:
    return Selected(selected(x, order, dim=dim), order.astype(default_int()))


@op
def sort(
    input: Array, dim: int = -1, descending: bool = False, stable: bool | None = False
) -> Selected:
    """`(values, indices)` in order along `dim`. Equal values keep their order; NaN is largest.

    Backward: `g` goes back to where each value came from.
    """
    dim = canonical_dim(dim, input.ndim)
    if not input.ndim or not input.size:
        return Selected(input, jnp.zeros(input.shape, default_int()))
    return _picked(input, _order(input, dim, descending), dim)


@op
def argsort(input: Array, dim: int = -1, descending: bool = False, stable: bool = False) -> Array:
    """The indices of `sort`.

    No gradient.
    """
    return sort(input, dim, descending).indices


@kernel
def top_positions(x: Array, *, k: int, largest: bool) -> Array:
    # `top_k` compares bit patterns, so each zero and each NaN must have the same one.
    nan = jnp.asarray(jnp.nan if largest else -jnp.nan, x.dtype)
    x = jnp.where(jnp.isnan(x), nan, jnp.where(x == 0, 0, x if largest else -x))
    return lax.top_k(x, k)[1]


def _top_order(x: Array, k: int, dim: int, largest: bool) -> Array:
    """The first `k` of `_order`."""
    if not is_floating(x.dtype):
        return lax.slice_in_dim(_order(x, dim, largest), 0, k, axis=dim)
    rows = jnp.moveaxis(lax.stop_gradient(x).astype(widened(x.dtype)), dim, -1)
    return jnp.moveaxis(top_positions(rows, k=k, largest=largest), -1, dim)


@op
def topk(
    input: Array, k: int, dim: int = -1, largest: bool = True, sorted: bool = True
) -> Selected:
    """The `k` largest or smallest along `dim`: the start of `sort`, so always sorted and stable.

    Backward: `g` goes back to where each value came from.
    """
    dim = canonical_dim(dim, input.ndim)
    size = input.shape[dim] if input.ndim else 1
    if not 0 <= k <= size:
        raise ValueError(f"k is {k}, but input of shape {input.shape} has {size} along dim {dim}")
    if not input.ndim:
        return sort(input)
    if not k or not input.size:
        return sort(lax.slice_in_dim(input, 0, k, axis=dim), dim)
    return _picked(input, _top_order(input, k, dim, largest), dim)
