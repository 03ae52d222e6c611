"""The Tensor, built from mixins that each hold one kind of method."""

from fvjp._tensor.pytree import Tensor, tensor

__all__ = ["Tensor", "tensor"]
