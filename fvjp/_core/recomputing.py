"""Lets a backward pass compute an activation again, where that is one pass over what it keeps."""

from collections.abc import Callable, Sequence
from typing import Literal, TypeVar

import jax
import jax.numpy as jnp
from jax import Array

from fvjp._core.dtypes import is_floating
from fvjp._core.kernel import kernel
from fvjp._jax import ClosedJaxpr, run_recalling

T = TypeVar("T", bound=tuple)

Use = Literal["stored", "fused", "again"]
"""For any readers, for one that is entrywise, or for that while `kept` is in memory anyway."""

LEAST_SIZE = 1 << 18
"""Entries of an array that is worth a pass and its compile time: a megabyte in float32."""


@kernel
def recalled(
    kept: Array, g: Array, operands: Sequence[Array], *, recipe: ClosedJaxpr, use: Use
) -> tuple[Array, Array]:
    """`kept`, which equals `recipe(*operands)`, and the cotangent `g` that it is about to meet.

    A body leaves `kept` unread, so that its memory is free from the forward pass on.
    """
    return kept, g


def renewed(operands: Sequence[Array], nan: Array) -> list[Array]:
    """The same values, from which XLA can compute nothing before it has `nan`.

    It would otherwise merge the recipe with the forward pass, or run it as early.
    """
    size = max(x.size for x in operands if is_floating(x.dtype))
    return [
        jnp.where(jnp.isnan(x), nan.astype(x.dtype), x)
        if is_floating(x.dtype) and x.size == size
        else x
        for x in operands
    ]


def keeping_less(value_and_grad: Callable[[], T]) -> T:
    """`value_and_grad()`, which gives the results of a forward pass and then the gradients."""
    if jax.config.jax_disable_jit:  # type: ignore[attr-defined]
        return value_and_grad()

    jaxpr, shapes = jax.make_jaxpr(value_and_grad, return_shape=True)()
    found = run_recalling(jaxpr, len(jax.tree.leaves(shapes[0])), recalled, LEAST_SIZE)
    return jax.tree.unflatten(jax.tree.structure(shapes), found)
