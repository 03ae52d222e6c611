"""Control flow on the values of tensors."""

from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import jax
import jax.numpy as jnp

from fvjp._transforms.derivatives import unboxed

R = TypeVar("R")


def cond(
    pred: Any, true_fn: Callable[..., R], false_fn: Callable[..., R], operands: Sequence[Any] = ()
) -> R:
    """`torch.cond`: `true_fn(*operands)` if `pred`, a bool or a tensor of one, else `false_fn`'s.

    Under `jit` both are traced, so they must return the same shapes and dtypes.
    """
    flag = jnp.asarray(unboxed(pred))
    if flag.size != 1:
        raise ValueError(f"cond: pred must hold one value, but it has shape {flag.shape}")
    return jax.lax.cond(flag.reshape(()), true_fn, false_fn, *operands)
