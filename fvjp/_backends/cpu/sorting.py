"""The largest few of a row."""

import jax
import jax.numpy as jnp
from jax import Array, lax

from fvjp._ops.reductions.sorting import sort_keys, top_positions

CHUNK = 16
"""A long row's maxima are taken over this many entries, a cache line of float32."""
MOST_ROUNDS = 10
"""Up to this `k`, a pass over a short row for each result is quicker than a heap."""
STAGES_SIZE = 1 << 15
"""On fewer elements `top_k` takes less time than the stages take to start."""


def _top_by_rounds(x: Array, k: int, largest: bool) -> Array:
    """Take the minimum `k` times, of float64 keys whose last digits are the position."""
    keys, size = sort_keys(x, descending=largest), x.shape[-1]
    with jax.enable_x64():
        positions = lax.broadcasted_iota(jnp.float64, x.shape, x.ndim - 1)
        packed = keys.astype(jnp.float64) * size + positions

        def next_after(last: Array, _: None) -> tuple[Array, Array]:
            found = jnp.where(packed > last[..., None], packed, jnp.inf).min(-1)
            return found, found

        _, found = lax.scan(next_after, jnp.full(x.shape[:-1], -jnp.inf, jnp.float64), length=k)
        return (jnp.moveaxis(found, 0, -1).astype(jnp.int64) % size).astype(jnp.int32)


@top_positions.implement("cpu", min_size=STAGES_SIZE, shards=True)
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
    return top_positions.formula(x, k=k, largest=largest)
