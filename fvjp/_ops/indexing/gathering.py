"""Ops that read the entries at given indices."""

from collections.abc import Sequence

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from fvjp._core import (
    Fault,
    canonical_dim,
    check_indices,
    op,
    poison,
    rule,
    widened,
)
from fvjp._ops.indexing.addressing import Layout, addresses, check_along, size_along
from fvjp._ops.shapes.reshaping import expanded, replaced, reshaped


@rule(widen=False)
def _take(x: Array, index: Array, *, layout: Layout) -> Array:
    return layout.gather(x, index, mode="fill")


@_take.backward
def _(g: Array, y: Array, x: Array, index: Array, *, layout: Layout) -> tuple[Array, None]:
    # An address out of range adds NaN to the nearest entry, which costs no pass over `x`.
    g = poison(g, layout.per_entry(layout.outside(x.shape, index), x.ndim))
    zeros = jnp.zeros_like(g, widened(g.dtype), shape=x.shape)
    return layout.scatter(lax.scatter_add, zeros, index, g), None


@_take.vmap
def _(mapped: Sequence[bool], x: Array, index: Array, *, layout: Layout) -> Array | None:
    if mapped[0]:
        return None
    return jnp.moveaxis(_take(x, index, layout=layout), layout.place, 0)


def take(x: Array, index: Array, layout: Layout) -> Array:
    """The entries of `x` that `index` addresses, and NaN for an address out of range."""
    return _take(x, index, layout=layout)


def require_paired(index: Array, x: Array, name: str, dim: int | None) -> None:
    """Refuse an `index` that reaches past `x` along any dim other than `dim`."""
    shape, reach = x.shape or (1,), index.shape or (1,)
    if len(reach) != len(shape):
        raise ValueError(
            f"index of shape {index.shape} must have as many dims as {name} of shape {x.shape}"
        )
    for d, (size, wanted) in enumerate(zip(shape, reach)):
        if d != dim and wanted > size:
            raise ValueError(
                f"index of shape {index.shape} is larger than {name} of shape {x.shape} at dim {d}"
            )


@op(check=check_along, complex=True)
def gather(input: Array, dim: int, index: Array, *, sparse_grad: bool = False) -> Array:
    """For `dim=0`, `y[i][j] = input[index[i][j]][j]`, and likewise for other dims.

    The gradient is dense whatever `sparse_grad` says.

    Backward: `g`, added where it was read from, so repeated indices add up.
    """
    dim = canonical_dim(dim, input.ndim)
    if index.size == 0:
        return jnp.zeros_like(input, shape=index.shape)
    require_paired(index, input, "input", dim)
    x, at = jnp.atleast_1d(input), jnp.atleast_1d(index)
    x = lax.slice(x, (0,) * x.ndim, replaced(at.shape, dim, x.shape[dim]))
    found = take(x, addresses([at], [x.shape[dim]]), Layout((dim,), paired=True))
    return found.reshape(index.shape)


def _check_taken(input: Array, indices: Array, dim: int | None) -> Fault | None:
    size = np.size(input) if dim is None else size_along(input, dim)
    return check_indices(indices, size, "index", negative=dim is not None)


@op(check=_check_taken, complex=True)
def take_along_dim(input: Array, indices: Array, dim: int | None = None) -> Array:
    """`gather`, with `input` and `indices` broadcast, or both flattened without `dim`.

    Backward: that of `gather`.
    """
    if dim is None:
        return gather(input.ravel(), 0, indices.ravel())
    dim = canonical_dim(dim, input.ndim)
    others = zip(replaced(input.shape, dim), replaced(indices.shape, dim))
    if input.ndim != indices.ndim or any(a != b and 1 not in (a, b) for a, b in others):
        raise ValueError(
            f"input of shape {input.shape} and indices of shape {indices.shape} must have as many "
            f"dims, and broadcast apart from dim {dim}"
        )
    size = size_along(input, dim)
    at = addresses([indices], [size], wrap=True)[..., 0]
    if input.ndim == 0:
        return gather(input, dim, at)
    shape = jnp.broadcast_shapes(replaced(input.shape, dim, 1), indices.shape)
    x = expanded(input, replaced(shape, dim, size))
    return gather(x, dim, jnp.broadcast_to(at, shape))


@op(check=check_along, complex=True)
def index_select(input: Array, dim: int, index: Array) -> Array:
    """The slices of `input` along `dim` that the vector `index` names.

    Backward: `g`, added where it was read from, so repeated indices add up.
    """
    dim = canonical_dim(dim, input.ndim)
    if index.ndim > 1:
        raise ValueError(f"index must be a vector, not of shape {index.shape}")
    if input.ndim == 0 and index.size != 1:
        raise ValueError(f"a 0-d input takes one index, not {index.size}")
    x = jnp.atleast_1d(input)
    found = take(x, addresses([index.ravel()], [x.shape[dim]]), Layout((dim,), dim))
    return found if input.ndim else reshaped(found, ())
