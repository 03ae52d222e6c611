"""Many small triangular systems, for which a call into LAPACK costs more than the arithmetic."""

from typing import Any

import jax.numpy as jnp
from jax import Array

from fvjp._ops.linalg.systems.triangular import substitution

_MOST_ROWS = 6
"""The code grows with their square, and with more rows LAPACK is nearly as fast."""

_LEAST_SIZE = 1 << 10
"""Fewer entries than this are solved in microseconds either way."""


def _is_small(a: Any, b: Any, **options: bool) -> bool:
    return 0 < a.shape[-1] <= _MOST_ROWS


@substitution.implement("cpu", when=_is_small, min_size=_LEAST_SIZE, shards=True)
def _(a: Array, b: Array, *, lower: bool, unit: bool, transposed: bool, left: bool) -> Array:
    if transposed == left:
        a, lower = a.mT, not lower
    b, rows = b if left else b.mT, range(a.shape[-1])
    solved: dict[int, Array] = {}
    for i in rows if lower else reversed(rows):
        rest = b[..., i, :] - sum(a[..., i, j, None] * x for j, x in solved.items())
        solved[i] = rest if unit else rest / a[..., i, i, None]
    return jnp.stack([solved[i] for i in rows], -2 if left else -1)
