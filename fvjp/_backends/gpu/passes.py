"""Several results from one pass over an array, and so from one kernel."""

from collections.abc import Callable, Sequence
from functools import reduce
from typing import TypeVar

import jax
import jax.numpy as jnp
from jax import Array, lax

from fvjp._core import Shape
from fvjp._ops.spatial.windows import Window, taps

T = TypeVar("T")


def reduced(each: T, nothing: T, merged: Callable[[T, T], T], dims: Shape) -> T:
    """A pytree of arrays, merged in any order over `dims`, which are kept.

    With more than two arrays, and other dims than the last, XLA stores each array first.
    """
    return jax.tree.map(lambda y: jnp.expand_dims(y, dims), lax.reduce(each, nothing, merged, dims))


def sums(terms: Sequence[Array], dims: Shape) -> list[Array]:
    zeros = [jnp.zeros((), term.dtype) for term in terms]
    return reduced([*terms], zeros, lambda a, b: [*map(jnp.add, a, b)], dims)


def added_where_read(terms: Sequence[Array], window: Window) -> Array:
    """Each tap's term for each window, added at the entry of the image that the tap read there."""

    def placed(term: Array, tap: tuple[int, ...]) -> Array:
        edges = [(0, 0, 0), (0, 0, 0)]
        for slide, offset in zip(window, tap):
            before = offset * slide.dilation - slide.before
            after = slide.size - before - ((slide.count - 1) * slide.stride + 1)
            edges.append((before, after, slide.stride - 1))
        return lax.pad(term, jnp.zeros((), term.dtype), edges)

    return reduce(jnp.add, map(placed, terms, taps(window)))
