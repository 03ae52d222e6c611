"""The pure forms of `x[...] = values` and `x[...] += values`.

Slices are written as one window, index arrays by a scatter into that window, and a lone mask by a
choice, which needs no count of its entries and so works when it is traced.
"""

import math
from collections.abc import Sequence
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from fvjp._core import (
    Fault,
    Shape,
    broadcasts_to,
    converted,
    guarded,
    is_complex,
    is_inexact,
    is_scalar,
    promote,
    result_type,
    rule,
    staged,
    widened,
)
from fvjp._core.integers import with_overflow_as_na
from fvjp._jax import is_traced
from fvjp._ops.creation.factories import check_fill
from fvjp._ops.elementwise.arithmetic import add
from fvjp._ops.indexing.compacting import count_true, dealt, spoiled
from fvjp._ops.indexing.masking import where
from fvjp._ops.indexing.merging import merge
from fvjp._ops.indexing.selection import (
    Selection,
    Span,
    addressed,
    canonical_item,
    given_items,
    is_mask,
    unboxed,
)
from fvjp._ops.shapes.reshaping import expanded, reshaped


def assigned(input: Array, key: Any, values: Array, accumulate: bool) -> Array:
    """`input`, with `values` written to `input[key]`, or with `accumulate` added to it."""
    x, items = unboxed(input), [canonical_item(item) for item in given_items(key)]
    chosen = Selection(np.shape(x), items)
    masks = {dim: item for dim, item in chosen.tensors.items() if is_mask(item)}
    has_lone_mask = len(masks) == len(chosen.tensors) == 1
    if chosen.tensors and not has_lone_mask and int in map(type, items):
        # As part of the scatter's addresses, an int spares copying its slice out and back.
        chosen = Selection(np.shape(x), [np.array(i) if type(i) is int else i for i in items])
    found = masks if has_lone_mask else chosen.indices("make it the only tensor in the subscript")
    check_fill(x, values)
    # With the window's origin as an operand, a loop over positions compiles once.
    origin: Any = tuple(span.start for span in chosen.spans)
    lengths, steps = tuple(s.length for s in chosen.spans), tuple(s.step for s in chosen.spans)
    sizes, dims, indices = tuple(chosen.sizes), tuple(found), tuple(found.values())
    y = _assign(input, origin, lengths, steps, sizes, dims, indices, values, accumulate)
    if has_lone_mask:
        rows = _rows(np.shape(unboxed(values)), len(sizes) - dims[0] - indices[0].ndim)
        return guarded(y, _check_rows(rows, indices[0]))
    return guarded(y, *chosen.faults)


def _rows(shape: Shape, trailing: int) -> int:
    """How many values there are for a mask's true entries, before `trailing` whole dims."""
    return shape[-trailing - 1] if len(shape) > trailing else 1


def _check_rows(rows: int, mask: Array) -> Fault | None:
    if rows == 1:
        return None
    count, start = count_true(mask), f"values for {rows} entries do not broadcast to the"
    if is_traced(count):
        return Fault(lambda: count != rows, ValueError(f"{start} mask's true entries"))
    if count != rows:
        raise ValueError(f"{start} mask's {count} true entries")
    return None


@staged(overflow="marked")
def _assign(
    x: Array,
    origin: Sequence[Array],
    lengths: Shape,
    steps: Shape,
    sizes: Shape,
    dims: Shape,
    indices: Sequence[Array],
    values: Array,
    accumulate: bool,
) -> Array:
    values = _cast(values, x.dtype, accumulate, has_tensors=bool(dims))
    is_whole = lengths == x.shape
    region = reshaped(x if is_whole else _window(x, origin, lengths, steps), sizes)
    if not dims:
        entries = _stretched(values, sizes)
        y = add(region, entries) if accumulate else entries
    elif is_mask(indices[0]):
        y = _through_mask(region, dims[0], indices[0] != 0, values, accumulate)
    else:
        index, layout = addressed(sizes, dims, indices)
        entries = _stretched(values, layout.entries_shape(sizes, index))
        how, write = ("sum", with_overflow_as_na(merge)) if accumulate else ("set", merge)
        y = write(how, region, index, entries, layout)
    y = reshaped(y.astype(x.dtype), lengths)
    return y if is_whole else _overwrite(x, origin, y, steps=steps)


def _cast(values: Array, dtype: np.dtype[Any], accumulate: bool, has_tensors: bool) -> Array:
    """As in PyTorch, only a plain write of a number, or to slices, may drop a fraction."""
    given = result_type(values)
    may_truncate = not accumulate and (is_scalar(values) or not has_tensors)
    drops_fraction = is_inexact(given) and not is_inexact(dtype) and not may_truncate
    if drops_fraction or (is_complex(given) and not is_complex(dtype)):
        raise TypeError(f"values of {given} do not fit a tensor of {dtype}: convert one of them")
    if not isinstance(values, Array):
        values = promote(values, np.zeros((), dtype))[0]
    return converted(values, widened(dtype) if accumulate else dtype)


def _stretched(values: Array, shape: Shape) -> Array:
    """`values`, broadcast. As in PyTorch, they may have extra leading dims of size 1."""
    extra = max(values.ndim - len(shape), 0)
    if not broadcasts_to(values.shape, (1,) * extra + shape):
        raise ValueError(f"values of shape {values.shape} do not broadcast to the indexed {shape}")
    return expanded(reshaped(values, values.shape[extra:]), shape)


def _through_mask(x: Array, dim: int, mask: Array, values: Array, accumulate: bool) -> Array:
    before, after = x.shape[:dim], x.shape[dim + mask.ndim :]
    rows, flat = _rows(values.shape, len(after)), mask.ravel()
    entries = _stretched(values, (*before, rows, *after))
    if rows != 1:
        entries = dealt(entries, flat, dim)
    x, chosen = reshaped(x, (*before, flat.size, *after)), flat.reshape(-1, *[1] * len(after))
    if accumulate:
        y = add(x, where(chosen, entries, jnp.zeros((), entries.dtype)))
    else:
        y = where(chosen, entries, x)
    return y if rows == 1 else spoiled(y, flat.sum() != rows)


def _hull(lengths: Shape, steps: Shape) -> Shape:
    """The sizes from a window's first entry to its last."""
    return tuple(Span(0, length, step).stop for length, step in zip(lengths, steps))


def _window(x: Array, origin: Sequence[Array], lengths: Shape, steps: Shape) -> Array:
    hull = lax.dynamic_slice(x, origin, _hull(lengths, steps), allow_negative_indices=False)
    return lax.slice(hull, (0,) * x.ndim, hull.shape, steps)


def _overwritten(x: Array, origin: Sequence[Array], entries: Array, steps: Shape) -> Array:
    if math.prod(steps) > 1 and entries.size:
        gaps = [(0, 0, step - 1) for step in steps]
        spaced = lax.pad(entries, jnp.zeros((), entries.dtype), gaps)
        is_entry = lax.pad(jnp.ones(entries.shape, bool), False, gaps)
        entries = jnp.where(is_entry, spaced, _window(x, origin, spaced.shape, (1,) * x.ndim))
    return lax.dynamic_update_slice(x, entries, origin, allow_negative_indices=False)


@rule(widen=False)
def _overwrite(x: Array, origin: Sequence[Array], entries: Array, *, steps: Shape) -> Array:
    return _overwritten(x, origin, entries, steps)


@_overwrite.backward
def _(
    g: Array, y: Array, x: Array, origin: Sequence[Array], entries: Array, *, steps: Shape
) -> tuple[Array, None, Array]:
    cleared = _overwritten(g, origin, jnp.zeros(entries.shape, g.dtype), steps)
    return cleared, None, _window(g, origin, entries.shape, steps)
