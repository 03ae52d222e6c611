"""The ops as methods, as each declares. `python -m tools.generate` writes the stub beside it."""

import inspect
from collections.abc import Callable, Sequence
from functools import wraps
from typing import Any

from fvjp import _functions  # noqa: F401
from fvjp._core import Box
from fvjp._core.registry import methods


def _taking_sizes(op: Callable[..., Any]) -> Callable[..., Any]:
    """`op` as a method for which `f(2, 3)`, `f((2, 3))` and `f(size=(2, 3))` are all one call."""
    name = list(inspect.signature(op).parameters)[1]

    @wraps(op)
    def method(self: Box, *sizes: Any, **options: Any) -> Any:
        if not sizes:
            return op(self, **options)
        if name in options:
            raise TypeError(f"{op.__name__}: give {name} once: one by one, or as one sequence")
        is_whole = len(sizes) == 1 and isinstance(sizes[0], Sequence)
        return op(self, sizes[0] if is_whole else sizes, **options)

    return method


class OpMethods(Box):
    __slots__ = ()


_FORMS: dict[str, Callable[..., Any]] = {"property": property, "sizes": _taking_sizes}

for _name, _op in methods().items():
    setattr(OpMethods, _name, _FORMS.get(_op.method, lambda plain: plain)(_op.function))
