"""What an ATen op says about itself."""

from collections.abc import Mapping, Sequence
from functools import cache
from typing import Any, TypeAlias

import torch

from fvjp._torch.graph.node import substituted

Op: TypeAlias = Any
"""One overload, such as `torch.ops.aten.add.Tensor`."""

Arguments: TypeAlias = dict[str, Any]
"""Every argument of a call by its name, in the schema's order, with tuples for lists."""

aten = torch.ops.aten


@cache
def name_of(op: Op) -> str:
    """Without the overload, and with the namespace only if that is not ATen's."""
    return op._schema.name.removeprefix("aten::")


@cache
def defaults(op: Op) -> Arguments:
    """`...` for an argument that has none."""
    return {
        arg.name: substituted(tuple, arg.default_value, list) if arg.has_default_value() else ...
        for arg in op._schema.arguments
    }


def arguments(op: Op, args: Sequence[Any], kwargs: Mapping[str, Any] = {}) -> Arguments:
    return {**defaults(op), **dict(zip(defaults(op), args)), **kwargs}


def call(op: Op, values: Sequence[Any], function: Any = None) -> Any:
    """`op`, or a `function` with its signature, on a value for each argument."""
    args, kwargs = [], {}
    for declared, given in zip(op._schema.arguments, values):
        value = list(given) if type(given) is tuple else given
        if not declared.kwarg_only:
            args.append(value)
        elif type(given) is not type(default := defaults(op)[declared.name]) or given != default:
            kwargs[declared.name] = value
    return (function or op)(*args, **kwargs)


@cache
def written(op: Op) -> tuple[str, ...]:
    """The arguments that the op declares that it writes to."""
    return tuple(a.name for a in op._schema.arguments if a.alias_info and a.alias_info.is_write)


@cache
def is_question(op: Op) -> bool:
    """Whether it returns something, and no tensor."""
    returns = op._schema.returns
    return bool(returns) and not any("Tensor" in str(each.type) for each in returns)


@cache
def without_writes(op: Op) -> Op | None:
    """The op that returns what an in-place or `out=` op writes."""
    namespace, name = op._schema.name.split("::")
    if name.startswith("__i"):
        name = "__" + name.removeprefix("__i")
    elif not name.endswith("__"):
        name = name.removesuffix("_")
    wanted = [(arg.name, str(arg.type)) for arg in op._schema.arguments if not arg.is_out]
    for packet in (getattr(getattr(torch.ops, namespace), name + end, None) for end in _ENDINGS):
        for twin in (getattr(packet, each) for each in (packet.overloads() if packet else ())):
            found = [(arg.name, str(arg.type)) for arg in twin._schema.arguments]
            is_alike = found == wanted and len(twin._schema.returns) == len(written(op))
            if is_alike and not written(twin):
                return twin
    return None


_ENDINGS = ("", "_functional")
