"""Compiles a jaxpr, in float64 or as it was traced."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import partial
from typing import Any

import jax
import numpy as np

from fvjp._jax import ClosedJaxpr, is_key
from fvjp._jax.jaxprs import (
    NOISE_SITES,
    Bounded,
    Interpreter,
    Widen,
    coarsest_eps,
    cost_of,
    expand,
    resolution,
    widest,
)
from fvjp._jax.versions import QUICK_COMPILATION
from fvjp.check.trace.points import Vector

NO_NOISE = np.ones(NOISE_SITES)
HAVE_FLOAT64 = ("cpu", "gpu")
QUICK_ENTRIES = 1 << 20
"""A program that makes fewer entries than this spends its time compiling, and not running."""


def default_device() -> Any:
    return next(iter(jax.device_put(np.False_).devices()))


def float64_device() -> Any:
    device = default_device()
    return device if device.platform in HAVE_FLOAT64 else jax.devices("cpu")[0]


@contextmanager
def _with_float64(device: Any) -> Iterator[None]:
    with jax.enable_x64(True), jax.default_device(device):
        yield


class Compiled:
    """From NumPy arrays to float64 ones, which are NaN where a guard in the function raises."""

    def __init__(
        self,
        function: Callable[..., Sequence[Any]],
        types: Sequence[Any],
        resolution: float,
        context: Callable[[], AbstractContextManager[None]] = nullcontext,
        options: dict[str, Any] | None = None,
    ) -> None:
        self.resolution = resolution
        """The relative precision of its coarsest step."""
        self._types, self._context = types, context
        with context():
            traced = jax.jit(function).trace(*types)
            self._run, self._results = traced.lower().compile(options), traced.out_info

    def __call__(self, *arrays: Any) -> list[Vector]:
        try:
            return self.strictly(*arrays)
        except (RuntimeError, ValueError):  # What JAX makes of an error in a callback.
            return [np.full(result.shape, np.nan) for result in self._results]

    def strictly(self, *arrays: Any) -> list[Vector]:
        with self._context():
            args = [_on_host(x, aval.dtype) for x, aval in zip(arrays, self._types)]
            return [np.asarray(y).astype(np.float64, copy=False) for y in self._run(*args)]


def _on_host(x: Any, dtype: Any) -> Any:
    if is_key(x):
        bits: Any = np.asarray(jax.random.key_data(x))
        return jax.random.wrap_key_data(bits, impl=jax.random.key_impl(x))
    return np.asarray(x, dtype)


def as_traced(jaxpr: ClosedJaxpr, interpreter: Interpreter) -> Compiled:
    """In the user's dtypes, on the user's device, and compiled as the user's program is."""
    types = [jax.ShapeDtypeStruct(aval.shape, aval.dtype) for aval in jaxpr.in_avals]
    return Compiled(partial(interpreter.run, jaxpr), types, coarsest_eps(jaxpr))


def in_float64(jaxpr: ClosedJaxpr, eps: float, interpreter: type[Widen] = Widen) -> Compiled:
    """A stripped jaxpr, with `Widen`'s noise as a first argument."""
    plain, device = expand(jaxpr), float64_device()
    noise = jax.ShapeDtypeStruct(NO_NOISE.shape, NO_NOISE.dtype)
    types = [noise, *(jax.ShapeDtypeStruct(a.shape, widest(a.dtype)) for a in jaxpr.in_avals)]
    is_small = device.platform == "cpu" and cost_of(plain).entries < QUICK_ENTRIES
    try:
        return Compiled(
            lambda noise, *args: interpreter(noise, eps).run(plain, *args),
            types,
            resolution(plain),
            partial(_with_float64, device),
            QUICK_COMPILATION if is_small else None,
        )
    except Exception:  # Some step takes no other dtype, so the whole keeps its own.
        types = [jax.ShapeDtypeStruct(aval.shape, aval.dtype) for aval in jaxpr.in_avals]
        types = [jax.ShapeDtypeStruct(NO_NOISE.shape, np.float32), *types]
        return Compiled(lambda _, *args: Bounded().run(jaxpr, *args), types, coarsest_eps(jaxpr))
