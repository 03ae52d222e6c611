"""Several results from one pass over an array, and so from one kernel."""

from collections.abc import Callable, Sequence
from typing import TypeVar

import jax
import jax.numpy as jnp
from jax import Array, lax

from fvjp._core import Shape

T = TypeVar("T")


def reduced(each: T, nothing: T, merged: Callable[[T, T], T], dims: Shape) -> T:
    """A pytree of arrays, merged in any order over `dims`, which are kept.

    With more than two arrays, and other dims than the last, XLA stores each array first.
    """
    return jax.tree.map(lambda y: jnp.expand_dims(y, dims), lax.reduce(each, nothing, merged, dims))


def sums(terms: Sequence[Array], dims: Shape) -> list[Array]:
    zeros = [jnp.zeros((), term.dtype) for term in terms]
    return reduced([*terms], zeros, lambda a, b: [*map(jnp.add, a, b)], dims)
