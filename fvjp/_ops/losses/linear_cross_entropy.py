"""A classifier's last layer and its loss in one."""

from typing import Literal

import jax
import jax.numpy as jnp
from jax import Array, lax

from fvjp._core import (
    DType,
    is_floating,
    op,
    require_floating,
    require_same_dtype,
    staged,
    wide,
    widened,
)
from fvjp._ops.losses.classification import IGNORE_INDEX, check_targets, mean_of, mean_weights
from fvjp._ops.losses.head_rules import example_totals, row_losses
from fvjp._ops.losses.logit_blocks import Options, Rows, Shared
from fvjp._ops.losses.reduction import Reduction


@staged
def _loss(
    input: Array,
    target: Array,
    linear_weight: Array,
    linear_bias: Array | None,
    weight: Array | None,
    reduction: Reduction,
    ignore_index: int,
    smoothing: float,
    dtype: DType | None,
) -> Array:
    require_floating(input=input, weight=weight)
    require_same_dtype(input=input, linear_weight=linear_weight, linear_bias=linear_bias)
    x, is_soft = jnp.atleast_2d(input), is_floating(target.dtype)
    shape = (x.shape[0], *linear_weight.shape[:-1])
    target = target.reshape(shape if is_soft else (shape[0], *shape[2:]))

    rows = Rows(x, target)
    shared = Shared(linear_weight, linear_bias, None if weight is None else wide(weight))
    options = Options(ignore_index, smoothing)
    if reduction == "none":
        found = row_losses(rows, shared, options=options)
        return (found[0] if input.ndim == 1 else found).astype(dtype or input.dtype)

    # Under `vmap`, the cotangent that a sum over the examples would give to this one's total.
    assumed = jnp.ones(1, widened(x.dtype))
    if reduction == "mean":
        divisor = mean_weights(shape, target, weight, ignore_index, assumed.dtype).sum()
        assumed = lax.stop_gradient(jnp.nan_to_num(assumed / divisor, nan=1, posinf=1))
    total = example_totals(rows, shared, assumed, options=options)[0]
    if reduction == "mean":
        total = mean_of(total, shape, target, weight, ignore_index)
    return total.astype(dtype or input.dtype)


@op(jit=False)
def linear_cross_entropy(
    input: Array,
    linear_weight: Array,
    target: Array,
    *,
    linear_bias: Array | None = None,
    weight: Array | None = None,
    reduction: Reduction = "mean",
    ignore_index: int | None = None,
    label_smoothing: float = 0.0,
    options: Literal[None] = None,
) -> Array:
    """`cross_entropy(linear(input, linear_weight, linear_bias), target)`, without all the logits.

    It holds those of one block of rows at a time, and takes no `options` for that.

    Backward: those of `cross_entropy` and `linear`, a block of rows at a time.
    """
    arguments = linear_bias, weight, reduction, ignore_index, label_smoothing
    return head_loss(input, linear_weight, target, *arguments, None)


def head_loss(
    input: Array,
    linear_weight: Array,
    target: Array,
    linear_bias: Array | None,
    weight: Array | None,
    reduction: Reduction,
    ignore_index: int | None,
    smoothing: float,
    dtype: DType | None,
) -> Array:
    """`linear_cross_entropy`, whose result may have a wider `dtype` than the logits."""
    shape, weight_shape = jnp.shape(input), jnp.shape(linear_weight)
    if len(shape) not in (1, 2):
        raise ValueError(f"input must be a row or a matrix of rows, not of shape {shape}")
    if len(weight_shape) < 2 or weight_shape[-1] != shape[-1]:
        raise ValueError(
            f"linear_weight must have shape (classes, {shape[-1]}) for input of shape {shape}, "
            f"not {weight_shape}"
        )
    if len(shape) == 1 and len(weight_shape) > 2:
        raise ValueError(f"linear_weight of shape {weight_shape} needs a batched input")
    if linear_bias is not None and jnp.shape(linear_bias) != weight_shape[:-1]:
        raise ValueError(
            f"linear_bias must have shape {weight_shape[:-1]}, not {jnp.shape(linear_bias)}"
        )
    if ignore_index is not None and is_floating(jax.dtypes.result_type(target)):
        raise ValueError("ignore_index does not go with a target of probabilities")
    ignore_index = IGNORE_INDEX if ignore_index is None else ignore_index
    check_targets(shape[:-1] + weight_shape[:-1], target, weight, ignore_index, smoothing)
    return _loss(
        input, target, linear_weight, linear_bias, weight, reduction, ignore_index, smoothing, dtype
    )
