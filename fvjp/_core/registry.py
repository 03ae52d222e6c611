"""The decorator for public ops, and the registry that the tests and the reference read."""

from collections.abc import Callable
from functools import partial, wraps
from typing import Any, TypeVar, overload

from fvjp._core.staging import stage
from fvjp._core.watching import watcher

F = TypeVar("F", bound=Callable[..., Any])

OPS: dict[str, Callable[..., Any]] = {}


@overload
def op(function: F, /) -> F: ...
@overload
def op(*, jit: bool) -> Callable[[F], F]: ...
def op(function: Callable[..., Any] | None = None, /, *, jit: bool = True) -> Any:
    """Make a function of arrays a public op.

    The op takes Tensors too and then returns them, refuses what its annotations do not allow,
    and starts its errors with its name. It is compiled once for each set of options: parameters
    annotated `Array` are traced, and all others are static.

    With `jit=False` the body runs on every call and gets its operands as they were given, so
    that it can look at those whose values are known.
    """
    if function is None:
        return partial(op, jit=jit)
    name, run, call = function.__name__, stage(function, jit=jit).run, watcher.call

    @wraps(function)
    def public(*args: Any, **kwargs: Any) -> Any:
        return call(name, run, args, kwargs)

    OPS[name] = public
    return public
