"""The three products of a convolution: with the filters, with their transpose, and for them."""

from functools import partial

import jax
import jax.numpy as jnp
from jax import Array

from fvjp._core import (
    kernel,
    summed,
)
from fvjp._jax import convolve
from fvjp._ops.spatial.windows import Window, kernels


@kernel
def correlate(x: Array, w: Array, *, window: Window, groups: int) -> Array:
    return convolve(
        x,
        w,
        groups,
        window_strides=[slide.stride for slide in window],
        padding=[(slide.before, slide.after) for slide in window],
        rhs_dilation=[slide.dilation for slide in window],
    )


def turned(w: Array, groups: int) -> Array:
    """The filters that go from the output's channels back to the input's."""
    turned = w.reshape(groups, -1, *w.shape[1:]).swapaxes(1, 2)
    return jnp.flip(turned.reshape(-1, *turned.shape[2:]), range(2, w.ndim))


@kernel
def correlate_transposed(
    g: Array, w: Array, *, window: Window, groups: int, is_gradient: bool
) -> Array:
    """Each entry of `g` times the filters, added to the window that it came from.

    Unless that `is_gradient`, a body must give equal sums the same bits, for the sake of ties.
    """
    return convolve(
        g,
        turned(w, groups),
        groups,
        window_strides=[1] * len(window),
        padding=[(s.span - 1 - s.before, s.span - 1 - s.after) for s in window],
        lhs_dilation=[slide.stride for slide in window],
        rhs_dilation=[slide.dilation for slide in window],
    )


@kernel
def filter_gradient(x: Array, g: Array, *, window: Window, groups: int) -> Array:
    """Each window of `x` times its entry of `g`, summed."""
    w = jnp.zeros_like(g, shape=(g.shape[1], x.shape[1] // groups, *kernels(window)))
    return jax.vjp(partial(correlate.formula, x, window=window, groups=groups), w)[1](g)[0]


def sum_of_channels(g: Array) -> Array:
    """Each channel's sum, in at least float32: the gradient of a bias."""
    return summed(g, dims=(0, *range(2, g.ndim)))
