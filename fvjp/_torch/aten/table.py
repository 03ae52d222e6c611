"""Finds the function of arrays that an ATen call stands for.

Most are fvjp's op of the same name, with the arguments matched by their names. The others are
written by hand with `translates`, and are matched in the same way.
"""

import inspect
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any, TypeVar

import torch

from fvjp._core.registry import DECLARATIONS
from fvjp._torch.aten.schemas import Op, defaults, name_of
from fvjp._torch.graph.arrays import jax_dtype

F = TypeVar("F", bound=Callable[..., Any])

_BY_HAND: dict[str, Callable[..., Any] | None] = {}

_NAMESPACES = ("linalg", "special", "fft")
_SYNONYMS = {"self": "input", "train": "training", "dims": "dim", "dim": "dims", "from": "low"}
_NO_EFFECT_ON_VALUES = frozenset(
    {
        "cudnn_enable",
        "cudnn_enabled",
        "device",
        "implicit",
        "layout",
        "memory_format",
        "non_blocking",
        "path",
        "pin_memory",
        "sparse",
        "sparse_grad",
    }
)
REDUCTIONS: Any = ("none", "mean", "sum")


def translates(*names: str) -> Callable[[F], F]:
    """Declare the function for these ops, or overloads such as `max.dim`.

    Beside the op's arguments it may take `key`, for its random numbers, and `result`, the `Spec`
    of what it must return. Its result is cast to that dtype.
    """

    def declare(function: F) -> F:
        _BY_HAND.update(dict.fromkeys(names, function))
        return function

    return declare


def decomposes(*names: str) -> None:
    """Declare that fvjp's ops of these names mean something else."""
    _BY_HAND.update(dict.fromkeys(names))


@dataclass(frozen=True)
class Translation:
    op: Op
    function: Callable[..., Any]
    keywords: tuple[str | None, ...]
    """For each of the op's arguments, the function's parameter, if it has one."""
    optional: frozenset[str]
    key: str | None
    """The parameter that takes a random key."""
    takes_result: bool

    def accepts(self, values: Sequence[Any]) -> bool:
        """Whether the arguments that the function lacks are at their defaults."""
        return all(
            keyword or name in _NO_EFFECT_ON_VALUES or value == default
            for keyword, (name, default), value in zip(
                self.keywords, defaults(self.op).items(), values
            )
        )

    def __call__(self, result: Any, *values: Any) -> Any:
        """The values of the op's arguments are followed by a key, if it takes one."""
        kwargs = {"result": result} if self.takes_result else {}
        if self.key:
            kwargs[self.key] = values[-1]
        for keyword, declared, value in zip(self.keywords, self.op._schema.arguments, values):
            is_unset = value is None or (type(value) is tuple and not value and declared.N)
            if keyword and not (is_unset and keyword in self.optional):
                kwargs[keyword] = _as_in_python(declared, value)
        return self.function(**kwargs)


def _as_in_python(declared: Any, value: Any) -> Any:
    """An argument as PyTorch's Python functions, and so fvjp's, would be given it."""
    if isinstance(value, torch.dtype):
        return jax_dtype(value)
    if declared.name == "reduction" and type(value) is int:
        return REDUCTIONS[value]
    if declared.N and type(value) is tuple and len(value) == 1:
        return value[0]
    return value


def _function_for(op: Op) -> Callable[..., Any] | None:
    name = name_of(op)
    for each in (f"{name}.{op._overloadname}", name):
        if each in _BY_HAND:
            return _BY_HAND[each]
    namespace, _, own = name.partition("_")
    names = [f"{namespace}.{own}"] if namespace in _NAMESPACES else [name, f"Tensor.{name}"]
    return next((DECLARATIONS[each].function for each in names if each in DECLARATIONS), None)


@cache
def translation(op: Op) -> Translation | None:
    """`None` if there is no function, or it needs an argument that this overload lacks."""
    function = _function_for(op)
    if function is None:
        return None
    declared = inspect.signature(function).parameters.values()
    parameters = {each.name: each for each in declared if each.kind is not each.VAR_POSITIONAL}
    names = [name for name in defaults(op) if name not in _NO_EFFECT_ON_VALUES]
    key = next((k for k in ("dropout_key", "key") if k in parameters and k not in names), None)
    free = [name for name in parameters if name not in (key, "result", *names)]
    found = {name: name for name in names if name in parameters}
    for name in names:
        if name not in found and _SYNONYMS.get(name) in free:
            found[name] = free.pop(free.index(_SYNONYMS[name]))
    # What is required on both sides and named otherwise, such as `mat1`, goes by its position.
    required = [name for name in free if parameters[name].default is inspect.Parameter.empty]
    unmatched = [name for name in names if name not in found and defaults(op)[name] is ...]
    if len(required) > len(unmatched):
        return None
    found.update(zip(unmatched, required))
    optional = frozenset(n for n, each in parameters.items() if each.default is not each.empty)
    keywords = tuple(map(found.get, defaults(op)))
    return Translation(op, function, keywords, optional, key, "result" in parameters)
