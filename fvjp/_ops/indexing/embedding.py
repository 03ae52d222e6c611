"""Looking classes up in a table, and spelling them out as vectors."""

import jax.numpy as jnp
from jax import Array, lax

from fvjp._core import (
    MOST_STEPS,
    check_indices,
    default_int,
    guarded,
    op,
    require_at_most,
    require_inexact,
    rule,
    staged,
)
from fvjp._ops.indexing.addressing import Layout, addresses, implausible, known
from fvjp._ops.indexing.gathering import take
from fvjp._ops.reductions.lengths import shrunk


@rule
def _reweigh(rows: Array, shown: Array, count: Array) -> Array:
    """The value `shown`, with the gradient of `rows / count`, or none where `count` is 0."""
    change = jnp.where(jnp.isfinite(rows) & (count > 0), lax.stop_gradient(rows) - rows, 0)
    return lax.stop_gradient(shown) - change / jnp.maximum(count, 1)


@_reweigh.backward
def _(g: Array, y: Array, rows: Array, shown: Array, count: Array) -> tuple[Array, None, None]:
    return jnp.where(count > 0, g, 0) / jnp.maximum(count, 1), None, None


@op(check=lambda input, weight: check_indices(input, len(weight), "index"), complex=True)
def embedding(
    input: Array,
    weight: Array,
    padding_idx: int | None = None,
    max_norm: float | None = None,
    norm_type: float = 2.0,
    scale_grad_by_freq: bool = False,
    sparse: bool = False,
) -> Array:
    """The rows of `weight` that `input` names.

    `max_norm` shrinks the returned rows to that norm; unlike in PyTorch, `weight` itself does not
    change. The gradient is dense whatever `sparse` says.

    Backward: `g`, added to the rows it came from, in float32 for half precision. Row `padding_idx`
    gets none. `scale_grad_by_freq` divides each row's by its number of uses. As in PyTorch,
    `max_norm` leaves the gradient as it is.
    """
    if weight.ndim != 2:
        raise ValueError(f"weight must be 2-d, not of shape {weight.shape}")
    size = len(weight)
    index = addresses([input], [size])
    rows = take(weight, index, Layout((0,)))
    if padding_idx is None and max_norm is None and not scale_grad_by_freq:
        return rows
    require_inexact(weight=weight)
    count = jnp.ones_like(index)
    if scale_grad_by_freq:
        uses = jnp.zeros_like(index, shape=size).at[index].add(1, mode="clip")
        count = uses.at[index].get(mode="clip")
    if padding_idx is not None:
        if not -size <= padding_idx < size:
            raise IndexError(f"padding_idx {padding_idx} is out of range for {size} rows")
        count = jnp.where(index == padding_idx % size, 0, count)
    held = lax.stop_gradient(rows)
    shown = held if max_norm is None else shrunk(held, norm_type, (-1,), max_norm)
    return _reweigh(rows, shown, count)


@op(jit=False)
def one_hot(tensor: Array, num_classes: int = -1) -> Array:
    """For each class in `tensor`, a vector of integers with a 1 at that class.

    By default there is one class more than the largest.

    No gradient.
    """
    if num_classes == -1:
        classes = known(tensor, "tensor", "give num_classes")
        if classes.size == 0:
            raise ValueError("num_classes cannot be inferred from an empty tensor")
        num_classes = max(int(classes.max()), 0) + 1
    if num_classes <= 0:
        raise ValueError(f"num_classes must be positive, not {num_classes}")
    require_at_most(MOST_STEPS, "num_classes", num_classes)
    fault = check_indices(tensor, num_classes, "class")
    return guarded(_one_hot(tensor, num_classes), fault)


@staged
def _one_hot(classes: Array, count: int) -> Array:
    index = addresses([classes], [count])
    vectors = (index == jnp.arange(count)).astype(default_int())
    return jnp.where((index < 0) | (index >= count), implausible(vectors.dtype), vectors)
