"""A signal as its overlapping frames, each times a window, and the transpose of that."""

import jax.numpy as jnp
from jax import Array, lax

from fvjp._core import rule


def _starts(count: int, hop: int) -> Array:
    return hop * jnp.arange(count)[:, None]


def _cut(x: Array, size: int, hop: int) -> Array:
    """From `[..., length]` to `[..., frames, size]`."""
    last, count = x.ndim - 1, 1 + (x.shape[-1] - size) // hop
    numbers = lax.GatherDimensionNumbers((*range(last), last + 1), (), (last,))
    sizes = (*x.shape[:-1], size)
    return lax.gather(x, _starts(count, hop), numbers, sizes, mode="promise_in_bounds")


def _added_up(frames: Array, length: int, hop: int) -> Array:
    """From `[..., frames, size]` to `[..., length]`."""
    last = frames.ndim - 2
    numbers = lax.ScatterDimensionNumbers((*range(last), last + 1), (), (last,))
    zeros = jnp.zeros_like(frames, shape=(*frames.shape[:-2], length))
    starts = _starts(frames.shape[-2], hop)
    return lax.scatter_add(zeros, starts, frames, numbers, mode="promise_in_bounds")


@rule
def windowed_frames(x: Array, window: Array, *, hop: int) -> Array:
    return _cut(x, len(window), hop) * window


@windowed_frames.backward
def _(g: Array, y: Array, x: Array, window: Array, *, hop: int) -> tuple[Array, Array]:
    # The frames are cut again, since they are several times as large as the signal.
    return _added_up(g * window, x.shape[-1], hop), g * _cut(x, len(window), hop)


@rule
def overlap_add(frames: Array, window: Array, *, hop: int) -> Array:
    return _added_up(frames * window, len(window) + hop * (frames.shape[-2] - 1), hop)


@overlap_add.backward
def _(g: Array, y: Array, frames: Array, window: Array, *, hop: int) -> tuple[Array, Array]:
    cut = _cut(g, len(window), hop)
    return cut * window, cut * frames
