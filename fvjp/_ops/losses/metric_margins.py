"""Hinge losses on pairs and triplets, which rank scores or shape the distances of embeddings."""

from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array

from fvjp._core import (
    broadcast_shapes,
    check_values,
    op,
    poison,
    real_dtype,
    result_type,
    rounded,
    staged,
    wide,
)
from fvjp._ops.elementwise.arithmetic import div, mul
from fvjp._ops.elementwise.clamps import clamp_min, minimum
from fvjp._ops.elementwise.operands import factor
from fvjp._ops.elementwise.powers import hypot
from fvjp._ops.losses.reduction import Reduction, chosen_reduction, in_common_float, reduce_losses
from fvjp._ops.reductions.distances import vector_norm
from fvjp._ops.reductions.pairwise import pairwise_distance
from fvjp._ops.reductions.sums import sum

_LENGTH_FLOOR = float(np.float32(1e-12)) ** 0.5
"""PyTorch adds the square of this to each squared length in `cosine_embedding_loss`."""


def _hinge(x: Array) -> Array:
    return clamp_min(x, jnp.zeros((), x.dtype))


def _require_same_rank(**operands: Any) -> None:
    if len({np.ndim(x) for x in operands.values()}) > 1:
        found = ", ".join(f"{name} has shape {np.shape(x)}" for name, x in operands.items())
        raise ValueError(f"the operands must have as many dims, but {found}")


@op
def margin_ranking_loss(
    input1: Array,
    input2: Array,
    target: Array,
    margin: Array | float = 0,
    size_average: bool | None = None,
    reduce: bool | None = None,
    reduction: Reduction = "mean",
) -> Array:
    """`max(0, margin − t·(input1 − input2))`, where a target of 1 ranks `input1` higher.

    Backward: that of `clamp_min`, so a pair that is just at the margin gets all of `g`.
    """
    _require_same_rank(input1=input1, input2=input2, target=target)
    broadcast_shapes(input1=input1, input2=input2, target=target)
    (a, b, t), dtype = in_common_float(input1, input2, target)
    losses = _hinge(factor("margin", margin, a) - mul(t, a - b))
    reduction = chosen_reduction(size_average, reduce, reduction)
    return reduce_losses(losses, reduction=reduction).astype(dtype)


@op
def hinge_embedding_loss(
    input: Array,
    target: Array,
    margin: Array | float = 1.0,
    size_average: bool | None = None,
    reduce: bool | None = None,
    reduction: Reduction = "mean",
) -> Array:
    """`x` where the target is 1, and `max(0, margin − x)` where it is −1. Any other gets both.

    Backward: `g`, or that of `clamp_min`.
    """
    broadcast_shapes(input=input, target=target)
    (x,), dtype = in_common_float(input)
    apart = _hinge(factor("margin", margin, x) - x)
    losses = jnp.where(target != -1, x, 0) + jnp.where(target != 1, apart, 0)
    reduction = chosen_reduction(size_average, reduce, reduction)
    return reduce_losses(poison(losses, target != target), reduction=reduction).astype(dtype)


def _direction(x: Array) -> Array:
    length = hypot(vector_norm(x, 2, -1, keepdim=True), jnp.asarray(_LENGTH_FLOOR, x.dtype))
    return rounded(div(x, length))


@op
def cosine_embedding_loss(
    input1: Array,
    input2: Array,
    target: Array,
    margin: Array | float = 0,
    size_average: bool | None = None,
    reduce: bool | None = None,
    reduction: Reduction = "mean",
) -> Array:
    """`1 − cos` of two rows where the target is 1, `max(0, cos − margin)` where −1, and else 0.

    Backward: those of `div`, `vector_norm` and `clamp_min`. Huge rows do not overflow.
    """
    if target.ndim > 1 or not input1.ndim == input2.ndim == target.ndim + 1:
        raise ValueError(
            f"input1 {input1.shape} and input2 {input2.shape} must be matrices for a vector of "
            f"targets, or vectors for one, but target has shape {target.shape}"
        )
    broadcast_shapes(input1=input1, input2=input2, target=target[..., None])
    pair, dtype = in_common_float(input1, input2)
    cosine = sum(mul(*map(_direction, pair)), -1)
    apart = _hinge(cosine - factor("margin", margin, cosine))
    losses = jnp.where(target == 1, 1 - cosine, jnp.where(target == -1, apart, 0))
    reduction = chosen_reduction(size_average, reduce, reduction)
    return reduce_losses(poison(losses, target != target), reduction=reduction).astype(dtype)


def _check_margin(margin: Any) -> None:
    check_values(lambda margin: margin <= 0, "margin must be positive", margin)


@staged(check=_check_margin)
def _triplet(
    near: Array, far: Array, swapped: Array | None, margin: Array | float, reduction: Reduction
) -> Array:
    """From the distances of anchor and positive, anchor and negative, and positive and negative."""
    far = far if swapped is None else minimum(far, swapped)
    (near, far), dtype = in_common_float(near, far)
    margin = factor("margin", margin, near)
    losses = _hinge(poison(margin, margin <= 0) + (near - far))
    return reduce_losses(losses, reduction=reduction).astype(dtype)


@op(check=_check_margin, complex=True)
def triplet_margin_loss(
    anchor: Array,
    positive: Array,
    negative: Array,
    margin: Array | float = 1.0,
    p: float = 2,
    eps: Array | float = 1e-6,
    swap: bool = False,
    size_average: bool | None = None,
    reduce: bool | None = None,
    reduction: Reduction = "mean",
) -> Array:
    """`max(0, margin + d(anchor, positive) − d(anchor, negative))`, with `pairwise_distance`.

    With `swap`, the negative's distance is that to the nearer of the other two.

    Backward: those of `clamp_min`, `minimum` and `pairwise_distance`.
    """
    _require_same_rank(anchor=anchor, positive=positive, negative=negative)
    broadcast_shapes(anchor=anchor, positive=positive, negative=negative)

    def distance(a: Array, b: Array) -> Array:
        return pairwise_distance(wide(a), wide(b), p, eps)

    swapped = distance(positive, negative) if swap else None
    reduction = chosen_reduction(size_average, reduce, reduction)
    loss = _triplet(
        distance(anchor, positive), distance(anchor, negative), swapped, margin, reduction
    )
    return loss.astype(real_dtype(result_type(anchor, positive, negative, floating=True)))


@op(unstaged=True, complex=True)
def triplet_margin_with_distance_loss(
    anchor: Array,
    positive: Array,
    negative: Array,
    *,
    distance_function: Any = None,
    margin: Array | float = 1.0,
    swap: bool = False,
    reduction: Reduction = "mean",
) -> Array:
    """`triplet_margin_loss` with any function of two tensors as the distance.

    It gets the Tensors or arrays as they were given, and may hold parameters of its own.

    Backward: those of `clamp_min`, `minimum` and the function.
    """
    if distance_function is None:
        return triplet_margin_loss(
            anchor, positive, negative, margin, swap=swap, reduction=reduction
        )
    _require_same_rank(anchor=anchor, positive=positive, negative=negative)
    near, far = distance_function(anchor, positive), distance_function(anchor, negative)
    swapped = distance_function(positive, negative) if swap else None
    return _triplet(near, far, swapped, margin, reduction)
