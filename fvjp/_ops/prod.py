"""Products of many entries, right with zeros and where a partial product leaves the range."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from fvjp._core import (
    DType,
    Tuned,
    canonical_dim,
    is_floating,
    on_its_own,
    op,
    private,
    rule,
    shortcut,
)
from fvjp._ops.reducing import (
    accumulable,
    exponent_of,
    is_normal,
    kept,
    power_of_two,
    recurrence,
    shifted,
)

GROUP = 4
"""Each entry is combined with up to this many. XLA's own running product uses 16, and is slower."""
STEP_WIDTH = 16
"""With this many rows side by side, a loop along them beats XLA's own running product."""


def _balanced(x: Array, dim: int) -> tuple[Array, Array, Array]:
    """Split `x` as `factors·2**steps`, so that the product of any run of factors is near 1.

    Returns the factors, the steps and the steps' running sum. Zeros, infinities and NaN are
    factors as they are.
    """
    fixed = lax.stop_gradient(x)
    whole = exponent_of(fixed)
    fraction = jnp.log2(jnp.where(is_normal(fixed), jnp.abs(_scale(fixed, -whole)), 1))
    running = lax.cumsum(whole, dim) + jnp.round(lax.cumsum(fraction, dim)).astype(jnp.int32)
    steps = running - shifted(running, dim, 1, 0)
    return _scale(x, -steps), steps, running


def _scale(x: Array, exponent: Array) -> Array:
    """`x·2**exponent`, in two factors, since the power alone may not fit."""
    half = exponent // 2
    return x * power_of_two(half, x.dtype) * power_of_two(exponent - half, x.dtype)


def _last(x: Array, dim: int) -> Array:
    return lax.slice_in_dim(x, -1, None, axis=dim)


def _running_product(x: Array, *, dim: int) -> Array:
    factors, _, running = _balanced(x, dim)
    return _scale(lax.cumprod(factors, dim), running)


def _whole_product(x: Array, *, dim: int) -> Array:
    return _last(_running_product(x, dim=dim), dim)


def _direct_product(x: Array, *, dim: int) -> tuple[Array, Callable[[], Array]]:
    # A partial product that leaves the range becomes 0 or infinite, and stays so.
    y = x.prod(dim, keepdims=True)
    return is_normal(y), lambda: y


def _product_of_others(g: Array, y: Array, x: Array, *, dim: int) -> Array:
    factors, steps, running = _balanced(x, dim)
    before = shifted(lax.cumprod(factors, dim), dim, 1, 1)
    after = shifted(lax.cumprod(factors, dim, reverse=True), dim, -1, 1)
    return g * _scale(before * after, _last(running, dim) - steps)


def _quotient(g: Array, y: Array, x: Array, *, dim: int) -> tuple[Array, Callable[[], Array]]:
    return is_normal(y), lambda: g * (y / x)


_product = shortcut(_whole_product, _direct_product)
_product_gradient = shortcut(_product_of_others, _quotient)


@rule
def _prod(x: Array, *, dim: int) -> Array:
    return _product(x, dim=dim)


@_prod.backward
def _(g: Array, y: Array, x: Array, *, dim: int) -> Array:
    # Not the result, which half precision has rounded.
    return _product_gradient(g, _product(x, dim=dim), x, dim=dim)


@op
def prod(
    input: Array, dim: int | None = None, keepdim: bool = False, *, dtype: DType | None = None
) -> Array:
    """The product along `dim`, or of everything.

    Backward: `g` times the product of the other entries, exact with any number of zeros.
    """
    x = accumulable(input, dtype)
    along = 0 if dim is None else canonical_dim(dim, x.ndim)
    rows = x.ravel() if dim is None or not x.ndim else x
    if is_floating(x.dtype) and x.size:
        y = _prod(rows, dim=along)
    else:
        y = rows.prod(along, dtype=x.dtype)
    return kept(y, x, tuple(range(x.ndim)) if dim is None else (along,), keepdim)


def _later_products(g: Array, y: Array, x: Array, *, dim: int) -> Array:
    # The quotient fails at a zero, and the recurrence where only a partial product overflows.
    divides = is_normal(y).all(dim, keepdims=True)
    quotient = lax.cumsum(g * jnp.where(divides, y, 0), dim, True) / jnp.where(divides, x, 1)
    later = recurrence(shifted(jnp.where(divides, 0, x), dim, -1, 0), g, dim, reverse=True)
    return jnp.where(divides, quotient, shifted(y, dim, 1, 1) * later)


def _in_double(
    step: Callable[..., tuple[Array, Array]], start: float, *arrays: Array, dim: int, reverse: bool
) -> Array:
    """Scan along `dim` with a float64 carry, whose range makes balancing needless."""

    def float32_step(carry: Array, entries: list[Array]) -> tuple[Array, Array]:
        carry, result = step(carry, *(x.astype(carry.dtype) for x in entries))
        return carry, result.astype(jnp.float32)

    def scanned(*arrays: Array) -> Array:
        steps = [jnp.moveaxis(x, dim, 0) for x in arrays]
        with jax.enable_x64():
            carry = jnp.full(steps[0].shape[1:], start, jnp.float64)
            return jnp.moveaxis(lax.scan(float32_step, carry, steps, reverse=reverse)[1], 0, dim)

    return on_its_own(scanned, *arrays)


def _running_product_by_steps(x: Array, *, dim: int) -> Array:
    return _in_double(lambda y, x: (y * x, y * x), 1, x, dim=dim, reverse=False)


def _later_products_by_steps(g: Array, y: Array, x: Array, *, dim: int) -> Array:
    def step(later: Array, g: Array, before: Array, x: Array) -> tuple[Array, Array]:
        return (g + later) * x, (g + later) * before

    return _in_double(step, 0, g, shifted(y, dim, 1, 1), x, dim=dim, reverse=True)


def _is_wide(*arrays: Array, dim: int) -> bool:
    x = arrays[-1]
    return x.dtype == jnp.float32 and x.size >= STEP_WIDTH * x.shape[dim]


def _accumulated(combine: Any, unit: float, x: Array, dim: int, reverse: bool = False) -> Array:
    """A running sum or product: within groups, and then across their totals."""
    before, size, after = x.shape[:dim], x.shape[dim], x.shape[dim + 1 :]

    def between(place: int, value: Any, elsewhere: Any) -> list[Any]:
        return [elsewhere] * place + [value] + [elsewhere] * len(after)

    x = jnp.pad(x, between(dim, (0, -size % GROUP), (0, 0)), constant_values=unit)
    x = x.reshape(*before, -1, GROUP, *after)
    window = between(dim + 1, GROUP, 1)
    padding = between(dim + 1, (0, GROUP - 1) if reverse else (GROUP - 1, 0), (0, 0))
    y = lax.reduce_window(x, np.array(unit, x.dtype), combine, window, None, padding)
    if size > GROUP:
        totals = lax.index_in_dim(y, 0 if reverse else -1, dim + 1, keepdims=False)
        running = _accumulated(combine, unit, totals, dim, reverse)
        y = combine(y, jnp.expand_dims(shifted(running, dim, -1 if reverse else 1, unit), dim + 1))
    return lax.slice_in_dim(y.reshape(*before, -1, *after), 0, size, axis=dim)


def _all_normal(y: Array) -> Array:
    low, high = (jnp.abs(private(use, y)[0]) for use in ("low", "high"))
    return is_normal(low.min()) & is_normal(high.sum())


def _direct_running_product(x: Array, *, dim: int) -> tuple[Array, Callable[[], Array]]:
    y = _accumulated(lax.mul, 1, x, dim)
    return _all_normal(y), lambda: y


def _running_quotient(
    g: Array, y: Array, x: Array, *, dim: int
) -> tuple[Array, Callable[[], Array]]:
    return _all_normal(y), lambda: _accumulated(lax.add, 0, g * y, dim, reverse=True) / x


_running = shortcut(
    Tuned(_running_product, _running_product_by_steps, _is_wide), _direct_running_product
)
_running_gradient = shortcut(
    Tuned(_later_products, _later_products_by_steps, _is_wide), _running_quotient
)


@rule
def _cumprod(x: Array, *, dim: int) -> Array:
    return _running(x, dim=dim)


@_cumprod.backward
def _(g: Array, y: Array, x: Array, *, dim: int) -> Array:
    return _running_gradient(g, y, x, dim=dim)


@op
def cumprod(input: Array, dim: int, *, dtype: DType | None = None) -> Array:
    """The running product along `dim`.

    Backward: `Σ g[j]·y[j]/x[i]` over `j ≥ i`; with zeros, the same sum formed without dividing.
    """
    x, dim = accumulable(input, dtype), canonical_dim(dim, input.ndim)
    if not x.ndim or not x.size:
        return x
    return _cumprod(x, dim=dim) if is_floating(x.dtype) else lax.cumprod(x, dim)
