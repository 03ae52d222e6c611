"""Elementwise ops that give bools."""

import jax.numpy as jnp
from jax import Array

from fvjp._core import (
    broadcast_shapes,
    op,
)
from fvjp._ops.elementwise.operands import comparable


@op
def eq(input: Array, other: Array) -> Array:
    """`input == other`, element by element.

    No gradient.
    """
    return jnp.equal(*comparable(input=input, other=other))


@op
def ne(input: Array, other: Array) -> Array:
    """`input != other`, element by element.

    No gradient.
    """
    return jnp.not_equal(*comparable(input=input, other=other))


@op
def lt(input: Array, other: Array) -> Array:
    """`input < other`, element by element.

    No gradient.
    """
    return jnp.less(*comparable(input=input, other=other))


@op
def le(input: Array, other: Array) -> Array:
    """`input <= other`, element by element.

    No gradient.
    """
    return jnp.less_equal(*comparable(input=input, other=other))


@op
def gt(input: Array, other: Array) -> Array:
    """`input > other`, element by element.

    No gradient.
    """
    return jnp.greater(*comparable(input=input, other=other))


@op
def ge(input: Array, other: Array) -> Array:
    """`input >= other`, element by element.

    No gradient.
    """
    return jnp.greater_equal(*comparable(input=input, other=other))


@op
def isnan(input: Array) -> Array:
    """Where `input` is NaN.

    No gradient.
    """
    return jnp.isnan(input)


@op
def isinf(input: Array) -> Array:
    """Where `input` is infinite, with either sign.

    No gradient.
    """
    return jnp.isinf(input)


@op
def isfinite(input: Array) -> Array:
    """Where `input` is neither infinite nor NaN.

    No gradient.
    """
    return jnp.isfinite(input)


@op
def logical_not(input: Array) -> Array:
    """Where `input` is zero.

    No gradient.
    """
    return jnp.logical_not(input)


@op
def logical_and(input: Array, other: Array) -> Array:
    """Where `input` and `other` are both nonzero.

    No gradient.
    """
    broadcast_shapes(input=input, other=other)
    return jnp.logical_and(input, other)


@op
def logical_or(input: Array, other: Array) -> Array:
    """Where `input` or `other` is nonzero.

    No gradient.
    """
    broadcast_shapes(input=input, other=other)
    return jnp.logical_or(input, other)
