"""Matrix products, whichever way their factors lie, with the bias and the rounding in one pass."""

import math
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array

from fvjp._backends.native.multiplying import (
    CACHED_WORDS,
    PANEL,
    ceiling,
    factor_dtype,
    multiply_columns,
    multiply_rows,
    numbers_per_word,
    pack_columns,
    pack_left,
    pack_rows,
    prefetch_share,
    rounded_up,
    staggered,
    strip,
    word_dtype,
)
from fvjp._backends.native.runtime import (
    LANES,
    THREADS,
    TILE_ROWS,
    Buffer,
    Overwritten,
    Result,
    Scratch,
    Task,
    as_words,
    blocks,
    compiled,
    floats,
    load,
    native,
    per_word,
    share,
    store,
)
from fvjp._backends.native.sums import added_up
from fvjp._backends.native.transposing import transposed
from fvjp._core import DType, Shape
from fvjp._ops.products.contraction import Axes

_TASK_PRODUCTS = 1 << 21
"""Multiplications that take about as long as another thread takes to wake."""

_TASKS = 16
"""Enough to keep the threads of a small machine equally busy."""

_LONGEST_RUN = 768
"""Words that a tile goes through at once. The left factor's rows then stay in the first cache."""

_STREAMS_AFTER = 256
"""Entries of a row, by which a processor has begun to fetch the rest by itself."""

_FEWEST_ROWS = 4
"""In float32, XLA multiplies fewer by the right factor in less time than it takes to pack it."""
_FEW_ROWS = 128
"""Up to so many, the left factor is packed, and a large weight is read where it lies."""


class Plan(NamedTuple):
    """How the factors lie, and a task's block. Split sums have `parts` results, to be added."""

    left_by_rows: bool
    right_by_rows: bool
    rows: int
    columns: int
    depth: int
    parts: int


def even_blocks(size: int, most: int, unit: int) -> int:
    """The size, in whole units, of equal blocks of about `most` at most."""
    return rounded_up(ceiling(size, ceiling(size, max(most, 1))), unit)


def plan_product(batch: int, m: int, n: int, k: int, per_word: int, left_by_rows: bool) -> Plan:
    """Blocks of `m` rows and `n` columns for a sum over `k`."""
    words = ceiling(k, per_word)
    depth = even_blocks(
        words, _LONGEST_RUN if left_by_rows and words <= _LONGEST_RUN else 256, LANES
    )
    columns = even_blocks(n, min(CACHED_WORDS // depth, 256 if depth < words else 512), PANEL)
    # Unfinished sums share the cache with the packed factors.
    rows = even_blocks(
        m, 2048 if depth >= words and left_by_rows else CACHED_WORDS // columns, TILE_ROWS
    )
    wanted = max(min(batch * m * n * words // _TASK_PRODUCTS, max(_TASKS, 2 * THREADS)), 1)

    def tasks() -> int:
        return batch * ceiling(m, rows) * ceiling(n, columns)

    parts = 1
    if words > 4 * (m + n):
        parts = max(min(min(wanted, _TASKS) // tasks(), words // depth), 1)
    while tasks() * parts < wanted and (rows > 16 * TILE_ROWS or columns > PANEL):
        if columns > PANEL and (left_by_rows or columns > rows or rows <= 16 * TILE_ROWS):
            columns = even_blocks(n, rounded_up(columns // 2, PANEL), PANEL)
        else:
            rows = even_blocks(m, rows // 2, TILE_ROWS)
    return Plan(left_by_rows, False, rows, columns, depth * per_word, parts)


@compiled
def block_of(task: Task, plan: Plan, m: int, n: int) -> tuple[int, int, int, int, int, int]:
    """A task's matrix in the batch, its part of the sum, and its block's corner and size."""
    rest, across = divmod(task.number, blocks(n, plan.columns))
    rest, down = divmod(rest, blocks(m, plan.rows))
    batch, part = divmod(rest, plan.parts)
    top, column = down * plan.rows, across * plan.columns
    return batch, part, top, column, min(plan.rows, m - top), min(plan.columns, n - column)


@native(a="batch_or_1 a_rows a_columns", b="batch b_rows b_columns", c="parts batch m n")
def _multiply(
    task: Task,
    a: Buffer,
    b: Buffer,
    bias: Buffer,
    c: Buffer,
    left: Buffer,
    panels: Buffer,
    sums: Buffer,
    plan: Plan,
    adds: bool,
) -> None:
    """With `adds`, the product is added to what `c` holds. `bias` may be empty."""
    _, _, m, n = c.shape
    k = a.shape[2] if plan.left_by_rows else a.shape[1]
    batch, part, top, column, height, width = block_of(task, plan, m, n)
    own_a, own_b, own_c = a[batch % len(a)], b[batch], c[part, batch][top : top + height]
    first, last = share(Task(part, plan.parts), blocks(k, plan.depth))
    strips, per_strip = blocks(height, TILE_ROWS), blocks(width, PANEL)
    for run in range(first, last):
        start, stop = run * plan.depth, min((run + 1) * plan.depth, k)
        count = blocks(stop - start, per_word(panels))
        if plan.right_by_rows:
            pack_rows(own_b[start:stop], column, width, panels)
        else:
            columns = as_words(own_b[column : column + width])
            pack_columns(columns, start // per_word(panels), count, panels)
        if not plan.left_by_rows:
            pack_left(own_a[start:stop], top, height, left)
        for i in range(0, height, TILE_ROWS):
            tiles, targets = sums[i:] if last - first > 1 else sums, own_c[i : i + TILE_ROWS]
            rows = strip(own_a, top + i, start) if plan.left_by_rows else strip(own_a, 0, 0)
            for j in range(0, width, PANEL):
                panel, here = panels[j // PANEL][:count], Task(j // PANEL, per_strip)
                tile = Task(i // TILE_ROWS * per_strip + here.number, strips * per_strip)
                if run == last - 1:
                    prefetch_share(Task(0, 1), targets, column + j, min(width - j, PANEL))
                elif plan.right_by_rows:
                    prefetch_share(tile, own_b[stop : stop + plan.depth], column, width)
                if plan.left_by_rows:
                    following = own_a[min(top + i + TILE_ROWS, m) :][:TILE_ROWS]
                    prefetch_share(here, following, start, min(stop - start, _STREAMS_AFTER))
                    multiply_rows(tiles, j, width - j, run == first, rows, panel)
                else:
                    prefetch_share(tile, own_a[stop : stop + plan.depth], top, height)
                    multiply_columns(tiles, j, width - j, run == first, left, i, panel)
            for row in range(len(targets) if run == last - 1 else 0):
                for j in range(0, width, LANES):
                    before = load(bias, column + j) if len(bias) else floats(0)
                    before = load(targets[row], column + j) if adds else before
                    store(targets[row], column + j, load(tiles[row], j) + before)


def multiply(
    a: Array, b: Array, bias: Array | None, left_by_rows: bool, right_by_rows: bool, dtype: DType
) -> Array:
    """`a` is `[batch, m, k]` by rows, or else `[batch, k, m]`. `b` is `[batch, k, n]` by rows.

    The whole batch may share one `a`.
    """
    (m, k), n = a.shape[1:][:: 1 if left_by_rows else -1], b.shape[2 if right_by_rows else 1]
    a, b, pair = (
        a.astype(factor_dtype(a.dtype)),
        b.astype(factor_dtype(a.dtype)),
        numbers_per_word(a.dtype),
    )
    if k % pair and (left_by_rows or not right_by_rows):
        # A pair of neighbours in a row would reach into the next row. The odd term goes apart.
        a, b = (
            jnp.pad(x, ((0, 0), (0, 0), (0, 1))) if is_last else x
            for x, is_last in ((a, left_by_rows), (b, not right_by_rows))
        )
    plan = plan_product(len(b), m, n, k, pair, left_by_rows)._replace(right_by_rows=right_by_rows)
    word, depth, is_split = word_dtype(a.dtype), plan.depth // pair, plan.parts > 1
    shape, adds = (plan.parts, len(b), m, n), bias is not None and bias.ndim > 1 and not is_split
    found = _multiply(
        a,
        b,
        Scratch((0,), a.dtype) if bias is None or is_split or adds else bias,
        Overwritten(shape, dtype, bias)
        if adds
        else Result(shape, np.float32 if is_split else dtype),
        Scratch((0 if left_by_rows else depth, staggered(plan.rows)), word),
        Scratch((plan.columns // PANEL, depth, PANEL), word),
        Scratch((plan.rows if k > plan.depth else TILE_ROWS, plan.columns + LANES)),
        plan,
        adds,
        tasks=len(b) * plan.parts * ceiling(m, plan.rows) * ceiling(n, plan.columns),
    ).reshape(shape)
    if bias is None or not is_split:
        return added_up(found, dtype)
    return (added_up(found, np.float32) + bias).astype(dtype)


def _as_matrices(x: Array, inner: Shape, batch: Shape) -> tuple[Array, bool, Shape]:
    """`x` with three dims, whether the last is the one that is summed, and its other sizes."""
    free = tuple(dim for dim in range(x.ndim) if dim not in inner + batch)
    ends_inner = x.ndim - 1 in inner
    groups = (batch, free, inner) if ends_inner else (batch, inner, free)
    moved = x.transpose([dim for group in groups for dim in group])
    shape = [math.prod(x.shape[dim] for dim in group) for group in groups]
    return moved.reshape(shape), ends_inner, tuple(x.shape[dim] for dim in free)


def dot_product(a: Array, b: Array, bias: Array | None, *, axes: Axes, dtype: DType) -> Any:
    (a_inner, b_inner), (a_batch, b_batch) = axes
    left, left_by_rows, rows = _as_matrices(a, a_inner, a_batch)
    right, ends_inner, columns = _as_matrices(b, b_inner, b_batch)
    fewest = min(math.prod(rows), math.prod(columns), math.prod(a.shape[dim] for dim in a_inner))
    if fewest < _FEWEST_ROWS and (
        a.dtype == np.float32 or math.prod(columns) < _FEWEST_ROWS or not a_inner
    ):
        return NotImplemented
    m = math.prod(rows)
    if (
        left_by_rows
        and ends_inner
        and _FEWEST_ROWS <= m <= min(_FEW_ROWS, min(right.shape[1:]) // 2)
    ):
        found = transposed(multiply(right, left, None, True, False, np.float32))
        found = (found if bias is None else found + bias).astype(dtype)
    else:
        found = multiply(left, right, bias, left_by_rows, not ends_inner, dtype)
    return found.reshape(*(a.shape[dim] for dim in a_batch), *rows, *columns)
