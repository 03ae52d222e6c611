"""Turns the first NaN or bad index of a program into an error that says where it arose."""

import inspect
from collections.abc import Callable, Sequence
from functools import wraps
from typing import Any, ParamSpec, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.experimental import checkify

from fvjp._core import require_fit
from fvjp._core.registry import DECLARATIONS
from fvjp._core.watching import Run, watcher
from fvjp._jax import BatchDims, Call, Sparse, is_differentiable, is_traced

P = ParamSpec("P")
R = TypeVar("R")


def checked(function: Callable[P, R]) -> Callable[P, R]:
    """`function`, raising at the first index out of range or NaN, forward or backward.

    The error, a `ValueError`, names the op and the line that called it. Wrap the outermost
    function, such as a jitted training step: it is compiled again, with checks, through
    `jax.experimental.checkify`.
    """

    @wraps(function)
    def run(*args: P.args, **kwargs: P.kwargs) -> R:
        for leaf in jax.tree.leaves((args, kwargs)):
            if isinstance(leaf, np.ndarray | np.generic):
                require_fit(leaf, "an argument")
        with watcher.hook(_watch):
            error, result = checkify.checkify(function)(*args, **kwargs)
        error.throw()
        return result

    return run


def _watch(name: str, run: Run, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    # Braces would be read as fields of the check's message.
    place = f"{name} at {_users_line()}: ".replace("{", "{{").replace("}", "}}")
    remedy = DECLARATIONS[name].remedy if name in DECLARATIONS else ""
    produced = "; ".join(filter(None, ["its backward pass produced NaN", remedy]))
    args, kwargs = _tapped((args, kwargs), place + produced)
    with watcher.paused(place):
        result = run(args, kwargs)
    spoiled, given = _has_nan(result), _has_nan((args, kwargs))

    def report() -> Array:
        checkify.check(
            ~(spoiled & given), place + "it was given NaN, by code other than fvjp's ops"
        )
        checkify.check(~spoiled, place + "its forward pass produced NaN")
        return jnp.array(True)

    # In a differentiated `scan`, JAX 0.10 drops a check that no result depends on.
    reported = jax.lax.cond(spoiled, report, lambda: jnp.array(False))
    result = jax.tree.map(lambda y: _after(reported, y), result)
    return _tapped(result, place + "its backward pass was given NaN, by code other than fvjp's ops")


def _after(event: Array, y: Array) -> Array:
    return jax.lax.optimization_barrier((y, event))[0] if is_differentiable(y) else y


def _users_line() -> str:
    if source := watcher.source.get():
        return source
    frame = inspect.currentframe()
    while frame and frame.f_back and _package_of(frame.f_globals) in ("fvjp", "jax"):
        frame = frame.f_back
    assert frame is not None
    return f"{frame.f_code.co_filename}:{frame.f_lineno}"


def _package_of(namespace: dict[str, Any]) -> str:
    return namespace.get("__name__", "").partition(".")[0]


def _has_nan(tree: Any) -> Array:
    floats = [x for x in jax.tree.leaves(tree) if hasattr(x, "ndim") and is_differentiable(x)]
    return jnp.any(jnp.array([jnp.isnan(x).any() for x in floats], bool))


def _tapped(tree: Any, message: str) -> Any:
    def tap(x: Any) -> Any:
        return _Tap(x, message)(x)[0] if is_traced(x) and is_differentiable(x) else x

    return jax.tree.map(tap, tree)


class _Tap(Call):
    """The identity, which checks the cotangent that comes back through it."""

    name = "tap"

    def __init__(self, x: Array, message: str) -> None:
        self.result_avals, self._message = [jax.typeof(x)], message

    def plain(self, *args: Array) -> Sequence[Array]:
        return args

    def jvp(self, args: Sequence[Array], tangents: Sparse) -> tuple[Sequence[Array], Sparse]:
        return args, _tapped(tangents, self._message)

    def transpose(self, cotangents: list[Array], args: list[Array], linear: list[bool]) -> Sparse:
        checkify.check(~_has_nan(cotangents), self._message)
        return cotangents

    def batch(self, args: Sequence[Array], dims: BatchDims) -> Sequence[Array]:
        return _tapped([jnp.moveaxis(args[0], dims[0] or 0, 0)], self._message)
