"""How a loss goes from one number per element to its result."""

import math
from collections.abc import Sequence
from typing import Any, Literal, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from fvjp._core import Shape, promote, result_type, rule, widened
from fvjp._jax import BatchDims, Call, Sparse
from fvjp._ops.elementwise.arithmetic import div

Reduction = Literal["none", "mean", "sum"]
R = TypeVar("R", bound=str)


def chosen_reduction(size_average: bool | None, reduce: bool | None, reduction: R) -> R | Reduction:
    """`reduction`, unless one of PyTorch's two older flags is given: those take precedence."""
    if size_average is None and reduce is None:
        return reduction
    if reduce is not None and not reduce:
        return "none"
    return "mean" if size_average is None or size_average else "sum"


def reduced(losses: Array, reduction: Reduction) -> Array:
    """For a rule's forward, where half precision has been widened."""
    if reduction == "none":
        return losses
    return losses.sum() / losses.size if reduction == "mean" else losses.sum()


def unreduced(g: Array, shape: Shape, reduction: Reduction) -> Array:
    """The cotangent of losses of `shape`, from that of their `reduced` form."""
    return jnp.broadcast_to(g / max(math.prod(shape), 1) if reduction == "mean" else g, shape)


@rule
def reduce_losses(losses: Array, *, reduction: Reduction) -> Array:
    return reduced(losses, reduction)


@reduce_losses.backward
def _(g: Array, y: Array, losses: Array, *, reduction: Reduction) -> Array:
    return unreduced(g, losses.shape, reduction)


def in_common_float(*operands: Array) -> tuple[list[Array], np.dtype[Any]]:
    """A loss's operands in one float dtype of 32 bits or more, and the dtype of its result."""
    dtype = result_type(*operands, floating=True)
    return [x.astype(widened(dtype)) for x in promote(*operands, floating=True)], dtype


def weighted_mean(total: Array, weights: Array, *, zero_gradient_if_empty: bool = False) -> Array:
    """`total / weights.sum()`, for every mean whose divisor depends on the data.

    `weights` has an entry for each term of `total`, in its dtype: 0 for one that is ignored. Call
    this outside any rule, so that `train_step` can total the divisor over the parts of a batch.

    Args:
        zero_gradient_if_empty: where the weights sum to 0, the mean is NaN and its gradient is 0.
    """
    (total,) = BatchSum(total, weights.size, is_divisor=False)(total)
    divisor = weights.sum()
    (divisor,) = BatchSum(divisor, weights.size, is_divisor=True)(divisor)
    if not zero_gradient_if_empty:
        return div(total, divisor)
    return jnp.where(divisor == 0, jnp.nan, total / jnp.where(divisor == 0, 1, divisor))


class BatchSum(Call):
    """The identity, which marks a mean's total or its divisor as a sum of `terms` numbers."""

    name = "batch_sum"

    def __init__(self, x: Array, terms: int, *, is_divisor: bool) -> None:
        self.result_avals, self.terms, self.is_divisor = [jax.typeof(x)], terms, is_divisor

    def plain(self, *args: Array) -> Sequence[Array]:
        return args

    def jvp(self, args: Sequence[Array], tangents: Sparse) -> tuple[Sequence[Array], Sparse]:
        return self(*args), tangents

    def batch(self, args: Sequence[Array], dims: BatchDims) -> Sequence[Array]:
        x = jnp.moveaxis(args[0], dims[0] or 0, 0)
        return BatchSum(x, self.terms, is_divisor=self.is_divisor)(x)
