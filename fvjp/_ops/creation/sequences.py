"""Tensors whose entries follow a formula: powers, windows, and the indices of a triangle.

Known numbers are worked on in float64 on the host, so that each value is rounded once.
"""

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from fvjp._core import (
    DEFAULT_FLOAT,
    MOST_STEPS,
    DType,
    as_dtype,
    converted,
    default_int,
    is_floating,
    op,
    require_at_most,
    require_size,
)
from fvjp._jax import is_traced
from fvjp._ops.creation.factories import Device, evenly_spaced, placed, require_in_range


@op(jit=False, creates=True, complex=True)
def logspace(
    start: Array | float,
    end: Array | float,
    steps: int,
    base: float = 10.0,
    *,
    dtype: DType | None = None,
    device: Device | None = None,
) -> Array:
    """`base` to the powers `linspace(start, end, steps)`.

    No gradient.
    """
    exponents, found = evenly_spaced(start, end, steps, dtype)
    if is_traced(exponents):
        return placed(lax.stop_gradient(converted(base**exponents, found)), device)
    with np.errstate(all="ignore"):
        powers = np.power(base, exponents)
        for extreme in (powers.min(), powers.max()) if steps and found.kind in "iu" else ():
            require_in_range(extreme, found, "the value")
        return placed(jnp.asarray(powers.astype(found)), device)


@op(jit=False, creates=True)
def hamming_window(
    window_length: int,
    periodic: bool = True,
    alpha: float = 0.54,
    beta: float = 0.46,
    *,
    dtype: DType | None = None,
    device: Device | None = None,
) -> Array:
    """`alpha − beta·cos(2πn/N)`. The period `N` is the length, or one less unless `periodic`.

    No gradient.
    """
    found = DEFAULT_FLOAT if dtype is None else as_dtype(dtype)
    if not is_floating(found):
        raise TypeError(f"dtype must be floating point, not {found}")
    if window_length < 0:
        raise ValueError(f"window_length must not be negative, but it is {window_length}")
    require_at_most(MOST_STEPS, "window_length", window_length)
    angles = np.linspace(0, 2 * np.pi, window_length, endpoint=not periodic)
    window = np.ones(1) if window_length == 1 else alpha - beta * np.cos(angles)
    return placed(jnp.asarray(window.astype(found)), device)


@op(jit=False, creates=True)
def hann_window(
    window_length: int,
    periodic: bool = True,
    *,
    dtype: DType | None = None,
    device: Device | None = None,
) -> Array:
    """`sin²(πn/N)`. The period `N` is the length, or one less unless `periodic`.

    No gradient.
    """
    return hamming_window(window_length, periodic, 0.5, 0.5, dtype=dtype, device=device)


def _triangle_indices(
    row: int, col: int, offset: int, dtype: DType | None, device: Device | None, upper: bool
) -> Array:
    if row < 0 or col < 0:
        raise ValueError(f"row and col must not be negative, but they are {row} and {col}")
    require_at_most(MOST_STEPS, "row or col", row, col)
    found = default_int() if dtype is None else as_dtype(dtype)
    if found not in (np.int32, np.int64):
        raise TypeError(f"dtype must be int32 or int64, not {found}")
    rows = np.arange(row)
    edges = np.clip(rows + (max(-row, min(offset, col)) + (not upper)), 0, col)
    counts = col - edges if upper else edges
    require_size([2, int(counts.sum())])
    # Along a row the columns count up, and end at the edge or at `col`.
    columns = np.arange(counts.sum()) + np.repeat(
        (col if upper else edges) - counts.cumsum(), counts
    )
    return placed(jnp.asarray(np.array([np.repeat(rows, counts), columns], found)), device)


@op(jit=False, creates=True)
def tril_indices(
    row: int, col: int, offset: int = 0, *, dtype: DType | None = None, device: Device | None = None
) -> Array:
    """The rows and the columns of the entries that `tril` keeps, in the shape `(2, n)`.

    No gradient.
    """
    return _triangle_indices(row, col, offset, dtype, device, upper=False)


@op(jit=False, creates=True)
def triu_indices(
    row: int, col: int, offset: int = 0, *, dtype: DType | None = None, device: Device | None = None
) -> Array:
    """The rows and the columns of the entries that `triu` keeps, in the shape `(2, n)`.

    No gradient.
    """
    return _triangle_indices(row, col, offset, dtype, device, upper=True)
