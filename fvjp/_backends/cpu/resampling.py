"""Stencils, a pass at a time."""

from collections.abc import Sequence
from functools import partial

from jax import Array

from fvjp._backends.cpu.fusion import not_inlined
from fvjp._backends.cpu.native import SMALLEST, are_native, loops_in
from fvjp._core.kernel import shapes_channels_last
from fvjp._jax import channels_first, channels_last
from fvjp._ops.spatial.stencils import Stencil, apply_stencils, passes

_MOST_TAPS = 32
"""That a loop adds one after the other. XLA sums more in pairs, which loses less to rounding."""


def _along(x: Array, stencil: Stencil, dim: int) -> Array:
    fits = are_native(x) and stencil.count and stencil.entries.shape[1] <= _MOST_TAPS
    if loops := fits and loops_in("images.resampling"):
        return loops.along(x, stencil, dim)
    # Fused, each tap of a pass would repeat the pass before, a scalar at a time.
    return not_inlined(partial(stencil.along, dim=dim), x)


@apply_stencils.implement("cpu", min_size=SMALLEST)
def _(x: Array, *, stencils: Sequence[Stencil]) -> Array:
    shape = *x.shape[: x.ndim - len(stencils)], *(stencil.count for stencil in stencils)
    in_pixels = len(stencils) == x.ndim - 2 and bool({x.shape, shape} & shapes_channels_last())
    y = channels_last(x) if in_pixels else x
    for dim, stencil in passes(x, stencils):
        y = _along(y, stencil, dim - in_pixels)
    if not in_pixels:
        return y
    shapes_channels_last().add(shape)
    return channels_first(y)
