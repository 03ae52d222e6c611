"""Dropout, of single elements or of whole channels."""

import jax
import jax.numpy as jnp
from jax import Array

from fvjp._core import (
    Shape,
    kernel,
    op,
    require_between,
    require_floating,
    rule,
)


@rule
def thin(x: Array, keep: Array, scale: Array) -> Array:
    # A product, so that a dropped NaN stays one.
    return x * jnp.where(keep, scale, 0)


@thin.backward
def _(g: Array, y: Array, x: Array, keep: Array, scale: Array) -> tuple[Array, None, Array]:
    return g * jnp.where(keep, scale, 0), None, jnp.where(keep, g * x, 0)


def is_off(p: Array | float) -> bool:
    """Whether the rate is known to be 0."""
    return not isinstance(p, Array) and p == 0


def survivors_scale(p: Array | float) -> Array:
    """`1/(1 − p)`: 0 where nothing survives, and NaN for a rate that is no probability."""
    scale = jnp.where(p == 1, 0.0, 1 / jnp.where(p == 1, 1.0, 1 - p))
    return jnp.where((p < 0) | (p > 1), jnp.nan, scale)


def require_key(key: Array | None, why: str = "dropout needs a random key while training") -> Array:
    """The user's `key`, once it is known to be one random key."""
    if key is None:
        raise ValueError(f"{why}: pass key=jax.random.key(seed)")
    is_typed = jax.dtypes.issubdtype(key.dtype, jax.dtypes.prng_key)
    if not (key.ndim == 0 if is_typed else key.ndim == 1 and key.dtype == jnp.uint32):
        raise TypeError(
            f"key must be one random key, such as jax.random.key(seed), not a tensor of "
            f"{key.dtype} with shape {key.shape}"
        )
    return key


def check_rate(p: Array | float) -> None:
    require_between("the dropout probability", p, 0, 1)


@kernel
def draw_bools(key: Array, p: Array, *, shape: Shape) -> Array:
    return jax.random.bernoulli(key, p, shape)


def survivors(key: Array | None, p: Array | float, shape: Shape) -> Array:
    # In float32, so that a key draws the same mask with and without `jax_enable_x64`.
    keep = draw_bools(require_key(key), 1 - jnp.float32(p), shape=shape)
    # A rate that is no probability must spoil the dropped entries too.
    return keep | (p > 1)


def thinned(x: Array, p: Array | float, training: bool, key: Array | None, shape: Shape) -> Array:
    """`dropout`, with one draw for each entry of `shape`, which broadcasts to that of `x`."""
    if not training or is_off(p):
        return x
    require_floating(input=x)
    return thin(x, survivors(key, p, shape), survivors_scale(p)).astype(x.dtype)


def per_channel(x: Array) -> Shape:
    """The shape of one draw for each position in the first two dims."""
    if x.ndim < 2:
        raise ValueError(f"input must have a batch and a channel dim, not the shape {x.shape}")
    return x.shape[:2] + (1,) * (x.ndim - 2)


@op(check=check_rate)
def dropout(
    input: Array,
    p: Array | float = 0.5,
    training: bool = True,
    inplace: bool = False,
    *,
    key: Array | None = None,
) -> Array:
    """Zero each element with probability `p`, and divide the others by `1 − p`.

    `key` is a JAX random key. It is required while training, unless `p` is 0.

    Backward: `g`, zeroed and scaled in the same way. Only the mask is saved, as bools.
    """
    return thinned(input, p, training, key, input.shape)


@op(check=check_rate)
def dropout2d(
    input: Array,
    p: Array | float = 0.5,
    training: bool = True,
    inplace: bool = False,
    *,
    key: Array | None = None,
) -> Array:
    """`dropout` of whole channels: one draw for each position in the first two dims.

    Backward: that of `dropout`.
    """
    return thinned(input, p, training, key, per_channel(input))
