"""The three products of a convolution: with the filters, with their transpose, and for them.

Each is XLA's own convolution, except on the CPU, where that is fast only for some shapes.
"""

import math
from collections.abc import Callable
from dataclasses import replace
from functools import partial, reduce, wraps

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.sharding import NamedSharding, PartitionSpec

from fvjp._core import Shape, Tuned, is_floating, on_its_own, sums_in_one_pass, widened
from fvjp._nn import convolution_columns as by_columns
from fvjp._nn.windows import Window, add_taps, kernels, read_taps, sizes, taps

Product = Callable[..., Array]

_SMALLEST = 1 << 12
"""Entries of the larger operand. Below, XLA's own takes microseconds and compiles sooner."""
_MOST_UNROLLED = 128
"""Taps, or phases of the strides. Each is a term of the program, so more compile too slowly."""


def _unsplit(x: Array) -> Array:
    """`x` with each image on one device, if the mesh has several axes.

    There, JAX 0.10 miscounts the terms of a convolution whose images are split: the gradient comes
    out doubled. JAX 0.12 is right.
    """
    mesh = jax.typeof(x).sharding.mesh
    if len(mesh.auto_axes) < 2 or jax.__version_info__ >= (0, 12):
        return x
    spec = PartitionSpec(*[PartitionSpec.UNCONSTRAINED] * 2, *[None] * (x.ndim - 2))
    return lax.with_sharding_constraint(x, NamedSharding(mesh, spec))


def _correlate(x: Array, w: Array, *, window: Window, groups: int) -> Array:
    y = lax.conv_general_dilated(
        _unsplit(x),
        _unsplit(w),
        [slide.stride for slide in window],
        [(slide.before, slide.after) for slide in window],
        rhs_dilation=[slide.dilation for slide in window],
        feature_group_count=groups,
    )
    return _unsplit(y)


def _turned(w: Array, groups: int) -> Array:
    """The filters that go from the output's channels back to the input's."""
    turned = w.reshape(groups, -1, *w.shape[1:]).swapaxes(1, 2)
    return jnp.flip(turned.reshape(-1, *turned.shape[2:]), range(2, w.ndim))


def _spread(g: Array, w: Array, *, window: Window, groups: int) -> Array:
    if not is_floating(g.dtype):  # JAX transposes no function of integers.
        edges = [
            (s.span - 1 - s.before, s.size + s.before - 1 - (s.count - 1) * s.stride)
            for s in window
        ]
        return lax.conv_general_dilated(
            g,
            _turned(w, groups),
            [1] * len(window),
            edges,
            lhs_dilation=[slide.stride for slide in window],
            rhs_dilation=[slide.dilation for slide in window],
            feature_group_count=groups,
        )
    x = jnp.zeros_like(g, shape=(len(g), w.shape[1] * groups, *sizes(window)))
    return jax.linear_transpose(lambda x: _correlate(x, w, window=window, groups=groups), x)(g)[0]


def _filter_gradient(x: Array, g: Array, *, window: Window, groups: int) -> Array:
    w = jnp.zeros_like(g, shape=(g.shape[1], x.shape[1] // groups, *kernels(window)))
    return jax.linear_transpose(lambda w: _correlate(x, w, window=window, groups=groups), w)(g)[0]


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


def _correlate_on_cpu(x: Array, w: Array, window: Window, groups: int) -> Array:
    if _is_depthwise(w.shape, window, groups):
        reads = zip(read_taps(x, window), taps(window))
        return reduce(jnp.add, [read * _tap_of(w, tap) for read, tap in reads])
    if _is_pointwise(window, groups):
        filters = jnp.broadcast_to(w.reshape(w.shape[:2]), (len(x), *w.shape[:2]))
        return (filters @ x.reshape(*x.shape[:2], -1)).reshape(len(x), len(w), *x.shape[2:])
    return by_columns.correlate(x, w, window, groups)


def _spread_on_cpu(g: Array, w: Array, window: Window, groups: int) -> Array:
    # Without strides this is a correlation too. That copies a column for each entry of `g`
    # rather than of the result, so it does not suit a `g` with far more channels.
    is_depthwise = _is_depthwise(w.shape, window, groups)
    suits = is_depthwise or (by_columns.is_wide(window) and len(w) <= 2 * w.shape[1] * groups)
    if suits and all(slide.stride == 1 for slide in window):
        back = [
            replace(s, size=s.count, count=s.size, before=s.span - 1 - s.before) for s in window
        ]
        return _correlate_on_cpu(g, _turned(w, groups), tuple(back), groups)
    if is_depthwise:
        return add_taps(lambda tap: g * _tap_of(w, tap), window)
    return by_columns.spread(g, w, window, groups)


def _filter_gradient_on_cpu(x: Array, g: Array, window: Window, groups: int) -> Array:
    if _is_depthwise((g.shape[1], x.shape[1] // groups), window, groups):
        terms = [read * g for read in read_taps(x, window)]
        by_row = sums_in_one_pass(terms, (0, g.ndim - 1))
        sums = jnp.stack(by_row, 1).reshape(groups, len(terms), -1).sum(-1)
        return sums.reshape(groups, 1, *kernels(window))
    if _is_pointwise(window, groups):
        each = g.reshape(*g.shape[:2], -1) @ x.reshape(*x.shape[:2], -1).mT
        return each.sum(0).reshape(*each.shape[1:], *kernels(window))
    return by_columns.filter_gradient(x, g, window, groups)


def _suits_cpu(a: Array, b: Array, *, window: Window, groups: int) -> bool:
    compiles = _unrolls(window) or by_columns.cuts_patches(window)
    # XLA may spell groups as filters padded with zeros, which carry a NaN from group to group.
    pays = groups > 1 or max(a.size, b.size) >= _SMALLEST
    return pays and compiles and is_floating(a.dtype) and min(a.size, b.size) > 0


def _tuned(plain: Product, on_cpu: Product) -> Tuned:
    @wraps(on_cpu)
    def cpu(a: Array, b: Array, *, window: Window, groups: int) -> Array:
        wide, product = widened(a.dtype), partial(on_cpu, window=window, groups=groups)
        return on_its_own(product, a.astype(wide), b.astype(wide)).astype(a.dtype)

    return Tuned(plain, cpu, when=_suits_cpu)


correlate = _tuned(_correlate, _correlate_on_cpu)
spread = _tuned(_spread, _spread_on_cpu)
filter_gradient = _tuned(_filter_gradient, _filter_gradient_on_cpu)
