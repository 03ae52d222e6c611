"""Elementwise ops that give bools."""

import jax.numpy as jnp
from jax import Array

from fvjp._core import (
    broadcast_shapes,
    op,
)
from fvjp._ops.elementwise.operands import comparable


@op(complex=True)
def eq(input: Array, other: Array) -> Array:
    """`input == other`, element by element.

    No gradient.
    """
    return jnp.equal(*comparable(input=input, other=other))


@op(aliases=["not_equal"], complex=True)
def ne(input: Array, other: Array) -> Array:
    """`input != other`, element by element.

    No gradient.
    """
    return jnp.not_equal(*comparable(input=input, other=other))


@op(aliases=["less"])
def lt(input: Array, other: Array) -> Array:
    """`input < other`, element by element.

    No gradient.
    """
    return jnp.less(*comparable(input=input, other=other))


@op(aliases=["less_equal"])
def le(input: Array, other: Array) -> Array:
    """`input <= other`, element by element.

    No gradient.
    """
    return jnp.less_equal(*comparable(input=input, other=other))


@op(aliases=["greater"])
def gt(input: Array, other: Array) -> Array:
    """`input > other`, element by element.

    No gradient.
    """
    return jnp.greater(*comparable(input=input, other=other))


@op(aliases=["greater_equal"])
def ge(input: Array, other: Array) -> Array:
    """`input >= other`, element by element.

    No gradient.
    """
    return jnp.greater_equal(*comparable(input=input, other=other))


@op(complex=True)
def isnan(input: Array) -> Array:
    """Where `input` is NaN.

    No gradient.
    """
    return jnp.isnan(input)


@op(complex=True)
def isinf(input: Array) -> Array:
    """Where `input` is infinite, with either sign.

    No gradient.
    """
    return jnp.isinf(input)


@op(complex=True)
def isfinite(input: Array) -> Array:
    """Where `input` is neither infinite nor NaN.

    No gradient.
    """
    return jnp.isfinite(input)


@op(complex=True)
def logical_not(input: Array) -> Array:
    """Where `input` is zero.

    No gradient.
    """
    return jnp.logical_not(input)


@op(complex=True)
def logical_and(input: Array, other: Array) -> Array:
    """Where `input` and `other` are both nonzero.

    No gradient.
    """
    broadcast_shapes(input=input, other=other)
    return jnp.logical_and(input, other)


@op(complex=True)
def logical_or(input: Array, other: Array) -> Array:
    """Where `input` or `other` is nonzero.

    No gradient.
    """
    broadcast_shapes(input=input, other=other)
    return jnp.logical_or(input, other)
