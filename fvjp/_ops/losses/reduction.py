"""How a loss goes from one number per element to its result."""

import math
from typing import Literal, TypeVar

import jax.numpy as jnp
from jax import Array

from fvjp._core import (
    Shape,
)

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
