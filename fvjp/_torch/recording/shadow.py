"""A copy of a module that is free to change, so that the user's own never does."""

import functools
import types
from collections import deque
from collections.abc import Callable, Container, Iterable, Iterator
from copy import copy as shallow_copy
from typing import Any

import torch

_CONTAINERS = (dict, list, set, tuple, deque)


def is_plain(value: Any) -> bool:
    """Whether it is an instance of a Python class, with all its state in its attributes."""
    kind = type(value)
    is_copied_as_usual = kind is types.SimpleNamespace or all(
        getattr(kind, name) is getattr(object, name)
        for name in ("__new__", "__reduce__", "__reduce_ex__")
    )
    return is_copied_as_usual and not getattr(kind, "__slots__", ()) and hasattr(value, "__dict__")


def blank(kind: type) -> Any:
    """An instance of a module's class or a plain one, without attributes."""
    return kind() if kind is types.SimpleNamespace else object.__new__(kind)


def _parts(value: Any) -> Iterable[Any]:
    """What a container, an object or a function refers to."""
    if isinstance(value, dict):
        return dict.values(value)
    if isinstance(value, _CONTAINERS):
        return value
    if isinstance(value, types.FunctionType):
        return [*(value.__closure__ or ()), value.__defaults__]
    if isinstance(value, types.CellType):
        try:
            return [value.cell_contents]
        except ValueError:
            return []
    if isinstance(value, types.MethodType):
        return [value.__func__, value.__self__]
    if isinstance(value, functools.partial):
        return [value.func, value.args, value.keywords]
    if isinstance(value, torch.nn.Module) or is_plain(value):
        return vars(value).values()
    return []


def _reachable(
    root: Any, follows: Callable[[Any], bool], ends: Container[int] = ()
) -> dict[int, Any]:
    found, stack = {}, [root]
    while stack:
        value = stack.pop()
        if id(value) not in found and follows(value):
            found[id(value)] = value
            stack += () if id(value) in ends else _parts(value)
    return found


def _is_state(value: Any) -> bool:
    if isinstance(value, (*_CONTAINERS, torch.nn.Module, torch.Tensor)):
        return True
    return is_plain(value) and bool(vars(value)) and not callable(value)


class Shadow:
    """Copies all state that is reached through attributes, with `stand_in(x)` for each tensor.

    Hooks, closures and bound methods are copied where they refer to some of that state. What they
    alone refer to may be shared with code outside the module, and stays as it is.
    """

    def __init__(self, original: Any, stand_in: Callable[[torch.Tensor], torch.Tensor]) -> None:
        self._stand_in = stand_in
        self._state = _reachable(original, _is_state)
        self._copies: dict[int, Any] = {}
        self.copy = self._copied(original)

    def mutable_parts(self) -> Iterator[Any]:
        """The copies of the state."""
        return (copy for key, copy in self._copies.items() if key in self._state)

    def _refers_to_state(self, value: Any) -> bool:
        def follows(each: Any) -> bool:
            is_link = callable(each) or isinstance(each, (*_CONTAINERS, types.CellType))
            return is_link or id(each) in self._state

        reached = _reachable(value, follows, self._state).items()
        return any(key in self._state and not isinstance(each, tuple) for key, each in reached)

    def _copied(self, value: Any) -> Any:
        key = id(value)
        if key in self._copies:
            return self._copies[key]
        if key not in self._state and not (_parts(value) and self._refers_to_state(value)):
            return value
        if isinstance(value, torch.Tensor):
            return self._copies.setdefault(key, self._stand_in(value))
        if isinstance(value, tuple | types.MethodType | functools.partial):
            return self._copies.setdefault(
                key, _rebuilt(value, [*map(self._copied, _parts(value))])
            )
        if isinstance(value, types.FunctionType):
            return self._function(value)
        if isinstance(value, types.CellType):
            cell = self._copies[key] = types.CellType()
            cell.cell_contents = self._copied(value.cell_contents)
            return cell
        return self._filled(value)

    def _function(self, function: types.FunctionType) -> types.FunctionType:
        closure = tuple(map(self._copied, function.__closure__ or ()))
        defaults = self._copied(function.__defaults__)
        copy = types.FunctionType(function.__code__, function.__globals__, None, defaults, closure)
        copy.__kwdefaults__ = function.__kwdefaults__
        vars(copy).update(vars(function))
        return self._copies.setdefault(id(function), copy)

    def _filled(self, value: Any) -> Any:
        """A container or an object. It is noted before it is filled, since it may hold itself."""
        copy: Any
        if isinstance(value, _CONTAINERS):
            copy = self._copies[id(value)] = shallow_copy(value)
            if isinstance(value, dict):
                for name, part in dict.items(value):
                    dict.__setitem__(copy, name, self._copied(part))
            elif not isinstance(value, set):
                for position, part in enumerate(value):
                    copy[position] = self._copied(part)
        else:
            copy = self._copies[id(value)] = blank(type(value))
        if hasattr(value, "__dict__"):
            vars(copy).update({name: self._copied(part) for name, part in vars(value).items()})
        return copy


def _rebuilt(value: Any, parts: list[Any]) -> Any:
    if isinstance(value, types.MethodType):
        return types.MethodType(*parts)
    if isinstance(value, functools.partial):
        copy = functools.partial(parts[0], *parts[1], **parts[2])
        vars(copy).update(vars(value))
        return copy
    if all(part is before for part, before in zip(parts, value)):
        return value
    return value._make(parts) if hasattr(value, "_make") else type(value)(parts)
