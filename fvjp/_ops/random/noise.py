"""The raw draws. Up to 32 bits, a key gives the same ones with and without `jax_enable_x64`."""

import jax
import jax.numpy as jnp
from jax import Array, lax

from fvjp._core import DType, Shape, is_complex, is_inexact, real_dtype, smaller, staged, widened
from fvjp._ops.layers.dropout import require_key


def given(key: Array | None) -> Array:
    """The user's `key`, which an op that always draws cannot do without."""
    return require_key(key, "there is no global seed, so a draw needs a random key")


def _drawn_in(dtype: DType) -> DType:
    """Half precision is drawn in float32: its own draws take too few values, and lean low."""
    if not is_inexact(dtype):
        raise TypeError(f"dtype must be floating point or complex, not {dtype}")
    return widened(dtype)


@staged
def uniform(key: Array | None, shape: Shape, dtype: DType) -> Array:
    """In `[0, 1)`, as is each part of a complex number."""
    if is_complex(dtype):
        return lax.complex(*uniform(key, (2, *shape), real_dtype(dtype)))
    drawn = jax.random.uniform(given(key), shape, _drawn_in(dtype)).astype(dtype)
    return smaller(drawn, 1 - jnp.finfo(dtype).epsneg).astype(dtype)  # Rounding can reach 1.


@staged
def gaussian(key: Array | None, shape: Shape, dtype: DType) -> Array:
    return jax.random.normal(given(key), shape, _drawn_in(dtype)).astype(dtype)


def gumbel(key: Array | None, shape: Shape) -> Array:
    # With one float32 for each draw, the tail would end before a chance of 1e-7 could win.
    return jax.random.gumbel(given(key), shape, jnp.float32, mode="high")


@staged
def integers(key: Array | None, shape: Shape, first: Array, last: Array, dtype: DType) -> Array:
    """`first + ⌊u·(last + 1)⌋`, for a uniform `u` with twice the bits of `last`, which is unsigned.

    `jax.random.randint` takes a remainder, which favours low numbers once the span is large.
    """
    high, low = jax.random.bits(given(key), (2, *shape), last.dtype)
    span = last + 1
    fraction = high * span
    carries = fraction + lax.mulhi(low, span) < fraction
    # The span of all the dtype's numbers has wrapped around to 0.
    offsets = jnp.where(span == 0, high, lax.mulhi(high, span) + carries)
    return (first + offsets.astype(first.dtype)).astype(dtype)


@staged
def permutation(key: Array | None, n: int) -> Array:
    """By sorting on 64 random bits, which never tie in practice."""
    high, low = jax.random.bits(given(key), (2, n), jnp.uint32)
    return lax.sort((high, low, lax.iota(jnp.int32, n)), num_keys=2)[2]
