"""Ops that list chosen entries of a tensor, or their places."""

from typing import Any, Literal

import jax.numpy as jnp
import numpy as np
from jax import Array

from fvjp._core import (
    Shape,
    broadcast_shapes,
    guarded,
    op,
    staged,
)
from fvjp._jax import is_traced
from fvjp._ops.creation.factories import check_fill
from fvjp._ops.indexing import gathering
from fvjp._ops.indexing.addressing import Layout, addresses, known
from fvjp._ops.indexing.compacting import GIVE_SIZE, listed, padded, staying_known, true_positions
from fvjp._ops.indexing.masking import require_bool
from fvjp._ops.indexing.updating import check_flat
from fvjp._ops.shapes.pieces import unbind
from fvjp._ops.shapes.rearranging import ravel
from fvjp._ops.shapes.reshaping import expanded


@op(check=check_flat, complex=True)
def take(input: Array, index: Array) -> Array:
    """The elements at `index`, which counts through `input` flattened.

    Backward: `g`, added where it was read from, so repeated indices add up.
    """
    return gathering.take(ravel(input), addresses([index], [input.size], wrap=True), Layout((0,)))


@op(jit=False, complex=True)
def masked_select(
    input: Array, mask: Array, *, size: int | None = None, fill_value: Array | float = 0
) -> Array:
    """The elements where `mask` holds, as a vector.

    Under `jit` a traced mask needs `size`. The vector is then padded with `fill_value`, and is
    all NaN if `size` is too small.

    Backward: `g`, placed among zeros.
    """
    require_bool(mask, "mask")
    check_fill(input, fill_value)
    shape = broadcast_shapes(input=input, mask=mask)
    stretched: Any = expanded(mask, shape) if is_traced(mask) else np.broadcast_to(mask, shape)
    positions, count, fault = true_positions(stretched, size, "mask")
    return guarded(_selected(input, shape, positions, count, fill_value), fault)


@staged
def _selected(x: Array, shape: Shape, positions: Array, count: Array, fill: Array | float) -> Array:
    return listed(ravel(expanded(x, shape)), positions, count, fill, 0)


@op(jit=False, complex=True)
def argwhere(input: Array, *, size: int | None = None, fill_value: int = 0) -> Array:
    """A row of coordinates for each element that is not zero.

    Under `jit` a traced input needs `size`. The rows are then padded with `fill_value`, and are
    all missing integers if `size` is too small.

    No gradient.
    """
    with staying_known(input):
        mask = input != 0
    if size is None:
        return jnp.asarray(np.argwhere(known(mask, "input", GIVE_SIZE)))
    positions, count, fault = true_positions(mask, size, "input")
    return guarded(_coordinates(positions, count, mask.shape, fill_value), fault)


@staged
def _coordinates(positions: Array, count: Array, shape: Shape, fill: int) -> Array:
    each = jnp.unravel_index(positions, [max(size, 1) for size in shape])
    return padded(jnp.stack(each, 1) if shape else positions[:, None][:, :0], count, fill)


@op(
    jit=False,
    complex=True,
    variants=[
        ({"as_tuple": Literal[False]}, Array),
        ({"as_tuple": Literal[True]}, tuple[Array, ...]),
        ({}, Any),
    ],
)
def nonzero(
    input: Array, *, as_tuple: bool = False, size: int | None = None, fill_value: int = 0
) -> Any:
    """`argwhere`, or with `as_tuple` its columns, which index `input`.

    No gradient.
    """
    if not as_tuple:
        return argwhere(input, size=size, fill_value=fill_value)
    x = input if np.ndim(input) else (jnp if is_traced(input) else np).reshape(input, 1)
    return unbind(argwhere(x, size=size, fill_value=fill_value), 1)
