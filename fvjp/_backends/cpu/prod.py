"""Products as they come while they stay in range. `cumprod` goes in groups or in a float64 loop."""

import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from fvjp._backends.cpu.fusion import not_inlined, shortcut, unshared
from fvjp._ops.reductions.prod import (
    running_product,
    running_product_backward,
    whole_product,
    whole_product_backward,
)
from fvjp._ops.reductions.reducing import is_normal, shifted

GROUP = 4
"""Each entry is combined with up to this many. XLA's own running product uses 16, and is slower."""
STEP_WIDTH = 16
"""With this many rows side by side, a loop along them beats XLA's own running product."""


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

    return not_inlined(scanned, *arrays)


def _product_by_steps(x: Array, *, dim: int) -> Array:
    if not _is_wide(x, dim):
        return running_product.formula(x, dim=dim)
    return _in_double(lambda y, x: (y * x, y * x), 1, x, dim=dim, reverse=False)


def _gradient_by_steps(g: Array, y: Array, x: Array, *, dim: int) -> Array:
    if not _is_wide(x, dim):
        return running_product_backward.formula(g, y, x, dim=dim)

    def step(later: Array, g: Array, before: Array, x: Array) -> tuple[Array, Array]:
        return (g + later) * x, (g + later) * before

    return _in_double(step, 0, g, shifted(y, dim, 1, 1), x, dim=dim, reverse=True)


def _is_wide(x: Array, dim: int) -> bool:
    return x.dtype == jnp.float32 and x.size >= STEP_WIDTH * x.shape[dim]


class _InGroups:
    """A running sum or product: within groups, and then across their totals."""

    def __init__(self, combine: Any, unit: float, x: Array, dim: int, reverse: bool) -> None:
        self._combine, self._shape, self._dim = combine, x.shape, dim
        before, size, after = x.shape[:dim], x.shape[dim], x.shape[dim + 1 :]

        def only_at(place: int, value: Any, elsewhere: Any) -> list[Any]:
            return [elsewhere] * place + [value] + [elsewhere] * len(after)

        x = jnp.pad(x, only_at(dim, (0, -size % GROUP), (0, 0)), constant_values=unit)
        x = x.reshape(*before, -1, GROUP, *after)
        window = only_at(dim + 1, GROUP, 1)
        padding = only_at(dim + 1, (0, GROUP - 1) if reverse else (GROUP - 1, 0), (0, 0))
        self.within = lax.reduce_window(x, np.array(unit, x.dtype), combine, window, None, padding)
        totals = lax.index_in_dim(self.within, 0 if reverse else -1, dim + 1, keepdims=False)
        if size > GROUP:
            totals = _InGroups(combine, unit, totals, dim, reverse).result()
        self.across = shifted(totals, dim, -1 if reverse else 1, unit)

    def result(self) -> Array:
        shape, dim = self._shape, self._dim
        y = self._combine(self.within, jnp.expand_dims(self.across, dim + 1))
        return lax.slice_in_dim(
            y.reshape(*shape[:dim], -1, *shape[dim + 1 :]), 0, shape[dim], axis=dim
        )


def _is_moderate(x: Array) -> Array:
    """Whether every entry is so near 1 that the product or quotient of any two is normal."""
    size = jnp.abs(unshared("moderate", x)[0])
    return (size + 1 / size).sum() < math.sqrt(jnp.finfo(x.dtype).max) / 4


@shortcut(running_product, _product_by_steps)
def _product_in_groups(x: Array, *, dim: int) -> tuple[Array, Callable[[], Array]]:
    groups = _InGroups(lax.mul, 1, x, dim, reverse=False)
    return _is_moderate(groups.within) & _is_moderate(groups.across), groups.result


@shortcut(running_product_backward, _gradient_by_steps)
def _gradient_in_groups(
    g: Array, y: Array, x: Array, *, dim: int
) -> tuple[Array, Callable[[], Array]]:
    groups = _InGroups(lax.add, 0, g * y, dim, reverse=True)
    return _is_moderate(y), lambda: groups.result() / x


@shortcut(whole_product)
def _direct_product(x: Array, *, dim: int) -> tuple[Array, Callable[[], Array]]:
    # A partial product that leaves the range becomes 0 or infinite, and stays so.
    y = x.prod(dim, keepdims=True)
    return is_normal(y), lambda: y


@shortcut(whole_product_backward)
def _quotient(g: Array, y: Array, x: Array, *, dim: int) -> tuple[Array, Callable[[], Array]]:
    return is_normal(y), lambda: g * (y / x)
