"""Max pools and stencils, a step at a time."""

import math
from collections.abc import Sequence
from functools import partial

import jax.numpy as jnp
from jax import Array

from fvjp._backends.cpu.fusion import not_inlined
from fvjp._ops.spatial.max_pooling import unpool, winners
from fvjp._ops.spatial.stencils import Stencil, apply_stencils, passes
from fvjp._ops.spatial.windows import Window, sizes

_SMALLEST = 1 << 12
"""Entries from which a pass takes longer than starting it."""


def _is_addressable(g: Array, place: Array, *, window: Window) -> bool:
    return math.prod(g.shape[:2] + sizes(window)) < 2**31


@unpool.implement("cpu", when=_is_addressable)
def _(g: Array, place: Array, *, window: Window) -> Array:
    """A batched scatter takes three indices for each entry, which the CPU would write out."""
    channels, size = math.prod(g.shape[:2]), math.prod(sizes(window))

    def locate(place: Array) -> Array:
        starts = jnp.arange(channels, dtype=jnp.int32) * size
        return winners(place, window) + starts.reshape(*g.shape[:2], *[1] * len(window))

    def scatter(g: Array, place: Array) -> Array:
        at = jnp.zeros_like(g, shape=(channels * size,)).at[not_inlined(locate, place)]
        return at.add(g, wrap_negative_indices=False)

    return not_inlined(scatter, g, place).reshape(*g.shape[:2], *sizes(window))


@apply_stencils.implement("cpu", min_size=_SMALLEST)
def _(x: Array, *, stencils: Sequence[Stencil]) -> Array:
    """Fused, each tap of a pass would repeat the pass before, a scalar at a time."""
    for dim, stencil in passes(x, stencils):
        x = not_inlined(partial(stencil.along, dim=dim), x)
    return x
