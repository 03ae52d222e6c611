"""Computing in half precision while the weights stay in float32."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from fvjp._core import DType, as_dtype, is_floating

FIRST_SCALE = np.float32(2**15)
"""The largest power of two in float16. A loss in float16 gets the scale as its cotangent."""
SCALE_BOUNDS = 2.0**-14, 2.0**32
"""From 0 or infinity the scale would never come back."""
GROWTH_INTERVAL = 2000
"""The steps between doublings of the scale, as in PyTorch's `GradScaler`."""


def checked_dtype(dtype: DType) -> np.dtype[Any]:
    found = as_dtype(dtype)
    if not is_floating(found) or found.itemsize < 2:
        raise ValueError(
            f"train_step: compute_dtype must be bfloat16, float16 or a wider float, not {found}"
        )
    return found


def floats_in(dtype: DType, tree: Any, *, least_ndim: int = 0) -> Any:
    """`tree`, with its float arrays of at least `least_ndim` dims in `dtype`."""

    def cast(x: Any) -> Any:
        is_cast = isinstance(x, Array) and is_floating(x.dtype) and x.ndim >= least_ndim
        return x.astype(dtype) if is_cast else x

    return jax.tree.map(cast, tree)


@jax.custom_vjp
def with_scaled_gradient(tree: Any, scale: Array) -> Any:
    """`tree`, whose cotangent is multiplied by `scale`. optax's takes no traced scale."""
    return tree


with_scaled_gradient.defvjp(
    lambda tree, scale: (tree, scale),
    lambda scale, g: (jax.tree.map(lambda x: x * scale.astype(x.dtype), g), None),
)


def has_overflowed(tree: Any) -> Array:
    return ~jnp.array([jnp.isfinite(x).all() for x in jax.tree.leaves(tree)]).all()


def next_scale(scale: Array, overflowed: Array, step: Array) -> Array:
    """Half the scale after an overflow, and twice it at intervals. Powers of two round nothing."""
    grown = jnp.where((step + 1) % GROWTH_INTERVAL == 0, 2 * scale, scale)
    return jnp.clip(jnp.where(overflowed, scale / 2, grown), *SCALE_BOUNDS)
