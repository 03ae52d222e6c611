"""Writes an op's signature as Python, with a chosen type wherever the op's body says `Array`."""

import inspect
import types
import typing
from collections.abc import Callable, Sequence
from typing import Any, Literal

from jax import Array

from fvjp._core import DType
from fvjp._core.registry import NAMED_RESULTS
from fvjp._ops.creation.factories import Device

_ALIASES = {"DType": typing.get_args(DType), "Device": typing.get_args(Device)}


class Source(str):
    """Text that `inspect` prints as it is."""

    def __repr__(self) -> str:
        return str(self)


def signature_of(op: Callable[..., Any]) -> inspect.Signature:
    return inspect.signature(op, eval_str=True)


def spelled(annotation: Any, array: str) -> Source:
    origin, parts = typing.get_origin(annotation), typing.get_args(annotation)
    if origin in (typing.Union, types.UnionType):
        aliases = [name for name, members in _ALIASES.items() if set(members) <= set(parts)]
        others = [part for part in parts if not any(part in _ALIASES[name] for name in aliases)]
        return Source(" | ".join(aliases + [spelled(part, array) for part in others]))
    if origin is Literal:
        return Source(f"Literal[{', '.join(map(repr, parts))}]")
    if origin is Callable:
        return Source("Callable[..., Any]")
    if origin in (Sequence, tuple, list):
        return Source(f"{origin.__name__}[{', '.join(spelled(part, array) for part in parts)}]")
    special = {Array: array, ...: "..."} | {r: f"_{r.__name__}[{array}]" for r in NAMED_RESULTS}
    special |= {types.NoneType: "None", types.EllipsisType: "EllipsisType"}
    return Source(special.get(annotation) or annotation.__name__)
