"""`x[...]`, and the ops that are one of its cases."""

import operator
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from fvjp._core import (
    Box,
    Shape,
    canonical_dim,
    converted,
    default_int,
    guarded,
    is_integer,
    op,
    staged,
)
from fvjp._core.registry import Declaration, register
from fvjp._core.watching import watcher
from fvjp._jax import is_symbolic, is_traced
from fvjp._ops.indexing.gathering import take
from fvjp._ops.indexing.selection import Selection, addressed, canonical_item, given_items, unboxed
from fvjp._ops.shapes.pieces import window
from fvjp._ops.shapes.reshaping import reshaped


def _subscript(input: Array, key: Any) -> Array:
    x, given = unboxed(input), given_items(key)
    chosen = Selection(np.shape(x), [canonical_item(item) for item in given])
    starts = tuple(span.start for span in chosen.spans)
    stops = tuple(span.stop for span in chosen.spans)
    steps = tuple(span.step for span in chosen.spans)
    origin: Any = None
    if not is_traced(x) and not any(map(is_symbolic, stops)):
        # With the window's origin as an operand, `data[i : i + n]` in a loop compiles once.
        origin = np.array(starts, np.int32)
        starts, stops = (0,) * len(starts), tuple(map(operator.sub, stops, starts))
    found = chosen.indices("use `where(mask, x, 0)`, `masked_fill` or `masked_select(size=...)`")
    dims, indices = tuple(found), tuple(found.values())
    y = _select(input, origin, starts, stops, steps, tuple(chosen.sizes), dims, indices)
    y = guarded(y, *chosen.faults)
    boxes = [type(item) for item in given if isinstance(item, Box)]
    return boxes[0](y) if boxes and not isinstance(y, Box) else y  # type: ignore[return-value]


@staged
def _select(
    x: Array,
    origin: Array | None,
    starts: Shape,
    stops: Shape,
    steps: Shape,
    sizes: Shape,
    dims: Shape,
    indices: Sequence[Array],
) -> Array:
    if origin is not None:
        x = lax.dynamic_slice(x, list(origin), stops, allow_negative_indices=False)
    x = reshaped(window(x, starts, stops, steps), sizes)
    return take(x, *addressed(sizes, dims, indices)) if dims else x


def __getitem__(input: Array, indices: Any) -> Array:
    """`input[indices]`, with ints, slices, `None`, `...`, lists, and integer or boolean tensors.

    A boolean mask must be known, so it cannot be traced by `jit`.

    Backward: `g`, placed among zeros. Repeated indices add up.
    """
    # Not an `op`, which would hash the slices and could not tell `x[[0, 1]]` from `x[0, 1]`.
    return watcher.call("__getitem__", lambda args, _: _subscript(*args), (input, indices), {})


register(
    Declaration(
        __getitem__, ("Tensor.__getitem__",), "plain", (), creates=False, takes_complex=True
    )
)


def slices_before(x: Array, dim: int, position: Array | int, name: str) -> tuple[slice, ...]:
    """The slices that come before `dim` in a subscript."""
    if np.ndim(x) == 0:
        raise IndexError(f"dim {dim} is out of range: the tensor is 0-d")
    if np.ndim(position) or not is_integer(jax.dtypes.result_type(position)):
        raise TypeError(f"{name} must be an int or a 0-d integer tensor")
    return (slice(None),) * canonical_dim(dim, np.ndim(x))


@op(jit=False, complex=True)
def select(input: Array, dim: int, index: Array | int) -> Array:
    """The slice at `index` along `dim`, without that dim.

    Backward: `g`, placed among zeros.
    """
    return _subscript(input, (*slices_before(input, dim, index, "index"), index))


@op(jit=False, complex=True)
def narrow(input: Array, dim: int, start: Array | int, length: int) -> Array:
    """`length` slices along `dim`, from `start` on. `start` may be traced.

    Backward: `g`, placed among zeros.
    """
    before = slices_before(input, dim, start, "start")
    size = np.shape(input)[dim]
    if not 0 <= length <= size:
        raise ValueError(f"length must be from 0 to {size}, the size of dim {dim}, not {length}")
    if is_traced(start):
        first = jnp.where(start < 0, converted(jnp.asarray(start), default_int()) + size, start)
        index = jnp.where(first < 0, size, first) + jnp.arange(length)
        return _subscript(input, (*before, index))
    offset = operator.index(start)
    if not -size <= offset <= size:
        raise IndexError(f"start {offset} is out of range: expected {-size} to {size}")
    offset += size * (offset < 0)
    if offset + length > size:
        raise ValueError(f"start {start} and length {length} reach past dim {dim} of size {size}")
    return _subscript(input, (*before, slice(offset, offset + length)))
