"""What follows entry by entry from images that lie channels last, inside one loop."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cache
from typing import Any

import jax.numpy as jnp
from jax import Array

from fvjp._backends.native.images.planes import as_they_lie
from fvjp._backends.native.runtime import (
    LANES,
    Overwritten,
    Result,
    Task,
    blocks,
    compiled,
    native,
    prefetch,
    share,
    store,
    tasks_for,
)
from fvjp._backends.native.terms import Term, Writer, function_of
from fvjp._core import DType, Shape
from fvjp._jax import channels_first, channels_last

ROWS_AT_ONCE = 16
"""Rows that share each load of a column's own values. The next so many are fetched meanwhile."""

_COLUMNS = """
def columns(operands, n, example, i):
    return ({loads})
"""
_ENTRY = """
def entry(operands, columns, n, r, i):
    {statements}
    return {result}
"""


@dataclass(frozen=True)
class Image:
    """An array's dims: the batch, one or more that count channels, and the pixels' `sizes`."""

    batch: int
    channels: int
    sizes: Shape

    @property
    def pixels(self) -> int:
        return math.prod(self.sizes)

    @property
    def size(self) -> int:
        return self.batch * self.channels * self.pixels

    def describes(self, shape: Shape) -> bool:
        middle = shape[1 : len(shape) - len(self.sizes)]
        return shape == (self.batch, *middle, *self.sizes) and math.prod(middle) == self.channels

    def as_rows(self, x: Array) -> Array:
        images = channels_last(x.reshape(self.batch, self.channels, *self.sizes))
        return images.reshape(-1, self.channels)

    def from_rows(self, y: Array, shape: Shape) -> Array:
        return channels_first(y.reshape(self.batch, *self.sizes, self.channels)).reshape(shape)


@dataclass(kw_only=True)
class _RowWriter(Writer):
    image: Image
    spent: Sequence[Array]
    columns: list[str] = field(default_factory=list)
    reads_examples: bool = False

    def loaded(self, x: Array, reader: Term | None) -> str:
        """An array that varies from pixel to pixel is read by rows, and any other by columns."""
        shape, image = reader.aval.shape if reader else x.shape, self.image
        if image.describes(x.shape):
            shape = x.shape
        elif reader and "broadcast_dimensions" in reader.eqn.params:
            dims = reader.eqn.params["broadcast_dimensions"]
            x = jnp.expand_dims(x, [dim for dim in range(len(shape)) if dim not in dims])
        lead = len(shape) - len(image.sizes)
        if x.shape == shape or math.prod(x.shape[lead:]) > 1:
            matrix = image.as_rows(jnp.broadcast_to(x, shape))
            if self.operands[0] is None and x.shape == shape and any(x is y for y in self.spent):
                self.operands[0], rows = matrix, "operands[0]"
            else:
                rows = self.passed(matrix)
            self.statements.append(f"prefetch({rows}, (r + {ROWS_AT_ONCE}) * n + i, 1)")
            return f"load(viewed({rows}, len({rows}), n)[r], i)"
        columns = jnp.broadcast_to(x, (len(x), *shape[1:lead], *x.shape[lead:]))
        rows = self.passed(columns.reshape(len(x), image.channels))
        self.reads_examples |= len(x) > 1
        self.columns.append(f"load(viewed({rows}[{'example' if len(x) > 1 else 0}], n), i), ")
        return f"columns[{len(self.columns) - 1}]"


class Entries:
    """An image or a term, as the `texts` of two functions for loops, and their operands.

    `entry(operands, columns(operands, n, example, i), n, r, i)` is the vector at column `i` of row
    `r`, which counts the pixels of the whole batch. `example` matters only if `reads_examples`.
    """

    def __init__(self, x: Term | Array, image: Image, spent: Sequence[Array] = ()) -> None:
        writer = _RowWriter(operands=[None], image=image, spent=spent)
        result = writer.vector(x)
        entry = _ENTRY.format(statements="; ".join(writer.statements), result=result)
        self.texts = _COLUMNS.format(loads="".join(writer.columns)), entry
        self._operands, self.reads_examples = tuple(writer.operands), writer.reads_examples
        self._shape = image.batch * image.pixels, image.channels

    def operands(self, dtype: DType) -> tuple[Any, ...]:
        """The operands, with a result as the first. It takes a `spent` image's place if it can."""
        old, *others = self._operands
        result = Result(self._shape, dtype) if old is None else Overwritten(old.shape, dtype, old)
        return result, *others


@cache
def for_loops(text: str) -> Callable[..., Any]:
    return compiled(function_of(text))


@compiled
def blocks_of(task: Task, rows: int, pixels: int) -> range:
    """This task's blocks of rows. None spans two examples, of so many `pixels` each."""
    return range(*share(task, rows // pixels * blocks(pixels, ROWS_AT_ONCE)))


@compiled
def rows_of(block: int, pixels: int) -> tuple[int, range]:
    """A block's example and its rows."""
    example, place = divmod(block, blocks(pixels, ROWS_AT_ONCE))
    first = example * pixels + place * ROWS_AT_ONCE
    return example, range(first, min(first + ROWS_AT_ONCE, (example + 1) * pixels))


@cache
def _loop_of(*texts: str) -> Any:
    columns_of, entry = map(for_loops, texts)

    def _entrywise(task: Task, operands: Any, pixels: int) -> None:
        y = operands[0]
        n = y.shape[1]
        for block in blocks_of(task, len(y), pixels):
            example, rows = rows_of(block, pixels)
            for i in range(0, n, LANES):
                columns = columns_of(operands, n, example, i)
                for r in rows:
                    prefetch(y, (r + ROWS_AT_ONCE) * n + i, 1)
                    store(y[r], i, entry(operands, columns, n, r, i))

    _entrywise.__doc__ = "".join(texts)
    return native()(_entrywise)


def computed(term: Term, image: Image, after: Sequence[Array] = ()) -> Array:
    """The term's array, from a loop that waits for the images `after`."""
    entries, rows = Entries(term, image), image.batch * image.pixels
    operands, tasks = entries.operands(term.aval.dtype), tasks_for(image.size, rows)
    pixels = image.pixels if entries.reads_examples else rows
    y = _loop_of(*entries.texts)(operands, pixels, tasks=tasks, after=as_they_lie(after))
    return image.from_rows(y, term.aval.shape)
