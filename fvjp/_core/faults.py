"""Bad values that show only when a program runs, in a result that has no NaN to show them with."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, NamedTuple, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.experimental import checkify

from fvjp._core.dtypes import has_na, is_inexact
from fvjp._core.watching import watcher
from fvjp._jax import is_on_host, raise_if, run_without_raising

T = TypeVar("T")

_is_inside_op = ContextVar("is_inside_op", default=False)


class Fault(NamedTuple):
    """What would be an error if the values were known."""

    where: Callable[[], Array]
    error: Exception


def check_values(is_bad: Callable[..., Any], message: str, *operands: Any) -> Fault | None:
    """Refuse operands where `is_bad` finds a fault. Unless all are on the host, return the `Fault`.

    `is_bad` gets NumPy's arrays for known values, so it is spelled with operators and methods.
    Under `fvjp.checked`, traced ones are checked here too.
    """
    if not all(map(is_on_host, operands)):
        fault = Fault(lambda: is_bad(*map(jnp.asarray, operands)), ValueError(message))
        if not watcher.place.value:
            return fault
        checkify.check(~fault.where().any(), watcher.place.value + message)
        return None
    with np.errstate(invalid="ignore"):  # NumPy warns of a comparison with NaN in bfloat16.
        if is_bad(*map(np.asarray, operands)).any():
            raise ValueError(message)
    return None


@contextmanager
def checked_by_caller() -> Iterator[None]:
    """For an op's body. Its `check` sees the user's values, so the ops it calls add no guard."""
    token = _is_inside_op.set(True)
    try:
        yield
    finally:
        _is_inside_op.reset(token)


def guarded(result: T, *faults: Fault | None) -> T:
    """An op's result, which stops the program at a fault unless it shows that as NaN or NA."""
    (y, *others), tree = jax.tree.flatten(result)
    if is_inexact(y.dtype) or _is_inside_op.get():
        return result
    for fault in filter(None, faults):
        if watcher.place.value:
            checkify.check(~fault.where().any(), watcher.place.value + str(fault.error))
        elif watcher.collects.value or not has_na(y.dtype):
            y = jnp.where(raise_if(fault.where().any(), fault.error), jnp.zeros((), y.dtype), y)
    return jax.tree.unflatten(tree, [y, *others])


def with_faults(function: Callable[[], T]) -> tuple[T, Array | None]:
    """`function()`, and whether it met a fault, in place of stopping there. For use under `jit`.

    That is `None` for a function that cannot have one, whose program stays as it is.
    """
    if watcher.place.value or watcher.hook.value:
        return function(), None
    with watcher.collects(True):
        return run_without_raising(function)
