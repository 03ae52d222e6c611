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
def op(*, jit: bool = True, check: Callable[..., None] | None = None) -> Callable[[F], F]: ...
def op(
    function: Callable[..., Any] | None = None,
    /,
    *,
    jit: bool = True,
    check: Callable[..., None] | None = None,
) -> Any:
    """Make a function of arrays a public op.

    The op takes Tensors too and then returns them, refuses what its annotations do not allow,
    and starts its errors with its name. It is compiled once for each set of options: parameters
    annotated `Array` are traced, and all others are static.

    `check` runs on every call and may look at values that are known, such as indices. It gets the
    arguments that its parameters name. With `jit=False` the whole body runs so, for an op whose
    shapes depend on values.
    """
    if function is None:
        return partial(op, jit=jit, check=check)
    name, run, call = function.__name__, stage(function, jit, check).run, watcher.call

    @wraps(function)
    def public(*args: Any, **kwargs: Any) -> Any:
        return call(name, run, args, kwargs)

    OPS[name] = public
    return public
