"""Transformations of functions that take and return Tensors."""

from fvjp._transforms.checking import checked
from fvjp._transforms.control import cond
from fvjp._transforms.derivatives import grad, jvp, value_and_grad, vjp

__all__ = ["checked", "cond", "grad", "jvp", "value_and_grad", "vjp"]
