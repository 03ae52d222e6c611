"""Quantiles, which lie between two ranks."""

from typing import Literal

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from fvjp._core import (
    Fault,
    check_values,
    converted,
    is_scalar,
    op,
    poison,
    reduced_dims,
    require_floating,
    require_same_dtype,
    rule,
    widened,
)
from fvjp._ops.elementwise.arithmetic import lerp
from fvjp._ops.elementwise.exponentials import difference
from fvjp._ops.reductions.extrema import selected
from fvjp._ops.shapes.permuting import movedim
from fvjp._ops.shapes.rearranging import ravel
from fvjp._ops.shapes.reshaping import reshaped
from fvjp._ops.statistics.ranks import count_numbers, positions_of

Interpolation = Literal["linear", "lower", "higher", "midpoint", "nearest"]


@rule
def _between(low: Array, high: Array, weight: Array) -> Array:
    """`lerp`, also where an end is infinite or the ends' difference overflows."""
    of_low = jnp.where(weight == 1, 0, (1 - weight) * low)
    of_high = jnp.where(weight == 0, 0, weight * high)
    return jnp.where(jnp.isfinite(high - low), lerp(low, high, weight), of_low + of_high)


@_between.backward
def _(g: Array, y: Array, low: Array, high: Array, weight: Array) -> tuple[Array, Array, Array]:
    return g * (1 - weight), g * weight, g * difference(high, low)


def _of_rows(rows: Array, q: Array, interpolation: Interpolation, skips_nan: bool) -> Array:
    """The quantiles at the vector `q` along the last dim, in its place."""
    dim, size = rows.ndim - 1, rows.shape[-1]
    numbers = count_numbers(rows, dim)
    last = jnp.maximum(numbers - 1, 0) if skips_nan else jnp.full_like(numbers, size - 1)
    # NaN sorts last, so a row that it wins is read at its end.
    rank = jnp.where(skips_nan | (numbers == size), q, 1) * last.astype(q.dtype)
    whole = jnp.floor(lax.stop_gradient(rank))
    # The end is kept as an integer, since a float may not hold it.
    below = jnp.where(whole >= last.astype(q.dtype), last, whole.astype(np.int32))
    above = below + (rank > whole)

    def at(*wanted: Array) -> list[Array]:
        ranks = jnp.clip(jnp.concatenate(wanted, dim), 0, last)
        return jnp.split(selected(rows, positions_of(rows, ranks, dim), dim=dim), len(wanted), dim)

    if interpolation == "linear":
        # At a whole rank there are still two ends, so that `q` gets the slope between them.
        at_end = (below == last) & (last > 0)
        low, high = at(below - at_end, below - at_end + 1)
        return _between(low, high, rank - whole + at_end)
    if interpolation == "midpoint":
        low, high = at(below, above)
        return _between(low, high, jnp.asarray(0.5))
    nearest = jnp.where(jnp.rint(rank) > whole, above, below)
    return at({"lower": below, "higher": above, "nearest": nearest}[interpolation])[0]


def _quantile(
    x: Array,
    q: Array,
    dim: int | None,
    keepdim: bool,
    interpolation: Interpolation,
    skips_nan: bool,
) -> Array:
    require_floating(input=x)
    if not is_scalar(q):
        require_same_dtype(input=x, q=q)
    if q.ndim > 1:
        raise ValueError(f"q must be a number or a vector, not of shape {q.shape}")
    if x.size == 0:
        raise ValueError(f"input of shape {x.shape} has no entries")
    dims = reduced_dims(dim, x.ndim)
    rows = movedim(x, dims, -1) if len(dims) == 1 else ravel(x)
    shares = ravel(converted(q, widened(x.dtype)))
    found = poison(_of_rows(rows, shares, interpolation, skips_nan), _is_outside(shares))
    shape = [1 if d in dims else size for d, size in enumerate(x.shape) if keepdim or d not in dims]
    return reshaped(movedim(found, -1, 0), (*q.shape, *shape)).astype(x.dtype)


def _is_outside(q: Array) -> Array:
    return ~((q >= 0) & (q <= 1))


def _check_q(q: Array) -> Fault | None:
    return check_values(_is_outside, "q must be between 0 and 1", q)


@op(check=_check_q)
def quantile(
    input: Array,
    q: Array,
    dim: int | None = None,
    keepdim: bool = False,
    *,
    interpolation: Interpolation = "linear",
) -> Array:
    """The value at rank `q·(n − 1)` along `dim`, or of everything. A vector `q` adds a first dim.

    NaN wins. Under `jit`, a traced `q` outside `[0, 1]` gives NaN.

    Backward: the entries on both sides of the rank get `g` times their weights. `q` gets the slope
    between them, and at a whole rank the slope onward, where PyTorch has 0.
    """
    return _quantile(input, q, dim, keepdim, interpolation, skips_nan=False)


@op(check=_check_q)
def nanquantile(
    input: Array,
    q: Array,
    dim: int | None = None,
    keepdim: bool = False,
    *,
    interpolation: Interpolation = "linear",
) -> Array:
    """`quantile` of the entries that are not NaN.

    Backward: as for `quantile`.
    """
    return _quantile(input, q, dim, keepdim, interpolation, skips_nan=True)
