"""Ops that write entries at given indices."""

from collections.abc import Sequence
from typing import Any, Literal

import jax.numpy as jnp
from jax import Array, lax

from fvjp._core import (
    Fault,
    canonical_dim,
    is_scalar,
    op,
    require_same_dtype,
)
from fvjp._ops.creation.factories import as_fill, check_fill
from fvjp._ops.elementwise.arithmetic import mul
from fvjp._ops.elementwise.operands import factor, is_one
from fvjp._ops.indexing.addressing import Layout, addresses, check_along
from fvjp._ops.indexing.assigning import assigned
from fvjp._ops.indexing.gathering import require_paired
from fvjp._ops.indexing.merging import merge
from fvjp._ops.shapes.reshaping import expanded, replaced


def _check_scatter(input: Array, dim: int, index: Array, src: Any, value: Any) -> Fault | None:
    check_fill(input, value if src is None else src)
    return check_along(input, dim, index)


@op(check=_check_scatter, overflow="estimated", complex=True)
def scatter(
    input: Array,
    dim: int,
    index: Array,
    src: Array | float | None = None,
    *,
    value: Array | float | None = None,
    reduce: Literal["add", "multiply"] | None = None,
) -> Array:
    """For `dim=0`, `input` with `y[index[i][j]][j] = src[i][j]`, and likewise for other dims.

    `src` may be a number, also called `value`. Of several writes to one place the last stays, on
    every device.

    Backward: each entry of `g` goes to the value that stands there in the result, so one that was
    overwritten gets 0. With `reduce`, that of `scatter_reduce`.
    """
    given = value if src is None else src
    if given is None or (src is not None and value is not None):
        raise TypeError("give either src or value")
    how = {None: "set", "add": "sum", "multiply": "prod"}[reduce]
    if not isinstance(src, Array) or src.ndim == 0:
        fill = jnp.asarray(as_fill(given, input.dtype, "value"))
        return _scatter(input, dim, index, fill, how, is_fill=True)
    return _scatter(input, dim, index, src, how)


@op(check=check_along, overflow="estimated", complex=True)
def scatter_add(input: Array, dim: int, index: Array, src: Array) -> Array:
    """`scatter`, adding `src` to what is there. Half precision accumulates in float32.

    Backward: `g` to `input`, and `gather(g, dim, index)` to `src`.
    """
    return _scatter(input, dim, index, src, "sum")


@op(check=check_along, overflow="estimated")
def scatter_reduce(
    input: Array,
    dim: int,
    index: Array,
    src: Array,
    reduce: Literal["sum", "prod", "mean", "amax", "amin"],
    *,
    include_self: bool = True,
) -> Array:
    """`scatter`, reducing all that lands on one place, with or without what was there.

    Backward: that of the reduction at each place. `"prod"` gives each factor the product of the
    others, which is exact with zeros. Ties in `"amax"` and `"amin"` share equally, among the
    entries that take part.
    """
    return _scatter(input, dim, index, src, reduce, include_self)


def _scatter(
    input: Array,
    dim: int,
    index: Array,
    src: Array,
    how: str,
    include_self: bool = True,
    is_fill: bool = False,
) -> Array:
    dim = canonical_dim(dim, input.ndim)
    require_same_dtype(input=input, src=src)
    if index.size == 0:
        return input
    if is_fill:
        src = expanded(src, index.shape)
    require_paired(index, input, "input", dim)
    require_paired(index, src, "src", None)
    x, index, src = jnp.atleast_1d(input, index, src)
    corner = (0,) * x.ndim
    reached = lax.slice(x, corner, replaced(index.shape, dim, x.shape[dim]))
    at, entries = addresses([index], [x.shape[dim]]), lax.slice(src, corner, index.shape)
    y = merge(how, reached, at, entries, Layout((dim,), paired=True), include_self)
    y = y if y.shape == x.shape else lax.dynamic_update_slice(x, y, corner)
    return y.reshape(input.shape)


@op(check=check_along, overflow="estimated", complex=True)
def index_add(
    input: Array, dim: int, index: Array, source: Array, *, alpha: Array | float = 1
) -> Array:
    """`input`, with `alpha` times slice `i` of `source` added to its slice `index[i]`.

    Backward: `g` to `input`, and `alpha·index_select(g, dim, index)` to `source`.
    """
    x, at, entries, layout = slices_at(input, dim, index, source)
    if not is_one(alpha):
        entries = mul(entries, factor("alpha", alpha, entries)).astype(x.dtype)
    return merge("sum", x, at, entries, layout).reshape(input.shape)


def slices_at(
    input: Array, dim: int, index: Array, source: Array, wrap: bool = False
) -> tuple[Array, Array, Array, Layout]:
    """The arguments of `merge` that send slice `i` of `source` to slice `index[i]` of `input`."""
    dim = canonical_dim(dim, input.ndim)
    require_same_dtype(input=input, source=source)
    if index.ndim > 1:
        raise ValueError(f"index must be a vector, not of shape {index.shape}")
    x, entries = jnp.atleast_1d(input, source)
    if entries.shape != (wanted := replaced(x.shape, dim, index.size)):
        raise ValueError(
            f"source must have shape {wanted}, for input of shape {input.shape} and "
            f"{index.size} indices along dim {dim}, not {source.shape}"
        )
    return x, addresses([index.ravel()], [x.shape[dim]], wrap=wrap), entries, Layout((dim,), dim)


@op(jit=False, complex=True)
def index_put(
    input: Array, indices: Sequence[Array], values: Array, accumulate: bool = False
) -> Array:
    """The pure form of `input[indices] = values`, or of `+=` with `accumulate`.

    `indices` are integer tensors or masks for the leading dims, as in `input.at[indices]`. Of
    several writes to one place the last stays; with `accumulate` they add up.

    Backward: that of `scatter`, or with `accumulate` that of `scatter_add`.
    """
    if not indices:
        raise IndexError("indices must not be empty")
    if is_scalar(values):
        values = as_fill(values, input.dtype, "values")
    require_same_dtype(input=input, values=values)
    return assigned(input, tuple(indices), values, accumulate)
