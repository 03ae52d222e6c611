"""How many entries are not zero, have each value, or fall in each bin."""

import math
from collections.abc import Sequence

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from fvjp._core import (
    MOST_STEPS,
    as_dtype,
    converted,
    default_int,
    extremum,
    is_integer,
    op,
    poison,
    require_at_most,
    require_floating,
    wide,
)
from fvjp._jax import is_traced
from fvjp._ops.elementwise.rounding import exact_quotient
from fvjp._ops.indexing.addressing import known
from fvjp._ops.indexing.compacting import check_room
from fvjp._ops.indexing.scattering import index_add
from fvjp._ops.reductions.sums import sum


@op(complex=True)
def count_nonzero(input: Array, dim: int | Sequence[int] | None = None) -> Array:
    """How many entries over `dim`, or of everything, are not zero.

    No gradient.
    """
    return sum(input != 0, dim)


def _bins_for(input: Array, minlength: int, size: int | None) -> int:
    if minlength < 0:
        raise ValueError(f"minlength must not be negative, but it is {minlength}")
    needed = minlength
    if not is_traced(input) or not (minlength or size is not None):
        values = known(input, "input", "give size= or minlength")
        if values.min(initial=0) < 0:
            raise ValueError(f"input must not be negative, but it holds {values.min()}")
        needed = max(int(values.max()) + 1 if values.size else 0, minlength)
    check_room(needed, bins := needed if size is None else size)
    require_at_most(MOST_STEPS, "the number of bins", bins)
    return bins


@op(jit=False)
def bincount(
    input: Array, weights: Array | None = None, minlength: int = 0, *, size: int | None = None
) -> Array:
    """How often each integer from 0 up is in the vector `input`, or the sum of its `weights`.

    Under `jit` a traced input needs `size`, or else `minlength`, as the number of bins. An integer
    outside them is then an index out of range.

    Backward: `g[input]`, to `weights`.
    """
    if np.ndim(input) != 1:
        raise ValueError(f"input must be a vector, not of shape {np.shape(input)}")
    if not is_integer(input.dtype):
        raise TypeError(f"input must hold integers, not {input.dtype}")
    if weights is None:
        terms = jnp.ones_like(input, default_int())
    elif np.shape(weights) != input.shape:
        raise ValueError(f"weights must have input's shape {input.shape}, not {np.shape(weights)}")
    else:
        dtype = np.float32 if weights.dtype == np.float32 else np.float64
        terms = converted(jnp.asarray(weights), as_dtype(dtype))
    return index_add(jnp.zeros(_bins_for(input, minlength, size), terms.dtype), 0, input, terms)


def _check_range(input: Array, min: float, max: float) -> None:
    if min == max and not is_traced(input) and not np.isfinite(np.asarray(input)).all():
        raise ValueError("the range of input is not finite, so min and max must be given")


@op(check=_check_range)
def histc(input: Array, bins: int = 100, min: float = 0, max: float = 0) -> Array:
    """The counts in `bins` equal bins from `min` to `max`, or over the data if those are equal.

    NaN and entries outside the range are not counted. Under `jit`, data whose own range is not
    finite gives NaN.

    No gradient.
    """
    require_floating(input=input)
    if bins <= 0:
        raise ValueError(f"bins must be positive, not {bins}")
    require_at_most(MOST_STEPS, "bins", bins)
    if min > max or not (min == max or (math.isfinite(min) and math.isfinite(max))):
        raise ValueError(f"min and max must be finite and in order, not {min} and {max}")
    x = wide(lax.stop_gradient(input)).ravel()
    low, high = jnp.asarray(min, x.dtype), jnp.asarray(max, x.dtype)
    if min == max and x.size != 0:
        low, high = extremum(x, 0, largest=False), extremum(x, 0)
    low, high = low - (low == high), high + (low == high)
    # A power of two rounds nothing, and keeps the product with `bins` in range.
    unit = jnp.where(jnp.isfinite((high - low) * bins), 1, 0.25 / MOST_STEPS).astype(x.dtype)
    place = exact_quotient((x * unit - low * unit) * bins, high * unit - low * unit)
    # Huge constant data has a range of 0 even after it is widened.
    place = jnp.where(low == high, bins // 2, jnp.minimum(place.astype(np.int32), bins - 1))
    counts = jnp.zeros(bins, np.int32).at[place].add((x >= low) & (x <= high), mode="clip")
    return poison(counts.astype(input.dtype), ~(jnp.isfinite(low) & jnp.isfinite(high)))
