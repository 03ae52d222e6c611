"""The Tensor, built from mixins that each hold one kind of method."""

from fvjp._tensor.dtypes import *  # noqa: F403
from fvjp._tensor.tensor import Tensor, tensor

__all__ = ["Tensor", "tensor"]
