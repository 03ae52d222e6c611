"""Marks an update, whose several results could be computed in one pass and in the state's place."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
from jax import Array

from fvjp._core.dtypes import is_floating
from fvjp._core.kernel import kernel
from fvjp._jax import ClosedJaxpr, jaxpr_as_fun, with_late_reads

T = TypeVar("T")
Pair = TypeVar("Pair", bound=tuple)

Signals = Mapping[int, Array]
"""By an array's `id`, a number that is not known until the backward pass has last read it."""

_LEAST_SIZE = 1 << 14
"""Entries of a weight that takes longer to copy than to wait for."""


@kernel
def signal_after(arrays: Sequence[Array]) -> Array:
    """0. A body gives it only once it has the arrays."""
    return jnp.int32(0)


def with_signals(value_and_grad: Callable[[Any], Pair], weights: Any) -> tuple[Pair, Signals]:
    """`value_and_grad(weights)`, and what an update has to wait for before it overwrites them.

    A weight's gradient may be ready while its layer still reads it for the input's gradient. Unless
    the update waits for that too, XLA copies the weight, twice.
    """
    leaves = jax.tree.leaves(weights)
    if jax.config.jax_disable_jit or all(x.size < _LEAST_SIZE for x in leaves):  # type: ignore[attr-defined]
        return value_and_grad(weights), {}
    jaxpr, shapes = jax.make_jaxpr(value_and_grad, return_shape=True)(weights)
    count = len(jaxpr.out_avals)
    jaxpr, places = with_late_reads(jaxpr, len(jax.tree.leaves(shapes[0])))
    found = jaxpr_as_fun(jaxpr)(*leaves)
    reads: dict[int, list[Array]] = {}
    for place, y in zip(places, found[count:]):
        if leaves[place].size >= _LEAST_SIZE and is_floating(y.dtype):
            reads.setdefault(id(leaves[place]), []).append(y)
    signals = {key: signal_after(arrays) for key, arrays in reads.items()}
    return jax.tree.unflatten(jax.tree.structure(shapes), found[:count]), signals


@kernel
def evaluate_fused(
    state: Sequence[Array],
    captured: Sequence[Array],
    signals: Sequence[Array | None],
    *,
    jaxpr: Any,
    in_place: bool,
) -> Sequence[Array]:
    return jaxpr_as_fun(ClosedJaxpr(jaxpr, captured))(*state)


def fused_update(update: Callable[[T], T], state: T, signals: Signals | None) -> T:
    """`update(state)`. With `signals`, the state's memory is free to hold the result."""
    closed, shapes = jax.make_jaxpr(update, return_shape=True)(state)
    leaves = jax.tree.leaves(state)
    operands = leaves, closed.consts, [(signals or {}).get(id(x)) for x in leaves]
    found = evaluate_fused(*operands, jaxpr=closed.jaxpr, in_place=signals is not None)
    return jax.tree.unflatten(jax.tree.structure(shapes), found)
