"""A module's arguments and results, as pytrees on JAX's side and as objects on PyTorch's."""

import dataclasses
from collections import namedtuple
from collections.abc import Callable, Mapping
from functools import cache
from typing import Any

import jax
import torch

from fvjp._torch.recording.shadow import blank, is_plain


@jax.tree_util.register_static
@dataclasses.dataclass(frozen=True)
class Static:
    value: Any


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Object:
    """A Python object that holds tensors, such as a key/value cache. `apply` takes it back."""

    kind: type = dataclasses.field(metadata={"static": True})
    attributes: dict[str, Any]

    def __getitem__(self, name: str) -> Any:
        found = self.attributes[name]
        return found.value if isinstance(found, Static) else found


def to_pytree(value: Any, leaf: Callable[[torch.Tensor], Any], is_inside: bool = False) -> Any:
    """With `leaf(x)` for each tensor. Inside an `Object`, all else is static."""

    def part(each: Any) -> Any:
        return to_pytree(each, leaf, is_inside)

    if isinstance(value, torch.Tensor):
        return leaf(value)
    if isinstance(value, Mapping):
        return {name: part(each) for name, each in value.items()}
    if isinstance(value, list | tuple) and not isinstance(value, torch.Size):
        return _sequence_like(value, [*map(part, value)])
    if is_plain(value) and not callable(value):
        is_record = dataclasses.is_dataclass(value) and not is_inside
        parts = {name: to_pytree(x, leaf, not is_record) for name, x in vars(value).items()}
        return parts if is_record else Object(type(value), parts)
    is_leaf = value is None or (isinstance(value, int | float) and not is_inside)
    return value if is_leaf else Static(value)


def _sequence_like(value: Any, parts: list[Any]) -> Any:
    if hasattr(value, "__match_args__"):
        kind: Any = type(value)
        return _named_tuple(kind)(*parts)
    return parts if isinstance(value, list) else tuple(parts)


@cache
def _named_tuple(kind: Any) -> Any:
    """One that JAX can rebuild, which it cannot `torch.max`'s result or a `PackedSequence`."""
    return kind if "_fields" in vars(kind) else namedtuple(kind.__name__, kind.__match_args__)


def from_pytree(tree: Any, is_leaf: Callable[[Any], bool], leaf: Callable[[Any], Any]) -> Any:
    """With `leaf(x)` for each leaf. Unlike JAX's own map, it keeps the order of a dict."""

    def part(each: Any) -> Any:
        return from_pytree(each, is_leaf, leaf)

    if is_leaf(tree):
        return leaf(tree)
    if isinstance(tree, Static):
        return tree.value
    if isinstance(tree, Object):
        found = blank(tree.kind)
        vars(found).update(part(tree.attributes))
        return found
    if type(tree) is dict:
        return {name: part(each) for name, each in tree.items()}
    if type(tree) in (list, tuple):
        return type(tree)(map(part, tree))
    if isinstance(tree, tuple) and hasattr(tree, "_make"):
        return tree._make(map(part, tree))
    if not any(map(is_leaf, jax.tree.leaves(tree, is_leaf))):
        return tree
    return jax.tree.map(lambda x: leaf(x) if is_leaf(x) else x, tree, is_leaf=is_leaf)
