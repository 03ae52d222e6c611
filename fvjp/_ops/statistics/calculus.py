"""Integrals and derivatives of a function, from its sampled values."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from jax import Array

from fvjp._core import (
    broadcast_shapes,
    canonical_dims,
    converted,
    default_int,
    is_integer,
    op,
    result_type,
    widened,
)
from fvjp._ops.elementwise.arithmetic import add, div, mul, sub
from fvjp._ops.elementwise.operands import refuse_bool
from fvjp._ops.reductions.sums import cumsum, sum
from fvjp._ops.shapes.pieces import cat, diff, piece
from fvjp._ops.shapes.reshaping import replaced, require_dim, reshaped


def _or_one(distance: Any) -> Any:
    return 1 if distance is None else distance


def _neighbours(x: Array, dim: int, apart: int = 1) -> tuple[Array, Array]:
    """The earlier and the later of each two entries that are so far `apart`."""
    length = max(x.shape[dim] - apart, 0)
    return piece(x, dim, 0, length), piece(x, dim, x.shape[dim] - length, length)


def _widths(points: Array, y: Array, dim: int) -> Array:
    """The distances between the `points` at which `y` is sampled along `dim`."""
    ones, shape = (1,) * y.ndim, points.shape
    shape = replaced(ones, dim, *shape) if len(shape) == 1 else ones[len(shape) :] + shape
    if len(shape) > y.ndim or shape[dim] != y.shape[dim]:
        raise ValueError(
            f"coordinates of shape {points.shape} do not have a point for each of the values of "
            f"shape {y.shape} along dim {dim}"
        )
    # Integers, such as times, are subtracted before they are rounded.
    exact = converted(points, default_int() if is_integer(points.dtype) else y.dtype)
    broadcast_shapes(y=y, x=reshaped(points, shape))
    return converted(diff(reshaped(exact, shape), 1, dim), y.dtype)


def _integral(
    total: Callable[[Array, int], Array], y: Array, x: Array | None, dx: Any, dim: int
) -> Array:
    """The `total` of the trapezoids' areas."""
    dim = require_dim(dim, y)
    if x is not None and dx is not None:
        raise TypeError("give either x or dx, not both")
    if np.ndim(dx):
        raise ValueError(f"dx must be a number, not a tensor of shape {np.shape(dx)}")
    spacing = _or_one(dx) if x is None else x
    refuse_bool(y=y, x=spacing)
    dtype = result_type(y, spacing, floating=True)
    y = converted(y, widened(dtype))
    # Halved first, since the sum overflows before the mean does.
    heights = add(*_neighbours(y / 2, dim))
    return total(mul(heights, spacing if x is None else _widths(x, y, dim)), dim).astype(dtype)


@op(aliases=["trapz"], method="none", complex=True)
def trapezoid(
    y: Array, x: Array | None = None, *, dx: Array | float | None = None, dim: int = -1
) -> Array:
    """The integral along `dim` by the trapezoidal rule, at the points `x` or `dx` apart (1).

    Backward: those of `sum` and `mul`.
    """
    return _integral(sum, y, x, dx, dim)


@op(method="none", complex=True)
def cumulative_trapezoid(
    y: Array, x: Array | None = None, *, dx: Array | float | None = None, dim: int = -1
) -> Array:
    """`trapezoid` up to each point after the first.

    Backward: those of `cumsum` and `mul`.
    """
    return _integral(cumsum, y, x, dx, dim)


def _derivative(y: Array, spacing: Any, dim: int, edge_order: int) -> Array:
    """From the slopes of the chords, so that a large mean cancels before anything is rounded."""
    is_even = np.ndim(spacing) == 0
    widths = spacing if is_even else _widths(spacing, y, dim)
    slopes = div(diff(y, 1, dim), widths)
    before, after = (widths, widths) if is_even else _neighbours(widths, dim)
    span, (left, right) = add(before, after), _neighbours(slopes, dim)
    # The parabola through three points has this leading coefficient.
    bend = div(sub(right, left), span)
    if is_even:
        earlier, later = _neighbours(y, dim, apart=2)
        inside = div(sub(later, earlier), span)
    else:
        inside = add(left, mul(bend, before))
    starts, ends = slopes, slopes
    if edge_order == 2:
        starts, ends = sub(left, mul(bend, before)), add(right, mul(bend, after))
    return cat([piece(starts, dim, 0, 1), inside, piece(ends, dim, ends.shape[dim] - 1, 1)], dim)


@op(method="none", complex=True)
def gradient(
    input: Array,
    *,
    spacing: Array | float | Sequence[Array | float] | None = 1,
    dim: int | Sequence[int] | None = None,
    edge_order: int = 1,
) -> tuple[Array, ...]:
    """The derivative along each `dim`, by differences of second order, or `edge_order` at the ends.

    `spacing` is one distance, or for each dim a distance or a vector of coordinates.

    Backward: those of `sub` and `div`.
    """
    if input.dtype in (np.bool_, np.uint8):
        raise TypeError(f"input must be signed, not {input.dtype}")
    if edge_order not in (1, 2):
        raise ValueError(f"edge_order must be 1 or 2, not {edge_order}")
    dims = range(input.ndim) if dim is None else canonical_dims(dim, input.ndim)
    if not isinstance(spacing, Sequence) and np.ndim(_or_one(spacing)):
        raise TypeError("spacing must be a number, or a sequence with an item for each dim")
    spacings = spacing if isinstance(spacing, Sequence) else [_or_one(spacing)] * len(dims)
    if len(spacings) != len(dims) or any(np.ndim(each) > 1 for each in spacings):
        raise ValueError(f"spacing must hold a number or a vector for each of {len(dims)} dims")
    found = []
    for d, each in zip(dims, spacings):
        if input.shape[require_dim(d, input)] <= edge_order:
            raise ValueError(
                f"input of shape {input.shape} must have at least {edge_order + 1} points along "
                f"dim {d}"
            )
        dtype = result_type(input, each, floating=True)
        y = converted(input, widened(dtype))
        found.append(_derivative(y, each, d, edge_order).astype(dtype))
    return tuple(found)
