"""Subscripts, which ATen gives as one index or `None` for each dim."""

from collections.abc import Sequence

import jax.numpy as jnp
import numpy as np
from jax import Array

from fvjp import _functions as ops
from fvjp._core import OPS
from fvjp._torch.aten.table import translates

subscript = OPS["Tensor.__getitem__"]


def _as_subscript(indices: Sequence[Array | None]) -> tuple[Array | slice, ...]:
    return tuple(slice(None) if index is None else index for index in indices)


def _along(x: Array, dim: int, *bounds: int | None) -> tuple[slice, ...]:
    return (*[slice(None)] * (dim % x.ndim), slice(*bounds))


@translates("index", "_unsafe_index")
def _(input: Array, indices: Sequence[Array | None]) -> Array:
    return subscript(input, _as_subscript(indices))


@translates("slice")
def _(input: Array, dim: int, start: int | None, end: int | None, step: int) -> Array:
    return subscript(input, _along(input, dim, start, end, step))


@translates("slice_scatter")
def _(input: Array, src: Array, dim: int, start: int | None, end: int | None, step: int) -> Array:
    return jnp.asarray(input).at[_along(input, dim, start, end, step)].set(src)


@translates("index_put", "_unsafe_index_put")
def _(input: Array, indices: Sequence[Array | None], values: Array, accumulate: bool) -> Array:
    positions = subscript(jnp.arange(input.size).reshape(input.shape), _as_subscript(indices))
    values = ops.reshape(values, np.shape(values)[max(np.ndim(values) - positions.ndim, 0) :])
    flat = ops.index_put(ops.flatten(input), (positions,), values.astype(input.dtype), accumulate)
    return ops.reshape(flat, input.shape)
