"""Which way a matrix product goes: term by term, through a native loop, or to XLA."""

import math
from typing import Any

import jax.numpy as jnp
from jax import Array

from fvjp._backends.cpu.fusion import not_inlined
from fvjp._backends.cpu.native import SMALLEST, are_native, loops_in
from fvjp._core import DType, is_floating, wide
from fvjp._ops.products.contraction import Axes, dot_product

_FEWEST_PRODUCTS = 1 << 21
"""XLA's own float32 matrix product is as fast below this, and does not have to be compiled."""
_MOST_SIDE, _FEWEST_MATRICES = 12, 64
"""XLA takes a microsecond for each matrix of a batch, however small."""


def _are_many_small(a: Any, b: Any, axes: Axes) -> bool:
    (inner, _), (batch, _) = axes
    sides = [
        n for x, own in zip((a, b), axes[1]) for dim, n in enumerate(x.shape) if dim not in own
    ]
    return (
        is_floating(a.dtype)
        and (len(inner), a.ndim, b.ndim) == (1, len(batch) + 2, len(batch) + 2)
        and all(0 < side <= _MOST_SIDE for side in sides)
        and math.prod(a.shape[dim] for dim in batch) >= _FEWEST_MATRICES
    )


def _takes(a: Any, b: Any, bias: Any, *, axes: Axes, dtype: DType) -> bool:
    return _are_many_small(a, b, axes) or are_native(a, b, bias)


def _pays(a: Any, b: Any, bias: Any, *, axes: Axes, dtype: DType) -> bool:
    shared = math.prod(a.shape[dim] for dims, _ in axes for dim in dims)
    is_large = a.size * b.size >= _FEWEST_PRODUCTS * shared
    return a.dtype != jnp.float32 or is_large or _are_many_small(a, b, axes)


def _term_by_term(a: Array, b: Array, axes: Axes) -> Array:
    def terms(x: Array, inner: Any, batch: Any) -> Any:
        return jnp.unstack(jnp.moveaxis(wide(x), (*inner, *batch), range(len(batch) + 1)))

    columns, rows = (terms(*each) for each in zip((a, b), *axes))
    first, *others = (
        column[..., :, None] * row[..., None, :] for column, row in zip(columns, rows)
    )
    return sum(others, first)


@dot_product.implement("cpu", when=_takes, pays=_pays, min_size=SMALLEST)
def _(a: Array, b: Array, bias: Array | None, *, axes: Axes, dtype: DType) -> Any:
    if _are_many_small(a, b, axes):
        y = not_inlined(lambda a, b: _term_by_term(a, b, axes), a, b)
        return (y if bias is None else y + bias).astype(dtype)
    loops = loops_in("products")
    return loops.dot_product(a, b, bias, axes=axes, dtype=dtype) if loops else NotImplemented
