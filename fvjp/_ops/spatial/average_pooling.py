"""Average pools."""

import math
from collections.abc import Sequence

import jax
import numpy as np
from jax import Array

from fvjp._core import (
    Shape,
    default_int,
    is_floating,
    op,
    require_floating,
    require_size,
)
from fvjp._ops.reductions.sums import mean
from fvjp._ops.spatial.stencils import Stencil, resample
from fvjp._ops.spatial.windows import (
    Sizes,
    adaptive_bounds,
    adaptive_counts,
    as_batch,
    batched_like,
    pool_window,
)


def _pool(
    rank: int,
    input: Array,
    kernel_size: Sizes,
    stride: Sizes | None,
    padding: Sizes,
    ceil_mode: bool,
    count_include_pad: bool,
    divisor_override: int | None,
) -> Array:
    x = as_batch(input, rank)
    if x.dtype == bool:
        raise TypeError("input must hold numbers, not bool")
    if divisor_override == 0:
        raise ValueError("divisor_override must not be 0")
    window = pool_window(x, kernel_size, stride, padding, 1, ceil_mode)
    require_size([*x.shape[:2], *(slide.count for slide in window)])
    divisors = []
    for slide in window:
        entries, margin = slide.entries(), slide.before if count_include_pad else 0
        divisors.append(((entries >= -margin) & (entries < slide.size + margin)).sum(1))
    if divisor_override is not None:
        divisors = [np.array([divisor_override]), *[np.array([1])] * (rank - 1)]
    if is_floating(x.dtype):
        stencils = [
            Stencil.of(s.size, s.entries(), 1 / d[:, None]) for s, d in zip(window, divisors)
        ]
        return batched_like(resample(x, stencils=stencils), input, rank)
    sums = resample(
        x.astype(default_int()), stencils=[Stencil.of(s.size, s.entries(), 1) for s in window]
    )
    divisor = np.broadcast_to(math.prod(np.ix_(*divisors)), sums.shape[2:]).astype(sums.dtype)
    return batched_like(jax.lax.div(sums, divisor[None, None]).astype(x.dtype), input, rank)


def adaptive_average(x: Array, counts: Shape) -> Array:
    """The batch `x`, averaged over `counts` windows along each spatial dim."""
    require_floating(input=x)
    if set(counts) == {1}:
        return mean(x, range(2, x.ndim), keepdim=True)
    stencils = []
    for size, count in zip(x.shape[2:], counts):
        starts, ends = (bound[:, None] for bound in adaptive_bounds(size, count))
        entries = starts + np.arange((ends - starts).max(initial=1))
        stencils.append(Stencil.of(size, entries, (entries < ends) / (ends - starts)))
    return resample(x, stencils=stencils)


def _adaptive_pool(rank: int, input: Array, output_size: int | Sequence[int | None]) -> Array:
    x = as_batch(input, rank)
    return batched_like(adaptive_average(x, adaptive_counts(x, output_size)), input, rank)


@op(overflow="estimated")
def avg_pool1d(
    input: Array,
    kernel_size: Sizes,
    stride: Sizes | None = None,
    padding: Sizes = 0,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
) -> Array:
    """The mean of each window of `[batch, channels, length]`.

    The batch may be left out. What `ceil_mode` adds beyond the padding is never counted.

    Backward: `g` over the window's divisor, to each of its entries.
    """
    return _pool(1, input, kernel_size, stride, padding, ceil_mode, count_include_pad, None)


@op(overflow="estimated")
def avg_pool2d(
    input: Array,
    kernel_size: Sizes,
    stride: Sizes | None = None,
    padding: Sizes = 0,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
    divisor_override: int | None = None,
) -> Array:
    """The mean of each window of `[batch, channels, height, width]`.

    The batch may be left out. What `ceil_mode` adds beyond the padding is never counted.

    Backward: `g` over the window's divisor, to each of its entries.
    """
    return _pool(
        2, input, kernel_size, stride, padding, ceil_mode, count_include_pad, divisor_override
    )


@op(overflow="estimated")
def avg_pool3d(
    input: Array,
    kernel_size: Sizes,
    stride: Sizes | None = None,
    padding: Sizes = 0,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
    divisor_override: int | None = None,
) -> Array:
    """The mean of each window of `[batch, channels, depth, height, width]`.

    The batch may be left out. What `ceil_mode` adds beyond the padding is never counted.

    Backward: `g` over the window's divisor, to each of its entries.
    """
    return _pool(
        3, input, kernel_size, stride, padding, ceil_mode, count_include_pad, divisor_override
    )


@op
def adaptive_avg_pool1d(input: Array, output_size: int | Sequence[int | None]) -> Array:
    """The means of `output_size` windows that cover `[batch, channels, length]`.

    Of `m` windows over `n` entries, window `i` runs from `⌊i·n/m⌋` to `⌈(i + 1)·n/m⌉`. The batch
    may be left out, and `None` keeps a dim's size.

    Backward: `g` over the window's size, to each of its entries. Overlaps add up.
    """
    return _adaptive_pool(1, input, output_size)


@op
def adaptive_avg_pool2d(input: Array, output_size: int | Sequence[int | None]) -> Array:
    """The means of `output_size` windows that cover `[batch, channels, height, width]`.

    Of `m` windows over `n` entries, window `i` runs from `⌊i·n/m⌋` to `⌈(i + 1)·n/m⌉`. The batch
    may be left out, and `None` keeps a dim's size.

    Backward: `g` over the window's size, to each of its entries. Overlaps add up.
    """
    return _adaptive_pool(2, input, output_size)


@op
def adaptive_avg_pool3d(input: Array, output_size: int | Sequence[int | None]) -> Array:
    """The means of `output_size` windows that cover `[batch, channels, depth, height, width]`.

    Of `m` windows over `n` entries, window `i` runs from `⌊i·n/m⌋` to `⌈(i + 1)·n/m⌉`. The batch
    may be left out, and `None` keeps a dim's size.

    Backward: `g` over the window's size, to each of its entries. Overlaps add up.
    """
    return _adaptive_pool(3, input, output_size)
