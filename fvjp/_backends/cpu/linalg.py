"""Batches of triangular systems."""

import math
from typing import Any

import jax.numpy as jnp
from jax import Array, lax

from fvjp._ops.linalg.systems.triangular import substitution

_MOST_ROWS = 6
"""The code grows with their square, and with more rows LAPACK is nearly as fast."""

_LEAST_SIZE = 1 << 10
"""Fewer entries than this are solved in microseconds either way."""


def _is_small_or_a_batch(a: Any, b: Any, **options: bool) -> bool:
    return a.size > 0 and (a.shape[-1] <= _MOST_ROWS or a.ndim > 2)


@substitution.implement("cpu", when=_is_small_or_a_batch, min_size=_LEAST_SIZE)
def _(a: Array, b: Array, **options: bool) -> Array:
    return (_unrolled if a.shape[-1] <= _MOST_ROWS else _one_by_one)(a, b, **options)


def _one_by_one(a: Array, b: Array, **options: bool) -> Array:
    """jaxlib shares a batch out to XLA's threads and blocks on one of them meanwhile. With two
    cores, a forward and a backward solve that run at once would wait for each other for ever."""
    systems = tuple(x.reshape(math.prod(x.shape[:-2]), *x.shape[-2:]) for x in (a, b))
    solved = lax.map(lambda each: substitution.formula(each[0], each[1], **options), systems)
    return solved.reshape(b.shape)


def _unrolled(
    a: Array, b: Array, *, lower: bool, unit: bool, transposed: bool, left: bool
) -> Array:
    """For a small system, a call into LAPACK costs more than the arithmetic."""
    if transposed == left:
        a, lower = a.mT, not lower
    b, rows = b if left else b.mT, range(a.shape[-1])
    solved: dict[int, Array] = {}
    for i in rows if lower else reversed(rows):
        rest = b[..., i, :] - sum(a[..., i, j, None] * x for j, x in solved.items())
        solved[i] = rest if unit else rest / a[..., i, i, None]
    return jnp.stack([solved[i] for i in rows], -2 if left else -1)
