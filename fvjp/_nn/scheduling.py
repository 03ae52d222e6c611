"""Keeps XLA's CPU backend from mixing a tuned path with the code around it."""

from collections.abc import Callable

import jax
from jax import Array
from jax.experimental.xla_metadata import set_xla_metadata


def on_its_own(function: Callable[..., Array], *arrays: Array) -> Array:
    """`function(*arrays)`, as a call that XLA does not inline.

    Otherwise it repeats the cheap work that made an operand in each kernel that reads it, and
    starts every operation as early as it can: a buffer of zeros for the first layer's gradient
    is then held through the whole step. An `optimization_barrier` prevents neither.
    """
    traced = jax.jit(function)
    # Flat, or XLA picks a layout that suits the call, and the code around it pays for that.
    flat = jax.jit(lambda *arrays: traced(*arrays).ravel())(*arrays)
    return set_xla_metadata(flat, inlineable="false").reshape(traced.eval_shape(*arrays).shape)
