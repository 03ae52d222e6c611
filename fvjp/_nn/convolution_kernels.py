"""The three products of a convolution: with the filters, with their transpose, and for them."""

import jax
import jax.numpy as jnp
from jax import Array, lax

from fvjp._nn.windows import Window


def _by_xla(x: Array, w: Array, window: Window, groups: int) -> Array:
    return lax.conv_general_dilated(
        x,
        w,
        [slide.stride for slide in window],
        [(slide.before, slide.after) for slide in window],
        rhs_dilation=[slide.dilation for slide in window],
        feature_group_count=groups,
    )


def correlate(x: Array, w: Array, *, window: Window, groups: int) -> Array:
    return _by_xla(x, w, window, groups)


def spread(g: Array, w: Array, *, window: Window, groups: int) -> Array:
    x = jnp.zeros_like(g, shape=(len(g), w.shape[1] * groups, *(slide.size for slide in window)))
    return jax.linear_transpose(lambda x: _by_xla(x, w, window, groups), x)(g)[0]


def filter_gradient(x: Array, g: Array, *, window: Window, groups: int) -> Array:
    shape = (g.shape[1], x.shape[1] // groups, *(slide.kernel for slide in window))
    w = jnp.zeros_like(g, shape=shape)
    return jax.linear_transpose(lambda w: _by_xla(x, w, window, groups), w)(g)[0]
