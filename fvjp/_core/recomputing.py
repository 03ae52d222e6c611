"""Lets a backward pass compute an activation again, where that is one pass over what it keeps."""

from collections.abc import Callable, Sequence
from typing import Literal, TypeVar

import jax
import jax.numpy as jnp
from jax import Array

from fvjp._core.dtypes import is_floating
from fvjp._core.kernel import KernelCall, kernel
from fvjp._jax import Call, ClosedJaxpr, jaxpr_as_fun, run_chained, run_recalling

T = TypeVar("T", bound=tuple)

Use = Literal["first", "stored", "fused", "again"]
"""For the forward pass; or in the backward pass for any readers, for one that is entrywise, or for
that while `kept` is in memory anyway."""

LEAST_SIZE = 1 << 18
"""Entries of an array that is worth a pass and its compile time: a megabyte in float32."""


@kernel
def recalled(
    kept: Array, g: Array | None, operands: Sequence[Array], *, jaxpr: ClosedJaxpr, use: Use
) -> tuple[Array, Array | None]:
    """`kept`, which equals `jaxpr(*operands)`, and the cotangent `g` that it is about to meet.

    A body leaves `kept` unread, so that its memory is free from the forward pass on.
    """
    return kept, g


CHAIN_ENDS: dict[str, Callable[..., bool]] = {}
"""By a kernel's name, for which static arguments a back end wants the chains that lead to it."""


@kernel
def evaluate_chain(
    operands: Sequence[Array], *, jaxpr: ClosedJaxpr, end: KernelCall, spent: Sequence[int]
) -> Sequence[Array]:
    """Entrywise equations, and then the call `end`. A body may overwrite the `spent` operands."""
    return jaxpr_as_fun(jaxpr)(*operands)


def _is_an_end(call: Call) -> bool:
    if not isinstance(call, KernelCall) or call.name not in CHAIN_ENDS or call.static is None:
        return False
    return CHAIN_ENDS[call.name](**call.static)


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
    values = len(jax.tree.leaves(shapes[0]))
    jaxpr = jax.make_jaxpr(lambda: run_recalling(jaxpr, values, recalled, LEAST_SIZE))()
    found = run_chained(jaxpr, _is_an_end, evaluate_chain, LEAST_SIZE)
    return jax.tree.unflatten(jax.tree.structure(shapes), found)
