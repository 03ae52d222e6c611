"""Ways to tell XLA's CPU backend what to fuse, for the tuned paths."""

from collections.abc import Callable, Sequence

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.experimental.xla_metadata import set_xla_metadata


def on_its_own(function: Callable[..., Array], *arrays: Array) -> Array:
    """`function(*arrays)`, as a call that XLA does not inline.

    Otherwise it repeats the cheap work that made an operand in each kernel that reads it, and
    starts every operation as early as it can: a buffer of zeros for the first layer's gradient
    is then held through the whole step. An `optimization_barrier` prevents neither.
    """

    @jax.jit
    def call(*arrays: Array) -> Array:
        # A result that ends in a transpose would keep that as its layout, at its readers' cost.
        return lax.optimization_barrier(function(*arrays))

    return set_xla_metadata(call(*arrays), inlineable="false")


def sums_in_one_pass(terms: Sequence[Array], dims: Sequence[int]) -> list[Array]:
    """Each term summed over `dims`, in one kernel that stores none of the terms.

    It adds in sequence, so `dims` should be short enough that rounding errors do not pile up.
    """
    zeros = [jnp.zeros((), term.dtype) for term in terms]
    return lax.reduce(list(terms), zeros, lambda a, b: [*map(jnp.add, a, b)], dims)
