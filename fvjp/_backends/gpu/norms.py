"""The norm layers, in as few passes as plain JAX takes."""

import math

import jax
from jax import Array

from fvjp._backends.gpu.copies import as_stored, row_major
from fvjp._backends.gpu.moments import about_a_sample, hides_underflow
from fvjp._backends.gpu.passes import sums
from fvjp._core import Shape, wide
from fvjp._ops.layers.standardize import (
    Statistics,
    standardize_backward,
    standardize_forward,
    standardized,
)
from fvjp._ops.reductions.moments import deviations
from fvjp._ops.reductions.reducing import count

_FEWEST_EXAMPLES, _MOST_PIXELS = 64, 1024
"""Many small images are summed over the batch first. That pass has enough threads for XLA to fuse
an activation's backward into it."""


def _in_rows(x: Array) -> Array:
    """XLA may choose a layout in which a row is not contiguous, and then takes many kernels."""
    return row_major(as_stored(x))


@standardize_forward.implement("gpu", when=lambda x, *_, **__: x.size > 0, shards=True)
def _(
    x: Array, weight: Array | None, bias: Array | None, *, dims: Shape, eps: float, centre: bool
) -> tuple[Array, Statistics]:
    if dims == (x.ndim - 1,):
        x = _in_rows(x)
    elif centre and len(dims) > 1 and hides_underflow(x, eps):
        weight, bias = jax.tree.map(wide, (weight, bias))
        y, found = standardized(wide(x), about_a_sample(x, dims), weight, bias, eps)
        return y.astype(x.dtype), found
    return standardize_forward.formula(x, weight, bias, dims=dims, eps=eps, centre=centre)


@standardize_backward.implement("gpu", when=lambda g, *_, **__: g.size > 0, shards=True)
def _(
    g: Array,
    x: Array,
    found: Statistics,
    weight: Array | None,
    *,
    affine_shape: Shape,
    dims: Shape,
    centre: bool,
) -> tuple[Array, Array, Array]:
    if dims == (x.ndim - 1,):
        g, x = as_stored(g), _in_rows(x)
    dtype, g, gain = g.dtype, wide(g), 1 if weight is None else wide(weight)
    normal = deviations(wide(x), found.pivot, found.rest) * found.scale
    totals = [g * normal, g]
    if shared := tuple(dim for dim in dims if affine_shape[dim] == 1 < x.shape[dim]):
        # Two sums over the entries that share a weight give all four of the formula's.
        if (
            shared[0] == 0
            and len(x) >= _FEWEST_EXAMPLES
            and 1 < math.prod(x.shape[2:]) <= _MOST_PIXELS
        ):
            totals = sums(totals, (0,))
        totals = sums(totals, shared)
        along, mean = (y / count(x, dims) for y in sums([total * gain for total in totals], dims))
    else:
        along, mean = (y.mean(dims, keepdims=True) for y in (g * gain * normal, g * gain))
    dx = found.scale * ((g * gain - mean if centre else g * gain) - normal * along)
    dweight, dbias = sums(totals, tuple(dim for dim, size in enumerate(affine_shape) if size == 1))
    return dx.astype(dtype), dweight, dbias
