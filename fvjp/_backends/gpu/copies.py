"""The same values, in forms that steer XLA. Unlike a barrier, they fuse with their neighbours."""

import jax.numpy as jnp
from jax import Array
from jax.experimental.layout import Layout, with_layout_constraint

from fvjp._core import kernel


def is_half(x: Array) -> bool:
    return x.dtype in (jnp.bfloat16, jnp.float16)


def anew(x: Array) -> Array:
    """What is computed from this is not merged with the same thing computed from `x`."""
    return jnp.where(jnp.isnan(x), jnp.nan, x)


def as_stored(x: Array) -> Array:
    """For half precision that is about to be widened.

    XLA would cancel the rounding that made `x` against the widening, and store float32.
    """
    return anew(x) if is_half(x) else x


@kernel
def row_major(x: Array) -> Array:
    """A kernel, so that a program over several devices goes without: XLA would gather `x`."""
    return x


@row_major.implement("gpu")
def _(x: Array) -> Array:
    return with_layout_constraint(x, Layout(major_to_minor=tuple(range(x.ndim))))
