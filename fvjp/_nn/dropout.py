"""Dropout, of single elements or of whole channels."""

import jax
import jax.numpy as jnp
from jax import Array

from fvjp._core import Shape, op, require_floating, rule


@rule
def _thin(x: Array, keep: Array, *, scale: float) -> Array:
    # A product, so that a dropped NaN stays one.
    return x * jnp.where(keep, scale, 0)


@_thin.backward
def _(g: Array, y: Array, x: Array, keep: Array, *, scale: float) -> tuple[Array, None]:
    return g * jnp.where(keep, scale, 0), None


def require_key(key: Array | None) -> Array:
    """The user's `key`, once it is known to be one random key."""
    if key is None:
        raise ValueError("dropout needs a random key while training: pass key=jax.random.key(seed)")
    is_typed = jax.dtypes.issubdtype(key.dtype, jax.dtypes.prng_key)
    if not (key.ndim == 0 if is_typed else key.ndim == 1 and key.dtype == jnp.uint32):
        raise TypeError(
            f"key must be one random key, such as jax.random.key(seed), not a tensor of "
            f"{key.dtype} with shape {key.shape}"
        )
    return key


def _dropout(x: Array, p: float, training: bool, key: Array | None, shape: Shape) -> Array:
    if not 0 <= p <= 1:
        raise ValueError(f"the dropout probability must be between 0 and 1, not {p}")
    if not training or p == 0:
        return x
    require_floating(input=x)
    # In float32, so that a key draws the same mask with and without `jax_enable_x64`.
    keep = jax.random.bernoulli(require_key(key), jnp.float32(1 - p), shape)
    return _thin(x, keep, scale=1 / (1 - p) if p < 1 else 0.0)


@op
def dropout(
    input: Array,
    p: float = 0.5,
    training: bool = True,
    inplace: bool = False,
    *,
    key: Array | None = None,
) -> Array:
    """Zero each element with probability `p`, and divide the others by `1 − p`.

    `key` is a JAX random key. It is required while training, unless `p` is 0.

    Backward: `g`, zeroed and scaled in the same way. Only the mask is saved, as bools.
    """
    return _dropout(input, p, training, key, input.shape)


@op
def dropout2d(
    input: Array,
    p: float = 0.5,
    training: bool = True,
    inplace: bool = False,
    *,
    key: Array | None = None,
) -> Array:
    """`dropout` of whole channels: one draw for each position in the first two dims.

    Backward: that of `dropout`.
    """
    if input.ndim < 2:
        raise ValueError(f"input must have a batch and a channel dim, not the shape {input.shape}")
    return _dropout(input, p, training, key, input.shape[:2] + (1,) * (input.ndim - 2))
