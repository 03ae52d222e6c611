"""Overflow in the int32 that stands in for PyTorch's int64: an error, or under `jit` NA.

Integer arithmetic is right modulo 2³², so a result is wrong only by a multiple of that. The same
op on floats, where NA is NaN, is far closer than that, and so shows which entries wrapped around.
"""

import inspect
from collections.abc import Callable
from functools import wraps
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.experimental import checkify

from fvjp._core.dtypes import (
    DEFAULT_FLOAT,
    NA,
    converted,
    has_na,
    is_floating,
    is_integer,
    is_scalar,
)
from fvjp._core.errors import IntegerOverflow
from fvjp._core.watching import watcher
from fvjp._jax import is_on_host

_POSITIONS = ("index", "indices")
"""Parameters that address values, and stay integers."""

_MESSAGE = (
    "the result does not fit int32, or an operand holds int32's minimum, which stands for an "
    "overflow or a bad index; turn on jax_enable_x64 for 64-bit integers"
)


def estimate(x: Any) -> Any:
    """An integer array as floats, and anything else as it is."""
    if not _holds_integers(x):
        return x
    return x * 1.0 if is_scalar(x) else converted(x, DEFAULT_FLOAT)


def unless_wrapped(y: Array, estimated: Array) -> Array:
    """`y`, with NA where it is not the integer that was `estimated` in floats."""
    if not has_na(y.dtype) or not is_floating(estimated.dtype):
        return y
    return jnp.where(abs(estimated - y.astype(DEFAULT_FLOAT)) < 0.75 * 2**32, y, NA)


def _holds_integers(x: Any) -> bool:
    return isinstance(x, Array) and is_integer(x.dtype)


def with_overflow_as_na(function: Callable[..., Any]) -> Callable[..., Any]:
    """`function`, with NA in each integer result that overflows or is computed from an NA."""

    @wraps(function)
    def run(*args: Any, **kwargs: Any) -> Any:
        result = function(*args, **kwargs)
        if not any(has_na(y.dtype) for y in jax.tree.leaves(result)):
            return result
        bound = inspect.signature(function).bind(*args, **kwargs)
        values = {name: x for name, x in bound.arguments.items() if name not in _POSITIONS}
        if not any(map(_holds_integers, jax.tree.leaves(values))):
            return result
        values.pop("dtype", bound.arguments.pop("dtype", None))
        bound.arguments.update(jax.tree.map(estimate, values))
        return jax.tree.map(unless_wrapped, result, function(*bound.args, **bound.kwargs))

    return run


def refusing_overflow(run: Callable[..., Any]) -> Callable[..., Any]:
    """`run`, raising at an NA in a result that is on the host, or under `fvjp.checked`."""

    def checked(*operands: Any) -> Any:
        result = run(*operands)
        y = result[0] if isinstance(result, tuple) else result
        if y.dtype == np.int32 and has_na(y.dtype):
            if is_on_host(y):
                if np.asarray(y).min(initial=0) == NA:
                    raise IntegerOverflow(_MESSAGE)
            elif watcher.place.value:
                checkify.check((y != NA).all(), watcher.place.value + _MESSAGE)
        return result

    return checked
