"""Convolutions in the form that cuDNN takes whole: with equal padding on both sides.

Otherwise XLA pads or slices the image, and flips the filters, in kernels of their own.
"""

import math
from functools import partial

import jax
import jax.numpy as jnp
from jax import Array, lax

from fvjp._backends.gpu.copies import is_half, row_major
from fvjp._backends.gpu.passes import added_where_read
from fvjp._core import wide
from fvjp._jax import convolve
from fvjp._ops.spatial.convolution_products import correlate, correlate_transposed, filter_gradient
from fvjp._ops.spatial.windows import Slide, Window, kernels, sizes

_MOST_TAPS = 25
"""Of a filter whose taps are written out one by one."""


def _padding(slide: Slide) -> tuple[int, int]:
    """Padding that no window reads changes nothing, while it is shorter than a stride."""
    is_even = 0 <= slide.before - slide.after < slide.stride
    return slide.before, slide.before if is_even else slide.after


@correlate.implement("gpu", shards=True)
def _correlate(x: Array, w: Array, *, window: Window, groups: int) -> Array:
    return convolve(
        x,
        w,
        groups,
        window_strides=[slide.stride for slide in window],
        padding=[*map(_padding, window)],
        rhs_dilation=[slide.dilation for slide in window],
    )


@correlate_transposed.implement("gpu", shards=True)
def _(g: Array, w: Array, *, window: Window, groups: int, is_gradient: bool) -> Array:
    is_strided, taps = any(slide.stride > 1 for slide in window), math.prod(kernels(window))
    if w.shape[:2] == (groups, 1) and is_strided and taps <= _MOST_TAPS:
        # For cuDNN, XLA would first spread a depthwise `g` out among zeros.
        weights = wide(w).reshape(1, groups, *[1] * len(window), taps)
        g = lax.optimization_barrier(g) if is_half(g) else g  # Or XLA stores it in float32 too.
        terms = [wide(g) * weights[..., tap] for tap in range(taps)]
        # Fused with the activation's backward, this would read that one's input once more.
        return lax.optimization_barrier(added_where_read(terms, window).astype(g.dtype))
    # Or XLA turns the filters in the kernel that updates them, which waits for their gradient.
    w = lax.optimization_barrier(w)
    x = jnp.zeros_like(g, shape=(len(g), w.shape[1] * groups, *sizes(window)))
    return jax.vjp(partial(_correlate, w=w, window=window, groups=groups), x)[1](g)[0]


@filter_gradient.implement("gpu", shards=True)
def _(x: Array, g: Array, *, window: Window, groups: int) -> Array:
    w = jnp.zeros_like(g, shape=(g.shape[1], x.shape[1] // groups, *kernels(window)))
    # In the filters' layout, or XLA transposes the optimizer's state to cuDNN's and back.
    return row_major(jax.vjp(partial(_correlate, x, window=window, groups=groups), w)[1](g)[0])
