"""Marks code whose several results could be computed in one pass over its arrays."""

from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import jax
from jax import Array

from fvjp._core.kernel import kernel
from fvjp._jax import ClosedJaxpr, jaxpr_as_fun

T = TypeVar("T")


@kernel
def evaluate_fused(
    state: Sequence[Array], captured: Sequence[Array], *, jaxpr: Any, in_place: bool
) -> Sequence[Array]:
    return jaxpr_as_fun(ClosedJaxpr(jaxpr, captured))(*state)


def fused_update(update: Callable[[T], T], state: T, *, in_place: bool) -> T:
    """`update(state)`. `in_place` says that the state's memory is free to hold the result."""
    closed, shapes = jax.make_jaxpr(update, return_shape=True)(state)
    operands = jax.tree.leaves(state), closed.consts
    found = evaluate_fused(*operands, jaxpr=closed.jaxpr, in_place=in_place)
    return jax.tree.unflatten(jax.tree.structure(shapes), found)
