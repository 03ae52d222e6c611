"""A convolution's three products as sums of shifted images, or as matrix products."""

import math
from collections.abc import Callable
from dataclasses import replace
from functools import partial, reduce
from typing import Any

import jax.numpy as jnp
from jax import Array

from fvjp._backends.cpu import convolution_columns as by_columns
from fvjp._backends.cpu.convolution_columns import add_taps
from fvjp._backends.cpu.fusion import not_inlined, sums_in_one_pass
from fvjp._core import Shape, is_floating, wide
from fvjp._ops.spatial.convolution_products import (
    correlate,
    correlate_transposed,
    filter_gradient,
    turned,
)
from fvjp._ops.spatial.windows import Window, kernels, read_taps, taps

Product = Callable[..., Array]

_SMALLEST = 1 << 12
"""Entries of the larger operand. Below, XLA's own takes microseconds and compiles sooner."""
_MOST_UNROLLED = 128
"""Taps, or phases of the strides. Each is a term of the program, so more compile too slowly."""


def _is_pointwise(window: Window, groups: int) -> bool:
    """Whether each image, as it lies in memory, is the operand of a large matrix product."""
    unmoved = all((s.kernel, s.stride, s.before, s.after) == (1, 1, 0, 0) for s in window)
    return unmoved and groups == 1 and by_columns.is_wide(window)


def _unrolls(window: Window) -> bool:
    return math.prod(max(slide.kernel, slide.stride) for slide in window) <= _MOST_UNROLLED


def _is_depthwise(filters: Shape, window: Window, groups: int) -> bool:
    """Whether the convolution is best spelled as a sum of shifted, scaled images."""
    return filters[:2] == (groups, 1) and _unrolls(window)


def _tap_of(w: Array, tap: Shape) -> Array:
    """One tap of depthwise filters, shaped to broadcast over a batch."""
    return w[:, 0, *tap].reshape(-1, *[1] * len(tap))


def _correlate(x: Array, w: Array, window: Window, groups: int) -> Array:
    if _is_depthwise(w.shape, window, groups):
        reads = zip(read_taps(x, window), taps(window))
        return reduce(jnp.add, [read * _tap_of(w, tap) for read, tap in reads])
    if _is_pointwise(window, groups):
        filters = jnp.broadcast_to(w.reshape(w.shape[:2]), (len(x), *w.shape[:2]))
        return (filters @ x.reshape(*x.shape[:2], -1)).reshape(len(x), len(w), *x.shape[2:])
    return by_columns.correlate(x, w, window, groups)


def _spread(g: Array, w: Array, window: Window, groups: int) -> Array:
    # Without strides this is a correlation too. That copies a column for each entry of `g`
    # rather than of the result, so it does not suit a `g` with far more channels.
    is_depthwise = _is_depthwise(w.shape, window, groups)
    suits = is_depthwise or (by_columns.is_wide(window) and len(w) <= 2 * w.shape[1] * groups)
    if suits and all(slide.stride == 1 for slide in window):
        back = [
            replace(s, size=s.count, count=s.size, before=s.span - 1 - s.before) for s in window
        ]
        return _correlate(g, turned(w, groups), tuple(back), groups)
    if is_depthwise:
        return add_taps(lambda tap: g * _tap_of(w, tap), window)
    return by_columns.spread(g, w, window, groups)


def _filter_gradient(x: Array, g: Array, window: Window, groups: int) -> Array:
    if _is_depthwise((g.shape[1], x.shape[1] // groups), window, groups):
        terms = [read * g for read in read_taps(x, window)]
        by_row = sums_in_one_pass(terms, (0, g.ndim - 1))
        sums = jnp.stack(by_row, 1).reshape(groups, len(terms), -1).sum(-1)
        return sums.reshape(groups, 1, *kernels(window))
    if _is_pointwise(window, groups):
        each = g.reshape(*g.shape[:2], -1) @ x.reshape(*x.shape[:2], -1).mT
        return each.sum(0).reshape(*each.shape[1:], *kernels(window))
    return by_columns.filter_gradient(x, g, window, groups)


def _suits(a: Array, b: Array, *, window: Window, groups: int) -> bool:
    compiles = _unrolls(window) or by_columns.cuts_patches(window)
    pays = groups > 1 or max(a.size, b.size) >= _SMALLEST
    return pays and compiles and is_floating(a.dtype) and min(a.size, b.size) > 0


def _widened(product: Product) -> Product:
    def body(a: Array, b: Array, **static: Any) -> Array:
        return not_inlined(partial(product, **static), wide(a), wide(b)).astype(a.dtype)

    return body


correlate.implement("cpu", when=_suits)(_widened(_correlate))
correlate_transposed.implement("cpu", when=_suits)(_widened(_spread))
filter_gradient.implement("cpu", when=_suits)(_widened(_filter_gradient))
