"""Which of the three cases a norm is."""

import math
from collections.abc import Iterable, Sequence
from typing import Any

import jax.numpy as jnp
from jax import Array

from fvjp._backends.native.norms import column_gradients, columns, planes, rows
from fvjp._backends.native.norms.channels import Channels, channels_of
from fvjp._backends.native.runtime import LANES
from fvjp._core import Shape
from fvjp._ops.layers.standardize import Statistics


def _row_length(shape: Shape, dims: Shape, affine: Shape) -> int | None:
    """For a norm over the last dims whose weight, if it has one, has just those."""
    lead = len(shape) - len(dims)
    fits = affine in ((1,) * lead + shape[lead:], (1,) * len(shape))
    return math.prod(shape[lead:]) if fits and dims == tuple(range(lead, len(shape))) else None


def columns_of(shape: Shape, dims: Shape, affine: Shape, centre: bool) -> Channels | None:
    """For a norm whose channels lie last, or whose planes would not fill a vector."""
    channels = channels_of(shape, dims, affine) if centre else None
    if channels is None or channels.lie_last:
        return channels
    is_small = channels.image.pixels < LANES and not _row_length(shape, dims, affine)
    return channels if is_small else None


def _or_constant(parameter: Array | None, value: float, x: Array, shape: Shape) -> Array:
    if parameter is None or parameter.size == 1:
        given = jnp.asarray(value, x.dtype) if parameter is None else parameter.reshape(())
        return jnp.broadcast_to(given, shape)
    return jnp.broadcast_to(parameter.reshape(-1, *shape[1:]), shape)


def standardize_forward(
    x: Array, weight: Array | None, bias: Array | None, *, dims: Shape, eps: float, centre: bool
) -> Any:
    affine = next((p.shape for p in (weight, bias) if p is not None), (1,) * x.ndim)
    as_columns = columns_of(x.shape, dims, affine, centre)
    if not as_columns and (n := _row_length(x.shape, dims, affine)):
        gain, shift = _or_constant(weight, 1, x, (n,)), _or_constant(bias, 0, x, (n,))
        y, found = rows.forward(x, gain, shift, float(eps), centre)
    elif centre and (channels := channels_of(x.shape, dims, affine)):
        shape, case = (channels.groups, channels.inner), columns if as_columns else planes
        gain, shift = _or_constant(weight, 1, x, shape), _or_constant(bias, 0, x, shape)
        y, found = case.forward(x, gain, shift, float(eps), channels)
    else:
        return NotImplemented
    kept = [1 if dim in dims else size for dim, size in enumerate(x.shape)]
    return y.reshape(x.shape), Statistics(*(each.reshape(kept) for each in found))


def standardize_backward(
    g: Array,
    x: Array,
    found: Statistics,
    weight: Array | None,
    *,
    affine_shape: Shape,
    dims: Shape,
    centre: bool,
    spent: Sequence[Array] = (),
) -> Any:
    """For columns, `g` may be a `Term`, and `dx` may overwrite one of its `spent` sources."""
    sums: Iterable[Array]
    flat = Statistics(*(each.ravel() for each in found))._replace(var=found.scale.ravel())
    if channels := columns_of(x.shape, dims, affine_shape, centre):
        gain = _or_constant(weight, 1, x, (channels.groups, channels.inner))
        dx, sums = column_gradients.backward(g, x, flat, gain, channels, spent)
    elif n := _row_length(x.shape, dims, affine_shape):
        dx, sums = rows.backward(g, x, flat, _or_constant(weight, 1, x, (n,)), centre)
    elif centre and (channels := channels_of(x.shape, dims, affine_shape)):
        gain = _or_constant(weight, 1, x, (channels.groups, channels.inner))
        dx, sums = planes.backward(g, x, flat, gain, channels)
    else:
        return NotImplemented
    return dx.reshape(x.shape), *(each.reshape(*affine_shape, -1).sum(-1) for each in sums)
