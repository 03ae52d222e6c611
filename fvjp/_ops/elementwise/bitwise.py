"""Ops on the bits of integers and bools."""

from collections.abc import Callable
from functools import reduce

import jax.numpy as jnp
from jax import Array

from fvjp._core import (
    NA,
    has_na,
    is_floating,
    op,
)
from fvjp._ops.elementwise.operands import joined, refuse_bool


def _on_bits(function: Callable[..., Array], **operands: Array) -> Array:
    xs = joined(floating=False, **operands)
    if is_floating(xs[0].dtype):
        raise TypeError(f"the operands must hold integers or bools, not {xs[0].dtype}")
    y = function(*xs)
    if not has_na(y.dtype):
        return y
    return jnp.where(reduce(jnp.logical_or, [x == NA for x in xs]), NA, y)


@op(overflow="marked")
def bitwise_and(input: Array, other: Array) -> Array:
    """`input & other`.

    No gradient.
    """
    return _on_bits(jnp.bitwise_and, input=input, other=other)


@op(overflow="marked")
def bitwise_or(input: Array, other: Array) -> Array:
    """`input | other`.

    No gradient.
    """
    return _on_bits(jnp.bitwise_or, input=input, other=other)


@op(overflow="marked")
def bitwise_xor(input: Array, other: Array) -> Array:
    """`input ^ other`.

    No gradient.
    """
    return _on_bits(jnp.bitwise_xor, input=input, other=other)


@op(overflow="marked")
def bitwise_not(input: Array) -> Array:
    """`~input`.

    No gradient.
    """
    return _on_bits(jnp.invert, input=input)


def _shifted_left(x: Array, count: Array) -> Array:
    refuse_bool(input=x)
    y = x << count
    return jnp.where(y >> count == x, y, NA) if has_na(y.dtype) else y


@op(overflow="marked")
def bitwise_left_shift(input: Array, other: Array) -> Array:
    """`input << other`.

    No gradient.
    """
    return _on_bits(_shifted_left, input=input, other=other)


@op(overflow="marked")
def bitwise_right_shift(input: Array, other: Array) -> Array:
    """`input >> other`, which keeps the sign.

    No gradient.
    """
    refuse_bool(input=input, other=other)
    return _on_bits(jnp.right_shift, input=input, other=other)
