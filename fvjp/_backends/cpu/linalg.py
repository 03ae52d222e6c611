"""Batches of triangular systems, and the work around LAPACK's factorizations."""

import math
from typing import Any

import jax.numpy as jnp
from jax import Array, lax

from fvjp._backends.cpu.native import loops_in
from fvjp._ops.linalg.matrices import by_columns
from fvjp._ops.linalg.spectra.decomposing import sum_of_entries
from fvjp._ops.linalg.systems.lu import lu_factors
from fvjp._ops.linalg.systems.triangular import substitution

_MOST_UNROLLED = 6
"""Rows. The code grows with their square."""
_MOST_LOOPED = 128
"""Rows of a system that a plain loop solves faster than LAPACK does."""
_LEAST_TURNED = 128
"""Rows and columns of a matrix that XLA takes long to transpose."""

_LEAST_SIZE = 1 << 10
"""Fewer entries than this are solved in microseconds either way."""


def _is_small_or_a_batch(a: Any, b: Any, **options: bool) -> bool:
    return a.size > 0 and b.size > 0 and (a.shape[-1] <= _MOST_UNROLLED or a.ndim > 2)


@substitution.implement("cpu", when=_is_small_or_a_batch, min_size=_LEAST_SIZE)
def _(a: Array, b: Array, **options: bool) -> Array:
    if a.shape[-1] <= _MOST_UNROLLED:
        return _unrolled(a, b, **options)
    loops = a.shape[-1] <= _MOST_LOOPED and loops_in("linalg")
    return (loops.substitution if loops else _one_by_one)(a, b, **options)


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


@by_columns.implement(
    "cpu", when=lambda a: a.size > 0, pays=lambda a: min(a.shape[-2:]) >= _LEAST_TURNED
)
def _(a: Array) -> Any:
    loops = loops_in("linalg")
    return loops.by_columns(a) if loops else NotImplemented


@lu_factors.implement("cpu", when=lambda a: a.size > 0, min_size=_LEAST_TURNED**2)
def _(a: Array) -> Any:
    if not (loops := loops_in("linalg")):
        return NotImplemented
    packed, swaps, _ = lu_factors.formula(a)
    return packed, swaps, loops.order_of_rows(swaps, a.shape[-2])


@sum_of_entries.implement(
    "cpu", when=lambda a: 0 < math.prod(a.shape[-2:]) <= _MOST_UNROLLED**2, min_size=_LEAST_SIZE
)
def _(a: Array) -> Array:
    """XLA would hand a reduction to its pool. A batched LAPACK call that follows on one of the
    pool's threads often gets no second core."""
    first, *others = jnp.unstack(lax.collapse(a, -2), axis=-1)
    return sum(others, first)
