"""The backward pass of norms whose images lie channels last.

The cotangent may be a term, such as an activation's backward. Both passes then compute it.
"""

from collections.abc import Sequence
from dataclasses import replace
from functools import cache
from typing import Any

from jax import Array

from fvjp._backends.native.functions import fill
from fvjp._backends.native.images.entrywise import (
    ROWS_AT_ONCE,
    Entries,
    blocks_of,
    for_loops,
    rows_of,
)
from fvjp._backends.native.norms.channels import Channels
from fvjp._backends.native.runtime import (
    LANES,
    Buffer,
    Overwritten,
    Result,
    Task,
    Vector,
    compiled,
    floats,
    load,
    native,
    prefetch,
    store,
    tasks_for,
    viewed,
)
from fvjp._backends.native.sums import MOST_PARTS
from fvjp._backends.native.terms import Term
from fvjp._ops.layers.standardize import Statistics


@compiled
def _columns(values: Buffer, example: int, n: int, i: int) -> Vector:
    """One row of `values` may stand for all examples."""
    return load(viewed(values[min(example, len(values) - 1)], n), i)


@compiled
def _statistics(found: Statistics, example: int, n: int, i: int) -> tuple[Vector, Vector, Vector]:
    pivot, rest = _columns(found.pivot, example, n, i), _columns(found.rest, example, n, i)
    return pivot, rest, _columns(found.scale, example, n, i)


@compiled
def _normal(x: Buffer, r: int, i: int, pivot: Vector, rest: Vector, scale: Vector) -> Vector:
    prefetch(x, (r + ROWS_AT_ONCE) * x.shape[1] + i, 1)
    return ((load(x[r], i) - pivot) - rest) * scale


@cache
def _loops_for(*texts: str) -> tuple[Any, Any]:
    columns_of, cotangent = map(for_loops, texts)

    def _column_products(task: Task, g: Any, x: Buffer, found: Statistics, parts: Buffer) -> None:
        """Each column's `Σ g·normal` and `Σ g`."""
        example, part = divmod(task.number, parts.shape[1])
        sums, n, pixels = parts[example, part], x.shape[1], len(x) // len(parts)
        fill(viewed(sums), 0.0)
        for block in blocks_of(task, len(x), pixels):
            rows = rows_of(block, pixels)[1]
            for i in range(0, n, LANES):
                columns = columns_of(g, n, example, i)
                pivot, rest, scale = _statistics(found, example, n, i)
                plain = products = floats(0)
                for r in rows:
                    each = cotangent(g, columns, n, r, i)
                    plain += each
                    products += each * _normal(x, r, i, pivot, rest, scale)
                store(sums[0], i, load(sums[0], i) + products)
                store(sums[1], i, load(sums[1], i) + plain)

    def _column_gradient(
        task: Task, g: Any, x: Buffer, found: Statistics, gains: Buffer, means: Any, pixels: int
    ) -> None:
        dx, n = g[0], x.shape[1]
        for block in blocks_of(task, len(x), pixels):
            example, rows = rows_of(block, pixels)
            for i in range(0, n, LANES):
                columns, gain = columns_of(g, n, example, i), load(gains, i)
                pivot, rest, scale = _statistics(found, example, n, i)
                along, mean = _columns(means[0], example, n, i), _columns(means[1], example, n, i)
                for r in rows:
                    prefetch(dx, (r + ROWS_AT_ONCE) * n + i, 1)
                    centred = cotangent(g, columns, n, r, i) * gain - mean
                    normal = _normal(x, r, i, pivot, rest, scale)
                    store(viewed(dx, len(x), n)[r], i, (centred - normal * along) * scale)

    _column_products.__doc__ = _column_gradient.__doc__ = "".join(texts)
    shapes = {"x": "rows n", "found": "examples n"}
    return (
        native(**shapes, parts="runs parts two n")(_column_products),
        native(**shapes, gains="n", means="examples n")(_column_gradient),
    )


@native(parts="examples parts two n", sums="n", means="examples n")
def _column_means(
    task: Task, parts: Buffer, gain: Buffer, sums: Any, means: Any, count: int
) -> None:
    """Both sums over all examples, and the mean of each, times the gain, over every group."""
    groups, inner = gain.shape
    for which in range(2):
        total = sums[which]
        fill(total, 0.0)
        for example in range(len(parts)):
            mean = means[which][example]
            for i in range(0, len(total), LANES):
                whole = floats(0)
                for part in range(parts.shape[1]):
                    whole += load(parts[example, part, which], i)
                store(total, i, load(total, i) + whole)
                store(mean, i, whole * load(viewed(gain), i) / count)
            for group in range(groups if inner > 1 else 0):
                columns, joint = mean[group * inner : (group + 1) * inner], 0.0
                for column in range(inner):
                    joint += columns[column]
                fill(columns, joint)


def backward(
    g: Term | Array,
    x: Array,
    found: Statistics,
    gain: Array,
    channels: Channels,
    spent: Sequence[Array],
) -> tuple[Array, Sequence[Array]]:
    """The gradient of `x`, and those of the gain and the shift."""
    image, dtype = channels.image, (g.aval if isinstance(g, Term) else g).dtype
    entries = Entries(g, image, [y for y in spent if y.dtype == dtype])
    products, gradient = _loops_for(*entries.texts)
    rows, n = image.as_rows(x), image.channels
    found = Statistics(*(channels.per_column(each)[:, 0] for each in found))
    examples = len(found.scale)
    # A task stays within one run of rows, over which every column's own values are the same.
    runs = image.batch if entries.reads_examples else examples
    pixels = len(rows) // runs
    count = tasks_for(pixels * n, pixels, MOST_PARTS)
    parts, (first, *others) = Result((runs, count, 2, n)), entries.operands(dtype)
    if isinstance(first, Overwritten):
        # It passes through this loop too, or XLA would compute it for each loop apart.
        old, parts = products((first, *others), rows, found, parts, tasks=runs * count)
        first = replace(first, old=old)
    else:
        parts = products((None, *others), rows, found, parts, tasks=runs * count)
    results = (Result((n,)),) * 2, (Result((examples, n)),) * 2
    parts, size = parts.reshape(examples, -1, 2, n), len(rows) // examples * channels.inner
    *sums, along, mean = _column_means(parts, gain, *results, size, tasks=1)
    operands, tasks = (first, *others), tasks_for(image.size, len(rows))
    dx = gradient(operands, rows, found, gain.ravel(), (along, mean), pixels, tasks=tasks)
    return image.from_rows(dx, x.shape), sums
