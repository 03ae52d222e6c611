"""`cumprod` on the CPU: in groups while it stays well in range, and else in a float64 loop."""

import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from fvjp._core import on_its_own, private
from fvjp._ops.reducing import shifted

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

    return on_its_own(scanned, *arrays)


def product_by_steps(x: Array, *, dim: int) -> Array:
    return _in_double(lambda y, x: (y * x, y * x), 1, x, dim=dim, reverse=False)


def gradient_by_steps(g: Array, y: Array, x: Array, *, dim: int) -> Array:
    def step(later: Array, g: Array, before: Array, x: Array) -> tuple[Array, Array]:
        return (g + later) * x, (g + later) * before

    return _in_double(step, 0, g, shifted(y, dim, 1, 1), x, dim=dim, reverse=True)


def is_wide(*arrays: Array, dim: int) -> bool:
    x = arrays[-1]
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
    size = jnp.abs(private("moderate", x)[0])
    return (size + 1 / size).sum() < math.sqrt(jnp.finfo(x.dtype).max) / 4


def product_in_groups(x: Array, *, dim: int) -> tuple[Array, Callable[[], Array]]:
    groups = _InGroups(lax.mul, 1, x, dim, reverse=False)
    return _is_moderate(groups.within) & _is_moderate(groups.across), groups.result


def gradient_in_groups(
    g: Array, y: Array, x: Array, *, dim: int
) -> tuple[Array, Callable[[], Array]]:
    groups = _InGroups(lax.add, 0, g * y, dim, reverse=True)
    return _is_moderate(y), lambda: groups.result() / x
