"""Products of many entries, right with zeros and where a partial product leaves the range."""

import jax.numpy as jnp
from jax import Array, lax

from fvjp._core import (
    DType,
    canonical_dim,
    is_inexact,
    kernel,
    op,
    rule,
)
from fvjp._ops.reductions.reducing import (
    accumulable,
    exponent_of,
    is_normal,
    kept,
    power_of_two,
    recurrence,
    shifted,
)


def _balanced(x: Array, dim: int) -> tuple[Array, Array, Array]:
    """Split `x` as `factors·2**steps`, so that the product of any run of factors is near 1.

    Returns the factors, the steps and the steps' running sum. Zeros, infinities and NaN are
    factors as they are.
    """
    fixed = lax.stop_gradient(x)
    whole = exponent_of(fixed)
    fraction = jnp.log2(jnp.where(is_normal(fixed), jnp.abs(times_power_of_two(fixed, -whole)), 1))
    running = lax.cumsum(whole, dim) + jnp.round(lax.cumsum(fraction, dim)).astype(jnp.int32)
    steps = running - shifted(running, dim, 1, 0)
    return times_power_of_two(x, -steps), steps, running


def times_power_of_two(x: Array, exponent: Array) -> Array:
    """`x·2**exponent`, in two factors, since the power alone may not fit."""
    half = exponent // 2
    return x * power_of_two(half, x.dtype) * power_of_two(exponent - half, x.dtype)


def _last(x: Array, dim: int) -> Array:
    return lax.slice_in_dim(x, -1, None, axis=dim)


@kernel
def running_product(x: Array, *, dim: int) -> Array:
    factors, _, running = _balanced(x, dim)
    return times_power_of_two(lax.cumprod(factors, dim), running)


@kernel
def whole_product(x: Array, *, dim: int) -> Array:
    return _last(running_product.formula(x, dim=dim), dim)


@kernel
def whole_product_backward(g: Array, y: Array, x: Array, *, dim: int) -> Array:
    factors, steps, running = _balanced(x, dim)
    before = shifted(lax.cumprod(factors, dim), dim, 1, 1)
    after = shifted(lax.cumprod(factors, dim, reverse=True), dim, -1, 1)
    return g * times_power_of_two(before * after, _last(running, dim) - steps)


@rule
def _prod(x: Array, *, dim: int) -> Array:
    return whole_product(x, dim=dim)


@_prod.backward
def _(g: Array, y: Array, x: Array, *, dim: int) -> Array:
    # Not the result, which half precision has rounded.
    return whole_product_backward(g, whole_product(x, dim=dim), x, dim=dim)


@op(overflow="estimated", complex=True)
def prod(
    input: Array, dim: int | None = None, keepdim: bool = False, *, dtype: DType | None = None
) -> Array:
    """The product along `dim`, or of everything.

    Backward: `g` times the product of the other entries, exact with any number of zeros.
    """
    x = accumulable(input, dtype)
    along = 0 if dim is None else canonical_dim(dim, x.ndim)
    rows = x.ravel() if dim is None or not x.ndim else x
    if is_inexact(x.dtype) and x.size:
        y = _prod(rows, dim=along)
    else:
        y = rows.prod(along, dtype=x.dtype)
    return kept(y, x, tuple(range(x.ndim)) if dim is None else (along,), keepdim)


@kernel
def running_product_backward(g: Array, y: Array, x: Array, *, dim: int) -> Array:
    # The quotient fails at a zero, and the recurrence where only a partial product overflows.
    divides = is_normal(y).all(dim, keepdims=True)
    quotient = lax.cumsum(g * jnp.where(divides, y, 0), dim, True) / jnp.where(divides, x, 1)
    later = recurrence(shifted(jnp.where(divides, 0, x), dim, -1, 0), g, dim, reverse=True)
    return jnp.where(divides, quotient, shifted(y, dim, 1, 1) * later)


@rule
def _cumprod(x: Array, *, dim: int) -> Array:
    return running_product(x, dim=dim)


@_cumprod.backward
def _(g: Array, y: Array, x: Array, *, dim: int) -> Array:
    return running_product_backward(g, y, x, dim=dim)


@op(overflow="estimated", complex=True)
def cumprod(input: Array, dim: int, *, dtype: DType | None = None) -> Array:
    """The running product along `dim`.

    Backward: `Σ g[j]·y[j]/x[i]` over `j ≥ i`; with zeros, the same sum formed without dividing.
    """
    x, dim = accumulable(input, dtype), canonical_dim(dim, input.ndim)
    if not x.ndim or not x.size:
        return x
    return _cumprod(x, dim=dim) if is_inexact(x.dtype) else lax.cumprod(x, dim)
