"""Reads and writes by index. ATen gives a subscript as one index or `None` for each dim."""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import jax.numpy as jnp
from jax import Array, lax

from fvjp import _functions as ops
from fvjp._core import OPS, is_inexact
from fvjp._jax import is_traced
from fvjp._ops.indexing.assigning import assigned
from fvjp._ops.indexing.selection import is_mask
from fvjp._torch.aten.table import translates
from fvjp._torch.graph.gradients import straight_through

subscript = OPS["Tensor.__getitem__"]


def _as_subscript(indices: Sequence[Array | None]) -> tuple[Array | slice, ...]:
    return tuple(slice(None) if index is None else index for index in indices)


def _along(x: Array, dim: int, *bounds: int | None) -> tuple[slice, ...]:
    return (*[slice(None)] * (dim % x.ndim), slice(*bounds))


@translates("index", "_unsafe_index")
def _(input: Array, indices: Sequence[Array | None]) -> Array:
    return subscript(input, _as_subscript(indices))


@translates("slice")
def _(input: Array, dim: int, start: int | None, end: int | None, step: int) -> Array:
    return subscript(input, _along(input, dim, start, end, step))


@translates("max_unpool2d", "max_unpool3d")
def _(
    input: Array,
    indices: Array,
    output_size: Sequence[int],
    stride: Any = None,
    padding: Any = None,
) -> Array:
    """It is a scatter into each plane, where every write gets the gradient."""
    planes = input.shape[: -len(output_size)]
    empty = jnp.zeros((*planes, math.prod(output_size)), input.dtype)
    flat = ops.flatten(indices, len(planes)), ops.flatten(input, len(planes))
    return ops.reshape(scattered(empty, -1, *flat), (*planes, *output_size))


def _written(write: Callable[..., Array], add: Callable[..., Array], x: Array, new: Array) -> Array:
    """`write(x, new)`. As in PyTorch, a value that another overwrites still gets a gradient."""
    if not is_inexact(x.dtype) or not is_traced(new):
        return write(x, new)
    each_counted = add(write(x, jnp.zeros_like(new)), new)
    return straight_through(write(lax.stop_gradient(x), lax.stop_gradient(new)), each_counted)


@translates("index_put", "_unsafe_index_put")
def _(input: Array, indices: Sequence[Array | None], values: Array, accumulate: bool) -> Array:
    def write(x: Array, new: Array, accumulate: bool = accumulate) -> Array:
        return assigned(x, _as_subscript(indices), new, accumulate)

    if accumulate or all(index is None or is_mask(index) for index in indices):
        return write(input, values)
    return _written(write, partial(write, accumulate=True), input, values)


@translates("scatter.src")
def scattered(input: Array, dim: int, index: Array, src: Array) -> Array:
    write, add = (partial(_indexed, op, dim, index) for op in (ops.scatter, ops.scatter_add))
    return _written(write, add, input, src)


@translates("index_copy")
def _(input: Array, dim: int, index: Array, source: Array) -> Array:
    write, add = (partial(_indexed, op, dim, index) for op in (ops.index_copy, ops.index_add))
    return _written(write, add, input, source)


def _indexed(op: Callable[..., Array], dim: int, index: Array, x: Array, new: Array) -> Array:
    return op(x, dim, index, new)


@translates("embedding_bag")
def _(
    weight: Array,
    indices: Array,
    offsets: Array,
    scale_grad_by_freq: bool,
    mode: int,
    per_sample_weights: Array | None,
    include_last_offset: bool,
    padding_idx: int | None = None,
) -> tuple[Array, ...]:
    bags = ops.embedding_bag(
        indices,
        weight,
        offsets,
        scale_grad_by_freq=scale_grad_by_freq,
        mode=("sum", "mean", "max")[mode],
        per_sample_weights=per_sample_weights,
        include_last_offset=include_last_offset,
        padding_idx=padding_idx,
    )
    return (bags,)  # The op's other results serve only PyTorch's backward.
