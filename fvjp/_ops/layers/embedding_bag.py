"""Embeddings that are pooled over bags of indices."""

from typing import Literal, NamedTuple, TypeAlias

import jax
import jax.numpy as jnp
from jax import Array, lax

from fvjp._core import (
    check_indices,
    check_values,
    converted,
    default_int,
    is_integer,
    op,
    poison,
    require_floating,
    require_same_dtype,
    wide,
    widened,
)
from fvjp._ops.indexing.embedding import embedding
from fvjp._ops.indexing.gathering import gather
from fvjp._ops.layers.bag_rules import summed, winning_rows

Mode: TypeAlias = Literal["sum", "mean", "max"]


class Bags(NamedTuple):
    members: Array
    """For each index, the number of its bag, or -1."""
    lengths: Array
    """One for all bags, or a column."""
    size: int
    run: int | None
    """The length of every bag, where they are the rows of a matrix."""


def _are_disordered(offsets: Array, count: int) -> Array:
    return (offsets[:1] != 0).any() | (offsets[1:] < offsets[:-1]).any() | (offsets > count).any()


def _bags(input: Array, offsets: Array | None, include_last_offset: bool) -> Bags:
    if input.ndim == 2 and offsets is None:
        members = lax.broadcasted_iota(default_int(), input.shape, 0).ravel()
        return Bags(members, jnp.asarray(input.shape[1]), *input.shape)
    if input.ndim != 1 or offsets is None or offsets.ndim != 1:
        raise ValueError(
            "give a matrix of indices without offsets, or a vector with a vector of offsets, not "
            f"shapes {input.shape} and {None if offsets is None else offsets.shape}"
        )
    if not is_integer(offsets.dtype):
        raise TypeError(f"offsets must hold integers, not {offsets.dtype}")
    size = offsets.shape[0] - include_last_offset
    if size < 0:
        raise ValueError("with include_last_offset, offsets must not be empty")
    starts = converted(offsets, default_int())
    members = jnp.zeros_like(input, starts.dtype).at[starts].add(1, mode="drop").cumsum() - 1
    lengths = jnp.diff(jnp.append(starts, input.size))[:size, None]
    return Bags(jnp.where(members < size, members, -1), lengths, size, None)


def _pooled(table: Array, rows: Array, bags: Bags, factors: Array, mode: Mode) -> Array:
    """A row of -1 is padding. A factor of NaN spoils its bag, and its row's gradient."""
    if mode == "max":
        winners = winning_rows(lax.stop_gradient(table), rows, bags.members, size=bags.size)
        maxima = wide(gather(table, 0, jnp.maximum(winners, 0)))
        is_spoilt = jnp.isnan(_totals(factors, rows, bags))
        return poison(jnp.where(winners < 0, 0, maxima), is_spoilt)
    y = summed(table, rows, bags.members, factors, size=bags.size, run=bags.run)
    return y if mode == "sum" else y / jnp.maximum(bags.lengths, 1).astype(y.dtype)


def _totals(factors: Array, rows: Array, bags: Bags) -> Array:
    """Each bag's sum of `factors`, as a column."""
    one = jnp.ones_like(factors, shape=(1, 1))
    return summed(one, jnp.minimum(rows, 0), bags.members, factors, size=bags.size, run=bags.run)


def _check(input: Array, weight: Array, offsets: Array | None) -> None:
    check_indices(input, len(weight), "index")
    if offsets is not None:
        message = f"offsets must start at 0, never fall, and stay within the {input.size} indices"
        check_values(lambda offsets: _are_disordered(offsets, input.size), message, offsets)


@op(check=_check)
def embedding_bag(
    input: Array,
    weight: Array,
    offsets: Array | None = None,
    max_norm: float | None = None,
    norm_type: float = 2,
    scale_grad_by_freq: bool = False,
    mode: Mode = "mean",
    sparse: bool = False,
    per_sample_weights: Array | None = None,
    include_last_offset: bool = False,
    padding_idx: int | None = None,
) -> Array:
    """The sum, mean or maximum of the `embedding` of each bag of indices. An empty bag gives 0.

    A bag is a row of the matrix `input`, or the part of the vector `input` from one of `offsets` to
    the next. Entries of `padding_idx` are left out, as are those after an included last offset.
    `max_norm`, `scale_grad_by_freq` and `sparse` are as in `embedding`.

    Backward: each bag's `g`, added to its rows or to each column's first maximum, in float32 for
    half precision. The gathered rows are not saved.
    """
    require_floating(weight=weight)
    require_same_dtype(weight=weight, per_sample_weights=per_sample_weights)
    if weight.ndim != 2:
        raise ValueError(f"weight must be 2-d, not of shape {weight.shape}")
    if not is_integer(input.dtype):
        raise TypeError(f"input must hold integers, not {input.dtype}")
    if per_sample_weights is not None and (mode, per_sample_weights.shape) != ("sum", input.shape):
        raise ValueError(f"per_sample_weights needs mode='sum', and input's shape {input.shape}")
    if mode == "max" and (scale_grad_by_freq or sparse):
        raise ValueError("mode='max' goes with neither scale_grad_by_freq nor sparse")
    size, count = weight.shape[0], _bags(input, offsets, include_last_offset).size
    if padding_idx is not None and not -size <= padding_idx < size:
        raise IndexError(f"padding_idx {padding_idx} is out of range for {size} rows")
    if 0 in (*input.shape, *weight.shape, count):
        return jnp.zeros_like(weight, shape=(count, weight.shape[1]))

    is_adjusted = max_norm is not None or scale_grad_by_freq

    def pooled(table: Array, scales: Array | None) -> Array:
        index = converted(input.ravel(), default_int())
        bags = _bags(input, offsets, include_last_offset)
        ones = jnp.ones_like(index, widened(table.dtype))
        factors = ones if scales is None else wide(scales.ravel())
        factors = poison(factors, (index < 0) | (index >= size))
        rows = jnp.clip(index, 0, size - 1)
        if padding_idx is not None:
            rows = jnp.where(index == padding_idx % size, -1, rows)
            bags = bags._replace(lengths=_totals(ones, rows, bags))
        if is_adjusted:
            table = embedding(index, table, None, max_norm, norm_type, scale_grad_by_freq)
            rows = jnp.where(rows < 0, -1, jnp.arange(rows.size))
        return _pooled(table, rows, bags, factors, mode)

    # Neither the rows that `embedding` gathers are worth saving, nor a matrix's numbers of bags.
    saves_little = is_adjusted or (offsets is None and mode != "max")
    y = (jax.checkpoint(pooled) if saves_little else pooled)(weight, per_sample_weights)
    if offsets is not None:
        y = poison(y, _are_disordered(offsets, input.size))
    return y.astype(weight.dtype)
