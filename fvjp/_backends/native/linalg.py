"""What lies around LAPACK's calls: batches of small triangular systems, and rows and layouts."""

import math

import numpy as np
from jax import Array

from fvjp._backends.native import transposing
from fvjp._backends.native.runtime import (
    LANES,
    Buffer,
    Result,
    Task,
    like,
    load,
    native,
    share,
    store,
    tasks_for,
)


def _as_batch(x: Array, dims: int = 2) -> Array:
    return x.reshape(math.prod(x.shape[:-dims]), *x.shape[-dims:])


@native(a="systems n n", b="systems n columns", x="systems n columns")
def _substitute(
    task: Task, a: Buffer, b: Buffer, x: Buffer, upward: bool, turned: bool, unit: bool
) -> None:
    """Solves for one row after the other. With `turned`, the system is that of `aᵀ`."""
    _, n, columns = b.shape
    for system in range(*share(task, len(a))):
        matrix, solved = a[system], x[system]
        for step in range(n):
            i = n - 1 - step if upward else step
            for c in range(0, columns, LANES):
                rest = load(b[system, i], c)
                for earlier in range(step):
                    j = n - 1 - earlier if upward else earlier
                    rest -= load(solved[j], c) * (matrix[j, i] if turned else matrix[i, j])
                store(solved[i], c, rest if unit else rest / matrix[i, i])


def substitution(
    a: Array, b: Array, *, lower: bool, unit: bool, transposed: bool, left: bool
) -> Array:
    """A system on the right is that of the transposes on the left."""
    sides, turned = _as_batch(b if left else b.mT), transposed == left
    tasks = tasks_for(b.size * a.shape[-1] // 2, len(sides))
    x = _substitute(_as_batch(a), sides, like(sides), lower == turned, turned, unit, tasks=tasks)
    return (x if left else x.mT).reshape(b.shape)


@native(swaps="systems count", order="systems rows")
def _order(task: Task, swaps: Buffer, order: Buffer) -> None:
    for system in range(*share(task, len(swaps))):
        rows = order[system]
        for i in range(len(rows)):
            rows[i] = i
        for i in range(min(swaps.shape[1], len(rows))):
            j = swaps[system, i]
            if 0 <= j < len(rows):
                rows[i], rows[j] = rows[j], rows[i]


def order_of_rows(swaps: Array, rows: int) -> Array:
    """XLA's own is a loop of several kernels for each row."""
    flat = _as_batch(swaps, 1)
    order = _order(flat, Result((len(flat), rows), np.int32), tasks=tasks_for(flat.size, len(flat)))
    return order.reshape(*swaps.shape[:-1], rows)


def by_columns(a: Array) -> Array:
    return transposing.transposed(_as_batch(a)).mT.reshape(a.shape)
