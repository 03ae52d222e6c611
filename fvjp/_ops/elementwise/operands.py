"""Brings the operands of an elementwise op to one dtype."""

import jax.numpy as jnp
from jax import Array

from fvjp._core import (
    broadcast_shapes,
    converted,
    is_complex,
    is_floating,
    is_inexact,
    is_integer,
    is_scalar,
    promote,
    result_type,
)


def as_float(x: Array) -> Array:
    """`x`, in the default float if it holds integers."""
    return promote(x, floating=True)[0]


def joined(*, floating: bool = False, **operands: Array | float) -> list[Array]:
    """Operands, given by their names, promoted. They must broadcast together."""
    broadcast_shapes(**operands)
    return promote(*operands.values(), floating=floating)


def comparable(**operands: Array | float) -> list[Array]:
    """`joined`, for an op that only compares its operands and picks among them.

    A Python float is rounded to the tensors' dtype, so that it ties with its own rounding. A
    Python int is not wrapped around: the tensors are widened to meet it.
    """
    dtype = result_type(*operands.values())
    if not is_integer(dtype) or dtype.itemsize >= 4:
        return [converted(x, dtype) for x in joined(floating=False, **operands)]
    broadcast_shapes(**operands)
    if any(map(is_scalar, operands.values())):
        dtype = jnp.dtype(jnp.int32)
    return [jnp.asarray(x).astype(dtype) for x in operands.values()]


def refuse_bool(**operands: Array | float) -> None:
    """Refuse operands, given by their names, that hold bools."""
    for name, x in operands.items():
        if result_type(x) == jnp.bool_:
            raise TypeError(f"{name} must hold numbers, not bools")


def is_one(value: Array | float) -> bool:
    """Whether a factor is the 1 that it has by default."""
    return type(value) is int and value == 1


def factor(name: str, value: Array | float, x: Array) -> Array:
    """The number `value`, ready to multiply `x` in a rule without changing its dtype."""
    if jnp.ndim(value):
        raise ValueError(f"{name} must be a number, not a tensor of shape {jnp.shape(value)}")
    if is_complex(result_type(value)) and not is_complex(x.dtype):
        raise TypeError(f"{name} must be real, since the tensors are {x.dtype}")
    if is_floating(x.dtype) and (x.ndim or is_scalar(value)):
        return promote(value, x)[0]
    if is_floating(result_type(value)) and not is_inexact(x.dtype):
        raise TypeError(f"{name} must be an integer, since the tensors are {x.dtype}")
    return converted(promote(value)[0], x.dtype)
