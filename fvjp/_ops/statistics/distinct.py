"""The distinct values of a tensor."""

import math
from typing import Any, Literal

import jax.numpy as jnp
from jax import Array, lax

from fvjp._core import Variants, default_int, guarded, op, staged
from fvjp._ops.creation.factories import check_fill
from fvjp._ops.indexing.addressing import Layout
from fvjp._ops.indexing.compacting import listed, padded, staying_known, true_positions
from fvjp._ops.reductions.sorting import sort_keys, stable_order
from fvjp._ops.shapes.rearranging import ravel
from fvjp._ops.shapes.reshaping import replaced, require_dim


def _lexicographic_order(rows: Array) -> Array:
    """By a stable sort for each column, from the last to the first."""
    *others, last = range(rows.shape[1])
    keys = sort_keys(rows, descending=False).T

    def refine(order: Array, column: Array) -> tuple[Array, None]:
        return order[stable_order(column[order], dim=0)], None

    order = stable_order(keys[last], dim=0)
    return lax.scan(refine, order, keys[:last], reverse=True)[0] if others else order


@staged
def _runs(x: Array, dim: int | None, sorts: bool) -> tuple[Array, Array]:
    """An order of the elements or slices in which equal ones are runs, and where each starts."""
    x = x.ravel() if dim is None else jnp.moveaxis(x, dim, 0)
    places = jnp.arange(x.shape[0])
    rows = lax.stop_gradient(x).reshape(x.shape[0], math.prod(x.shape[1:]))
    order = _lexicographic_order(rows) if sorts and rows.size != 0 else places
    rows = rows[order]
    return order, (rows != jnp.roll(rows, 1, 0)).any(1) | (places == 0)


@staged
def _summary(
    x: Array,
    dim: int | None,
    order: Array,
    is_start: Array,
    starts: Array,
    count: Array,
    fill: Array | float | None,
) -> tuple[Array, Array, Array]:
    """The first of each run, the run of each element or slice, and the runs' lengths."""
    source, along = (ravel(x), 0) if dim is None else (x, dim)
    values = listed(source, Layout((0,)).gather(order, starts[:, None]), count, fill, along)
    run = jnp.cumsum(is_start, dtype=default_int()) - 1
    inverse = jnp.zeros_like(run).at[order].set(run, unique_indices=True)
    counts = jnp.zeros_like(run, shape=starts.shape).at[run].add(1, mode="drop")
    inverse = inverse.reshape(x.shape) if dim is None else inverse
    return values, inverse, padded(counts, count, None)


def _distinct(
    input: Array, sorts: bool, wanted: tuple[bool, bool], dim: int | None, size: Any, fill: Any
) -> Any:
    check_fill(input, fill)
    if dim is not None:
        dim = require_dim(dim, input)
        if 0 in replaced(input.shape, dim):
            raise ValueError(f"the slices of shape {input.shape} along dim {dim} have no elements")
    with staying_known(input):
        order, is_start = _runs(input, dim, sorts)
    starts, count, fault = true_positions(is_start, size, "input")
    values, *others = guarded(_summary(input, dim, order, is_start, starts, count, fill), fault)
    extras = [each for each, is_wanted in zip(others, wanted) if is_wanted]
    return (values, *extras) if extras else values


_VARIANTS: Variants = [
    ({"return_inverse": Literal[False], "return_counts": Literal[False]}, Array),
    ({}, tuple[Array, ...]),
]


@op(jit=False, variants=_VARIANTS)
def unique(
    input: Array,
    sorted: bool = True,
    return_inverse: bool = False,
    return_counts: bool = False,
    dim: int | None = None,
    *,
    size: int | None = None,
    fill_value: Array | float | None = None,
) -> Any:
    """The distinct elements, or slices along `dim`, always sorted. Each NaN is distinct.

    If asked for, each entry's place among them and their counts follow. Under `jit` a traced input
    needs `size`. The values are then padded with `fill_value`, by default the first of them, and
    the counts with 0. Both are all NaN or missing integers if `size` is too small.

    Backward: `g` goes to the first occurrence of each value.
    """
    return _distinct(input, True, (return_inverse, return_counts), dim, size, fill_value)


@op(jit=False, variants=_VARIANTS)
def unique_consecutive(
    input: Array,
    return_inverse: bool = False,
    return_counts: bool = False,
    dim: int | None = None,
    *,
    size: int | None = None,
    fill_value: Array | float | None = None,
) -> Any:
    """`unique` without sorting: the first of each run of equal elements or slices.

    Backward: `g` goes to the first of each run.
    """
    return _distinct(input, False, (return_inverse, return_counts), dim, size, fill_value)
