"""Sorting, and the largest few."""

import jax
import jax.numpy as jnp
from jax import Array, lax

from fvjp._core import Tuned, canonical_dim, default_int, is_floating, op, widened
from fvjp._ops.extrema import Selected, selected

CHUNK = 16
"""A long row's maxima are taken over this many entries, a cache line of float32."""
MOST_ROUNDS = 10
"""Up to this `k`, a pass over a short row for each result is quicker than a heap."""
STAGES_SIZE = 1 << 15
"""On fewer elements `top_k` takes less time than the stages take to start."""


def _keys(x: Array, descending: bool) -> Array:
    """Integers that sort as `x` does: NaN above everything, and the two zeros alike."""
    if is_floating(x.dtype):
        x = lax.stop_gradient(x).astype(widened(x.dtype))
        integer = jnp.dtype(f"int{8 * x.dtype.itemsize}")
        size = lax.bitcast_convert_type(jnp.abs(x), integer)
        x = jnp.where(jnp.isnan(x), jnp.iinfo(integer).max, jnp.where(x < 0, -size, size))
    return ~x if descending else x


def _order_by_pairs(keys: Array, *, dim: int) -> Array:
    positions = lax.broadcasted_iota(jnp.int32, keys.shape, dim)
    return lax.sort((keys, positions), dim, is_stable=True)[1]


def _order_by_packing(keys: Array, *, dim: int) -> Array:
    """XLA sorts one array of integers four times as fast as a pair of arrays."""
    with jax.enable_x64():
        positions = lax.broadcasted_iota(jnp.int64, keys.shape, dim)
        packed = lax.sort((keys.astype(jnp.int64) << 32) | positions, dim, is_stable=False)
        return packed.astype(jnp.int32)


_stable_order = Tuned(
    _order_by_pairs, _order_by_packing, lambda keys, dim: keys.dtype == jnp.int32, shards=True
)


def _order(x: Array, dim: int, descending: bool) -> Array:
    return _stable_order(_keys(x, descending), dim=dim)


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


def _top_by_library(x: Array, *, k: int, largest: bool) -> Array:
    # `top_k` compares bit patterns, so each zero and each NaN must have the same one.
    nan = jnp.asarray(jnp.nan if largest else -jnp.nan, x.dtype)
    x = jnp.where(jnp.isnan(x), nan, jnp.where(x == 0, 0, x if largest else -x))
    return lax.top_k(x, k)[1]


def _top_by_rounds(x: Array, k: int, largest: bool) -> Array:
    """Take the minimum `k` times, of float64 keys whose last digits are the position."""
    keys, size = _keys(x, descending=largest), x.shape[-1]
    with jax.enable_x64():
        positions = lax.broadcasted_iota(jnp.float64, x.shape, x.ndim - 1)
        packed = keys.astype(jnp.float64) * size + positions

        def next_after(last: Array, _: None) -> tuple[Array, Array]:
            found = jnp.where(packed > last[..., None], packed, jnp.inf).min(-1)
            return found, found

        _, found = lax.scan(next_after, jnp.full(x.shape[:-1], -jnp.inf, jnp.float64), length=k)
        return (jnp.moveaxis(found, 0, -1).astype(jnp.int64) % size).astype(jnp.int32)


def _top_by_stages(x: Array, *, k: int, largest: bool) -> Array:
    """XLA's `top_k` keeps a heap, on one core. Maxima are vectorized and use every core."""
    *rows, size = x.shape
    if largest and size >= 4 * CHUNK * k:
        # The top `k` entries lie in the `k` chunks with the largest maxima.
        padding = [(0, 0)] * len(rows) + [(0, -size % CHUNK)]
        chunks = jnp.pad(x, padding, constant_values=-jnp.inf).reshape(*rows, -1, CHUNK)
        maxima = jnp.where(jnp.isnan(jnp.abs(chunks).sum(-1)), jnp.nan, chunks.max(-1))
        best = lax.sort(_top_by_stages(maxima, k=k, largest=True), is_stable=False)
        entries = jnp.take_along_axis(chunks, best[..., None], -2, mode="promise_in_bounds")
        places = _top_by_stages(entries.reshape(*rows, -1), k=k, largest=True)
        return jnp.take_along_axis(best, places // CHUNK, -1) * CHUNK + places % CHUNK
    if k <= MOST_ROUNDS and size <= 4 * CHUNK * MOST_ROUNDS and x.dtype == jnp.float32:
        return _top_by_rounds(x, k, largest)
    return _top_by_library(x, k=k, largest=largest)


_top = Tuned(_top_by_library, _top_by_stages, shards=True, min_size=STAGES_SIZE)


def _top_order(x: Array, k: int, dim: int, largest: bool) -> Array:
    """The first `k` of `_order`."""
    if not is_floating(x.dtype):
        return lax.slice_in_dim(_order(x, dim, largest), 0, k, axis=dim)
    rows = jnp.moveaxis(lax.stop_gradient(x).astype(widened(x.dtype)), dim, -1)
    return jnp.moveaxis(_top(rows, k=k, largest=largest), -1, dim)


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
