"""Functions on their branch cuts, where the sign of a zero says which side a number is on.

JAX takes −0 for 0 there. PyTorch, NumPy and C do not, so that `√conj(z)` is `conj(√z)`.
"""

from collections.abc import Callable

import jax.numpy as jnp
from jax import Array, lax

from fvjp._core import is_complex

Function = Callable[[Array], Array]


def cut_on_real_axis(function: Function, z: Array) -> Array:
    """`function(z)`, for one that commutes with conjugation."""
    if not is_complex(z.dtype):
        return function(z)
    is_below = jnp.signbit(z.imag)
    y = function(jnp.where(is_below, z.conj(), z))
    return jnp.where(is_below, y.conj(), y)


def cut_on_imaginary_axis(function: Function, z: Array) -> Array:
    """`function(z)`, for an odd one."""
    if not is_complex(z.dtype):
        return function(z)
    is_left = jnp.signbit(z.real)
    y = function(jnp.where(is_left, -z, z))
    return jnp.where(is_left, -y, y)


def plus(z: Array, offset: float) -> Array:
    """`z + offset`, on the same side of the real axis."""
    return lax.complex(z.real + offset, z.imag)
