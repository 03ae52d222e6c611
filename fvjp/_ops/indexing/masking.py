"""Ops that choose entries by a mask."""

from types import NoneType
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array

from fvjp._core import (
    broadcast_shapes,
    op,
    promote,
    rule,
    staged,
)
from fvjp._ops.creation.factories import as_fill, check_fill
from fvjp._ops.indexing.addressing import known


@rule(widen=False)
def _where(condition: Array, a: Array, b: Array) -> Array:
    return jnp.where(condition, a, b)


@_where.backward
def _(g: Array, y: Array, condition: Array, a: Array, b: Array) -> tuple[None, Array, Array]:
    return None, jnp.where(condition, g, 0), jnp.where(condition, 0, g)


def require_bool(mask: Array, name: str) -> None:
    if mask.dtype != bool:
        raise TypeError(f"{name} must be boolean, not {mask.dtype}")


@op(
    jit=False,
    method="none",
    variants=[({"input": NoneType, "other": NoneType}, tuple[Array, ...]), ({}, Array)],
    complex=True,
)
def where(condition: Array, input: Array | None = None, other: Array | None = None) -> Any:
    """`input` where `condition` holds, and `other` elsewhere.

    Given the condition alone, which must be known, the indices of its true entries for each dim.

    Backward: `g` to the one that was chosen, and exactly 0 to the other.
    """
    if input is None and other is None:
        mask = known(condition, "condition", "use `where(condition, input, other)`")
        return tuple(map(jnp.asarray, np.atleast_1d(mask).nonzero()))
    if input is None or other is None:
        raise TypeError("give both input and other, or neither")
    return _choose(condition, input, other)


@staged
def _choose(condition: Array, input: Array, other: Array) -> Array:
    require_bool(condition, "condition")
    broadcast_shapes(condition=condition, input=input, other=other)
    return _where(condition, *promote(input, other))


@op(check=check_fill, complex=True)
def masked_fill(input: Array, mask: Array, value: Array | float) -> Array:
    """`input`, with `value` where `mask` holds.

    Backward: that of `where`.
    """
    require_bool(mask, "mask")
    broadcast_shapes(input=input, mask=mask)
    return _where(mask, as_fill(value, input.dtype, "value"), input)
