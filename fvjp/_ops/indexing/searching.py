"""Binary search in sorted tensors."""

from functools import partial
from typing import Any, Literal

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from fvjp._core import (
    NA,
    Fault,
    check_indices,
    converted,
    default_int,
    has_na,
    is_integer,
    op,
    promote,
    result_type,
)
from fvjp._ops.indexing.compacting import spoiled
from fvjp._ops.indexing.gathering import gather
from fvjp._ops.reductions.sorting import sort, sort_keys


def _in_one_dtype(a: Array, b: Array) -> list[Array]:
    """Narrow integers are widened, so that a Python int beside them does not wrap around."""
    dtype = result_type(a, b)
    if is_integer(dtype) and dtype.itemsize < 4:
        return [converted(promote(x)[0], np.int32) for x in (a, b)]
    return [lax.stop_gradient(converted(x, dtype)) for x in promote(a, b)]


def _places(rows: Array, x: Array, right: bool) -> Array:
    """Where each of `x` belongs in the vector `rows`, or in its own row of them."""
    search = partial(jnp.searchsorted, side="right" if right else "left")
    by_rows = jnp.vectorize(search, signature="(n),(m)->(m)") if rows.ndim > 1 else search
    return by_rows(sort_keys(rows, descending=False), sort_keys(x, descending=False))


def _check_sorter(sorter: Any) -> Fault | None:
    return None if sorter is None else check_indices(sorter, sorter.shape[-1], "sorter index")


@op(check=_check_sorter, method="none")
def searchsorted(
    sorted_sequence: Array,
    input: Array,
    *,
    out_int32: bool = False,
    right: bool = False,
    side: Literal["left", "right"] | None = None,
    sorter: Array | None = None,
) -> Array:
    """For each of `input`, how many entries of its sorted row are less, or not greater if `right`.

    `sorter` is the `argsort` of rows that are not sorted yet. NaN is largest, as in `sort`.

    No gradient.
    """
    if right and side == "left":
        raise ValueError("right=True contradicts side='left'")
    shape = sorted_sequence.shape
    if len(shape) != 1 and (not shape or shape[:-1] != np.shape(input)[:-1]):
        raise ValueError(
            f"sorted_sequence of shape {shape} must be a vector, or agree with input of shape "
            f"{np.shape(input)} apart from the last dim"
        )
    rows, x = _in_one_dtype(sorted_sequence, input)
    if sorter is not None:
        if sorter.shape != shape:
            raise ValueError(
                f"sorter must have the shape {shape} that it sorts, not {sorter.shape}"
            )
        rows = gather(rows, -1, sorter)
    found = _places(rows, x, right or side == "right")
    found = found.astype(np.int32 if out_int32 else default_int())
    if sorter is not None:
        found = spoiled(found, ((sorter < 0) | (sorter >= shape[-1])).any())
    return jnp.where(x == NA, NA, found) if has_na(x.dtype) else found


@op
def bucketize(
    input: Array, boundaries: Array, *, out_int32: bool = False, right: bool = False
) -> Array:
    """The bucket of each of `input`: `searchsorted` in the sorted vector `boundaries`.

    No gradient.
    """
    if boundaries.ndim != 1:
        raise ValueError(f"boundaries must be a vector, not of shape {boundaries.shape}")
    return searchsorted(boundaries, input, out_int32=out_int32, right=right)


@op
def isin(
    elements: Array, test_elements: Array, *, assume_unique: bool = False, invert: bool = False
) -> Array:
    """Which `elements` are among `test_elements`, or with `invert` are not. NaN never is.

    `assume_unique` changes nothing.

    No gradient.
    """
    x, tests = _in_one_dtype(elements, test_elements)
    if not tests.size:
        return jnp.full(x.shape, bool(invert))
    tests = sort(tests.ravel()).values
    return (tests.at[_places(tests, x, right=False)].get(mode="clip") == x) ^ bool(invert)
