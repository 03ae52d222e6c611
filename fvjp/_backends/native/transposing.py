"""Transposes that go block by block. XLA's own gather one entry after the other."""

from jax import Array

from fvjp._backends.native.runtime import (
    LANES,
    Buffer,
    Result,
    Task,
    blocks,
    compiled,
    native,
    prefetch,
    share,
    tasks_for,
    transpose_block,
)

_SIDE = 4 * LANES
"""Of a square that stays in the first cache, whichever side of the matrix is long."""


@compiled
def prefetch_rows(matrix: Buffer, row: int, column: int) -> None:
    """Further along a block's rows, which are more streams than a processor follows."""
    for each in range(row, row + LANES):
        prefetch(matrix, each * matrix.shape[1] + column + _SIDE, 1)


@native(x="matrices rows columns", y="matrices columns rows")
def _transpose(task: Task, x: Buffer, y: Buffer) -> None:
    count, rows, columns = x.shape
    down, across = blocks(rows, _SIDE), blocks(columns, _SIDE)
    for number in range(*share(task, count * down * across)):
        rest, right = divmod(number, across)
        matrix, low = divmod(rest, down)
        for j in range(right * _SIDE, min((right + 1) * _SIDE, columns), LANES):
            for i in range(low * _SIDE, min((low + 1) * _SIDE, rows), LANES):
                prefetch_rows(x[matrix], i, j)
                prefetch_rows(y[matrix], j, i)
                transpose_block(x[matrix][i:], j, y[matrix][j:], i)


def transposed(x: Array) -> Array:
    """Each of a batch of matrices."""
    y = Result((len(x), x.shape[2], x.shape[1]), x.dtype)
    return _transpose(x, y, tasks=tasks_for(x.size, x.size))
