"""Max pooling as one kernel, and its backward as a gather that XLA fuses into its readers."""

import math

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from fvjp._backends.gpu.passes import added_where_read
from fvjp._core import is_floating, wide
from fvjp._ops.spatial.max_pooling import max_pool_forward, unpool
from fvjp._ops.spatial.windows import Window, kernels, sizes

_PADDING = np.iinfo(np.int32).max
"""The index of an entry outside the image, which loses every tie."""


def _winner(a: tuple[Array, Array], b: tuple[Array, Array]) -> tuple[Array, Array]:
    """Of two entries with their indices: the last NaN, or else the first maximum."""
    (x, i), (y, j) = a, b
    is_a = jnp.where(jnp.isnan(x), (y == y) | (i > j), (x > y) | ((x == y) & (i < j)))
    return jnp.where(is_a, x, y), jnp.where(is_a, i, j)


@max_pool_forward.implement("gpu", when=lambda x, **_: is_floating(x.dtype), shards=True)
def _(x: Array, *, window: Window) -> tuple[Array, Array]:
    flat = lax.iota(jnp.int32, math.prod(sizes(window))).reshape(sizes(window))
    y, index = lax.reduce_window(
        (x, jnp.broadcast_to(flat, x.shape)),
        (np.array(-np.inf, x.dtype), np.int32(_PADDING)),
        _winner,
        (1, 1, *kernels(window)),
        (1, 1, *(slide.stride for slide in window)),
        [(0, 0), (0, 0), *((slide.before, slide.after) for slide in window)],
        window_dilation=(1, 1, *(slide.dilation for slide in window)),
    )
    place = jnp.zeros_like(index)
    for dim, (slide, entry) in enumerate(zip(window, jnp.unravel_index(index, sizes(window))), 2):
        start = lax.broadcasted_iota(jnp.int32, y.shape, dim) * slide.stride - slide.before
        place = place * slide.kernel + (entry - start) // slide.dilation
    place = jnp.where(index == _PADDING, math.prod(kernels(window)), place).astype(jnp.int8)
    return lax.optimization_barrier((y, place))  # Or XLA keeps the index, which is four bytes.


@unpool.implement("gpu", shards=True)
def _(g: Array, place: Array, *, window: Window) -> Array:
    won = [jnp.where(place == tap, wide(g), 0) for tap in range(math.prod(kernels(window)))]
    return added_where_read(won, window).astype(g.dtype)
