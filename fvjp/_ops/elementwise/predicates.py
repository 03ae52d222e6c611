"""Tests of closeness and equality, and the rarer tests of single numbers."""

import jax.numpy as jnp
from jax import Array

from fvjp._core import (
    broadcast_shapes,
    is_inexact,
    is_scalar,
    op,
    require_between,
    require_same_dtype,
    wide,
)
from fvjp._ops.elementwise.comparisons import eq
from fvjp._ops.elementwise.operands import as_float, comparable


@op
def isposinf(input: Array) -> Array:
    """Where `input` is `inf`.

    No gradient.
    """
    return jnp.isposinf(input)


@op
def isneginf(input: Array) -> Array:
    """Where `input` is `−inf`.

    No gradient.
    """
    return jnp.isneginf(input)


@op(complex=True)
def logical_xor(input: Array, other: Array) -> Array:
    """Where just one of `input` and `other` is nonzero.

    No gradient.
    """
    broadcast_shapes(input=input, other=other)
    return (input != 0) ^ (other != 0)


@op(complex=True)
def isclose(
    input: Array, other: Array, rtol: float = 1e-05, atol: float = 1e-08, equal_nan: bool = False
) -> Array:
    """Where `|input − other| ≤ atol + rtol·|other|`. An infinity is close only to itself.

    No gradient.
    """
    if not is_scalar(input) and not is_scalar(other):
        require_same_dtype(input=input, other=other)
    require_between("rtol", rtol, 0)
    require_between("atol", atol, 0)
    a, b = map(wide, comparable(input=input, other=other))
    # Integers are subtracted as such, since as floats two large neighbours would be equal.
    gap = abs(a - b) if is_inexact(a.dtype) else _distance(a, b)
    close = (a == b) | (jnp.isfinite(gap) & (gap <= atol + rtol * abs(as_float(b))))
    return close | (jnp.isnan(a) & jnp.isnan(b)) if equal_nan else close


def _distance(a: Array, b: Array) -> Array:
    """`|a − b|` of integers or bools, as a float. It always fits their unsigned dtype."""
    unsigned = f"uint{8 * a.dtype.itemsize}"
    return as_float(jnp.maximum(a, b).astype(unsigned) - jnp.minimum(a, b).astype(unsigned))


@op(complex=True)
def allclose(
    input: Array, other: Array, rtol: float = 1e-05, atol: float = 1e-08, equal_nan: bool = False
) -> Array:
    """Whether `isclose` holds everywhere, as a 0-d tensor, so that it works under `jit` too.

    No gradient.
    """
    return isclose(input, other, rtol, atol, equal_nan).all()


@op(complex=True)
def equal(input: Array, other: Array) -> Array:
    """Whether the shapes and all elements are the same, as a 0-d tensor. NaN equals nothing.

    No gradient.
    """
    return eq(input, other).all() if input.shape == other.shape else jnp.array(False)
