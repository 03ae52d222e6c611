"""The backward of the norms whose weight is the same for many entries of a row."""

from typing import Any

from jax import Array

from fvjp._backends.gpu.passes import sums
from fvjp._core import Shape, wide
from fvjp._ops.layers.standardize import Statistics, standardize_backward
from fvjp._ops.reductions.moments import deviations
from fvjp._ops.reductions.reducing import count


def _under_one_weight(x: Any, affine_shape: Shape, dims: Shape, **_: Any) -> Shape:
    return tuple(dim for dim in dims if affine_shape[dim] == 1 < x.shape[dim])


@standardize_backward.implement(
    "gpu",
    when=lambda g, x, found, weight, **static: bool(x.size and _under_one_weight(x, **static)),
    shards=True,
)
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
    """Two sums over the entries that share a weight give all four of the formula's."""
    dtype, g, gain = g.dtype, wide(g), 1 if weight is None else wide(weight)
    normal = deviations(wide(x), found.pivot, found.rest) * found.scale
    shared = _under_one_weight(x, affine_shape, dims)
    totals = sums([g * normal, g], shared)
    along, mean = (y / count(x, dims) for y in sums([total * gain for total in totals], dims))
    dx = found.scale * ((g * gain - mean if centre else g * gain) - normal * along)
    dweight, dbias = sums(totals, tuple(dim for dim, size in enumerate(affine_shape) if size == 1))
    return dx.astype(dtype), dweight, dbias
