"""Stencils, a pass at a time."""

from collections.abc import Sequence
from functools import partial

from jax import Array

from fvjp._backends.cpu.fusion import not_inlined
from fvjp._ops.spatial.stencils import Stencil, apply_stencils, passes

_SMALLEST = 1 << 12
"""Entries from which a pass takes longer than starting it."""


@apply_stencils.implement("cpu", min_size=_SMALLEST)
def _(x: Array, *, stencils: Sequence[Stencil]) -> Array:
    """Fused, each tap of a pass would repeat the pass before, a scalar at a time."""
    for dim, stencil in passes(x, stencils):
        x = not_inlined(partial(stencil.along, dim=dim), x)
    return x
