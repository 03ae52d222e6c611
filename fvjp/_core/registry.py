"""The decorator that declares an op. Exports, methods, stubs and the reference derive from it."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial, wraps
from typing import Any, Literal, TypeVar, Unpack, overload

import jax
from jax import Array

from fvjp._core.staging import Staging, stage
from fvjp._core.watching import watcher

F = TypeVar("F", bound=Callable[..., Any])

T = TypeVar("T", bound=type)

Method = Literal["plain", "property", "sizes", "none"]
"""How an op is a method of `Tensor`. With "sizes", `x.f(2, 3)` stands for `f(x, (2, 3))`."""

Variants = Sequence[tuple[Mapping[str, Any], Any]]
"""For a result whose type depends on an argument: pairs of narrowed parameters and that type.

A type checker takes the first that fits, so the one for the defaults comes first.
"""


@dataclass(frozen=True)
class Declaration:
    function: Callable[..., Any]
    names: tuple[str, ...]
    """Its own, then its aliases: `abs`, `linalg.svd`, or `Tensor.view` for a method alone."""
    method: Method
    variants: Variants
    creates: bool
    takes_complex: bool = False
    remedy: str = ""


DECLARATIONS: dict[str, Declaration] = {}
"""By every name, aliases too."""

OPS: dict[str, Callable[..., Any]] = {}
"""By each op's own name."""


@overload
def op(function: F, /) -> F: ...
@overload
def op(
    *,
    name: str | None = None,
    aliases: Sequence[str] = (),
    method: Method | None = None,
    variants: Variants = (),
    unstaged: bool = False,
    remedy: str = "",
    **staging: Unpack[Staging],
) -> Callable[[F], F]: ...
def op(
    function: Callable[..., Any] | None = None,
    /,
    *,
    name: str | None = None,
    aliases: Sequence[str] = (),
    method: Method | None = None,
    variants: Variants = (),
    unstaged: bool = False,
    remedy: str = "",
    **staging: Unpack[Staging],
) -> Any:
    """Make a function of arrays a public op.

    The op takes Tensors too and then returns them, refuses what its annotations do not allow,
    and starts its errors with its name. It is compiled once for each set of options: parameters
    annotated `Array` are traced, and all others are static. `Staging` has further options.

    Args:
        name: with its namespace, if it has one. By default the function's own.
        method: by default it is one, under each name without a namespace, if it takes a tensor
            first.
        unstaged: the body gets its arguments as they were given, Tensors too, and is spelled with
            other ops alone. For an op that hands them to a function of the user's.
        remedy: what `fvjp.checked` adds when the op's backward pass produces NaN.
    """

    def declare(function: Callable[..., Any]) -> Callable[..., Any]:
        names = (name or function.__name__, *aliases)
        shown = names[0].removeprefix("Tensor.")
        run = partial(_call, function) if unstaged else stage(function, **staging).run
        call = watcher.call

        @wraps(function)
        def public(*args: Any, **kwargs: Any) -> Any:
            return call(shown, run, args, kwargs)

        first = next(iter(inspect.get_annotations(function).values()))
        creates = staging.get("creates", False)
        kind = method or ("plain" if first is Array and not creates else "none")
        takes_complex = staging.get("complex", False)
        register(Declaration(public, names, kind, variants, creates, takes_complex, remedy))
        return public

    return declare if function is None else declare(function)


def _call(function: Callable[..., Any], args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    return function(*args, **kwargs)


def register(declaration: Declaration) -> None:
    if taken := DECLARATIONS.keys() & declaration.names:
        raise ValueError(f"there is already an op named {min(taken)}")
    DECLARATIONS.update(dict.fromkeys(declaration.names, declaration))
    OPS[declaration.names[0]] = declaration.function


def declared_in(namespace: str) -> dict[str, Declaration]:
    """The ops of `fvjp` itself for "", or of `"linalg"` or the like, by their names there."""
    places = {name: name.rpartition(".") for name in DECLARATIONS}
    return {own: DECLARATIONS[name] for name, (home, _, own) in places.items() if home == namespace}


def methods() -> dict[str, Declaration]:
    """The ops that `Tensor` has, by their names there."""
    functions = {name: op for name, op in declared_in("").items() if op.method != "none"}
    return functions | declared_in("Tensor")


NAMED_RESULTS: list[Any] = []


def named_result(result: T) -> T:
    """Mark a `NamedTuple` of tensors that ops return, for the stubs and for `jax.export`."""
    NAMED_RESULTS.append(result)
    jax.export.register_namedtuple_serialization(result, serialized_name=f"fvjp.{result.__name__}")
    return result
