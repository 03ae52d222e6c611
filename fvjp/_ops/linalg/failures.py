"""A matrix that cannot be factored: an error where values are known, and NaN where they are not."""

import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.experimental import checkify

from fvjp._core.errors import LinAlgError
from fvjp._core.watching import watcher
from fvjp._jax import is_traced
from fvjp._ops.linalg.matrices import diagonal_of


def refuse(info: Array, complaint: str) -> None:
    """Raise for the first matrix whose `info` is not 0. It is for an op with `jit=False`.

    A traced `info` is checked under `fvjp.checked` alone, and the op's result shows it as NaN.
    """
    if not is_traced(info):
        if (known := np.asarray(info)).any():
            message = _with_place(complaint, known.ndim)
            raise LinAlgError(message.format(*np.argwhere(known)[0]))
    elif watcher.place.value and info.size:
        failed = info != 0
        place = jnp.unravel_index(failed.argmax(), failed.shape)
        message = watcher.place.value + _with_place(complaint, failed.ndim)
        checkify.check(~failed.any(), message, *place)


def _with_place(complaint: str, batch_dims: int) -> str:
    """The message, with a field for each index of the batch element."""
    if not batch_dims:
        return complaint
    fields = "{}" if batch_dims == 1 else f"({', '.join(['{}'] * batch_dims)})"
    return f"{complaint}, at batch element {fields}"


def first_zero_pivot(triangle: Array) -> Array:
    """LAPACK's `info`: the place of the first 0 on the diagonal counted from 1, or else 0."""
    is_zero = diagonal_of(triangle) == 0
    count = is_zero.shape[-1]
    places = jnp.where(is_zero, jnp.arange(1, count + 1, dtype=jnp.int32), count + 1)
    return places.min(-1, initial=count + 1) % (count + 1)
