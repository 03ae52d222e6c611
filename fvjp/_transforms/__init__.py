"""Transformations of functions that take and return Tensors."""

from fvjp._transforms.derivatives import grad, jvp, value_and_grad, vjp

__all__ = ["grad", "jvp", "value_and_grad", "vjp"]
