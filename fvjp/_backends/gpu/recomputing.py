"""A clipped activation is computed again for a grouped convolution's gradient, and not kept.

XLA does that by itself for a cheap value whose readers it can all fuse with, and cuDNN is no such
reader. So cuDNN reads a copy, in each pass another. A copy of any other value would cost a pass
through memory, and a body cannot see what made its operand, so it goes by the shape. A wrong guess
changes no result.
"""

import jax.numpy as jnp
from jax import Array, lax

from fvjp._backends.gpu.copies import anew
from fvjp._core.kernel import shapes_recomputed


def offered(y: Array) -> Array:
    shapes_recomputed().add(y.shape)
    return y


def taken(x: Array) -> Array:
    """For the forward pass."""
    return anew(x) if x.shape in shapes_recomputed() else x


def recalled(g: Array, x: Array) -> tuple[Array, Array]:
    """For the backward pass: with a copy of `x` that cannot be made before `g` is known."""
    if x.shape not in shapes_recomputed():
        return g, x
    g, nan = lax.optimization_barrier((g, jnp.full((), jnp.nan, x.dtype)))
    return g, jnp.where(jnp.isnan(x), nan, x)
