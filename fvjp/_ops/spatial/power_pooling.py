"""Power-average pools: `(Σ xᵖ)^(1/p)` of each window."""

import math

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from fvjp._core import Shape, op, require_floating, require_size, rounded, rule
from fvjp._ops.elementwise.arithmetic import neg
from fvjp._ops.elementwise.clamps import abs
from fvjp._ops.reductions.reducing import extreme, is_normal
from fvjp._ops.spatial.max_pooling import max_pool1d, max_pool2d, max_pool3d
from fvjp._ops.spatial.stencils import Stencil, resample
from fvjp._ops.spatial.windows import (
    Sizes,
    Window,
    as_batch,
    batched_like,
    counts,
    kernels,
    pool_window,
)


def _readers(window: Window) -> list[Stencil]:
    """For each dim, the map to each window's members. Past the end, the last entry is repeated."""
    return [
        Stencil.of(s.size, np.minimum(s.entries(), s.size - 1).reshape(-1, 1), 1) for s in window
    ]


def _members(x: Array, window: Window) -> tuple[Array, Shape]:
    """`[batch, channels, window, member, window, member, ...]`, and the dims of the members."""
    shape = [size for slide in window for size in (slide.count, slide.kernel)]
    members = resample(x, stencils=_readers(window)).reshape(*x.shape[:2], *shape)
    return members, tuple(range(3, members.ndim, 2))


def _weighted(terms: Array, window: Window) -> Array:
    """As in PyTorch, the members of a partial window weigh as much as a whole window's."""
    for dim, slide in enumerate(window):
        inside = slide.entries() < slide.size
        if not inside.all():
            weights = (inside / inside.mean(1, keepdims=True)).astype(terms.dtype)
            weights = weights.reshape(weights.shape + (1, 1) * (len(window) - 1 - dim))
            terms = jnp.where(weights > 0, terms * weights, 0)
    return terms


@rule(batch=(0,))
def _power_pool(x: Array, *, window: Window, p: float) -> Array:
    members, dims = _members(x, window)
    # In units of the member that matters most, so that no power overflows or vanishes.
    reach, _ = extreme(jnp.abs(members), dims=dims, largest=p > 0)
    unit = lax.stop_gradient(jnp.where(is_normal(reach) & (p != 1), reach, 1))
    total = _weighted(rounded(members / unit) ** p, window).sum(dims, keepdims=True)
    return (total ** (1 / p) * unit).squeeze(dims)


@_power_pool.backward
def _(g: Array, y: Array, x: Array, *, window: Window, p: float) -> Array:
    members, dims = _members(x, window)
    g, y = jnp.expand_dims(g, dims), jnp.expand_dims(y, dims)
    is_flat = (y == 0) & (p != 1)
    slopes = (jnp.where(y == 0, 1, members) / jnp.where(y == 0, 1, y)) ** (p - 1)
    pulls = _weighted(jnp.where(is_flat, 0, g * slopes), window)
    pulls = pulls.reshape(*x.shape[:2], *(slide.count * slide.kernel for slide in window))
    return resample(pulls, stencils=[reader.transposed() for reader in _readers(window)])


@_power_pool.inexact_where
def _(x: Array, *, window: Window, p: float) -> Array:
    # PyTorch documents a gradient of 0 at a sum of 0. Only for an even power is that a subgradient.
    return (_power_pool.forward(x, window=window, p=p) == 0) & (p % 2 != 0 and p != 1)


def _pool(
    rank: int, input: Array, p: float, kernel_size: Sizes, stride: Sizes | None, ceil_mode: bool
) -> Array:
    x = as_batch(input, rank)
    require_floating(input=x)
    if p == 0 or math.isnan(p):
        raise ValueError(f"norm_type must be positive or negative, not {p}")
    if math.isinf(p):
        max_pool = (max_pool1d, max_pool2d, max_pool3d)[rank - 1]
        sizes = abs(input) if p > 0 else neg(abs(input))
        y = max_pool(sizes, kernel_size, stride, ceil_mode=ceil_mode)
        return y if p > 0 else neg(y)
    window = pool_window(x, kernel_size, stride, 0, 1, ceil_mode)
    require_size([*x.shape[:2], *counts(window), *kernels(window)])
    # A whole power is multiplied out, and has every derivative at 0.
    return batched_like(_power_pool(x, window=window, p=p if p % 1 else int(p)), input, rank)


@op
def lp_pool1d(
    input: Array,
    norm_type: float,
    kernel_size: Sizes,
    stride: Sizes | None = None,
    ceil_mode: bool = False,
) -> Array:
    """`(Σ xᵖ)^(1/p)` of each window of `[batch, channels, length]`.

    `p` is `norm_type`, and the batch may be left out. As in PyTorch, `x` keeps its sign unless `p`
    is infinite. Huge and tiny entries neither overflow nor vanish.

    Backward: `g·(x/y)^(p − 1)`, and 0 where `y` is 0, unless `p` is 1.
    """
    return _pool(1, input, norm_type, kernel_size, stride, ceil_mode)


@op
def lp_pool2d(
    input: Array,
    norm_type: float,
    kernel_size: Sizes,
    stride: Sizes | None = None,
    ceil_mode: bool = False,
) -> Array:
    """`(Σ xᵖ)^(1/p)` of each window of `[batch, channels, height, width]`.

    `p` is `norm_type`, and the batch may be left out. As in PyTorch, `x` keeps its sign unless `p`
    is infinite. Huge and tiny entries neither overflow nor vanish.

    Backward: `g·(x/y)^(p − 1)`, and 0 where `y` is 0, unless `p` is 1.
    """
    return _pool(2, input, norm_type, kernel_size, stride, ceil_mode)


@op
def lp_pool3d(
    input: Array,
    norm_type: float,
    kernel_size: Sizes,
    stride: Sizes | None = None,
    ceil_mode: bool = False,
) -> Array:
    """`(Σ xᵖ)^(1/p)` of each window of `[batch, channels, depth, height, width]`.

    `p` is `norm_type`, and the batch may be left out. As in PyTorch, `x` keeps its sign unless `p`
    is infinite. Huge and tiny entries neither overflow nor vanish.

    Backward: `g·(x/y)^(p − 1)`, and 0 where `y` is 0, unless `p` is 1.
    """
    return _pool(3, input, norm_type, kernel_size, stride, ceil_mode)
