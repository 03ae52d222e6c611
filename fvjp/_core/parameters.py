"""What a parameter accepts, read from its annotation.

A call is split into its operands, which are traced, and a hashable template of all the rest,
which selects the compiled function.
"""

import types
import typing
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Literal

import jax
import numpy as np
from jax import Array

from fvjp._core.box import Box
from fvjp._core.dtypes import require_fit

_OPERAND = "operand"
_SEQUENCES = (Sequence, tuple, list)
_INT32 = range(-(2**31), 2**31)
_PLAIN = frozenset({int, float, bool, str, type(None)})


@dataclass(frozen=True, slots=True)
class Parameter:
    name: str
    annotation: Any
    takes_arrays: bool
    traced_scalars: frozenset[type]
    """The Python numbers that are traced too, so that a new value does not compile anew."""

    @classmethod
    def annotated(cls, name: str, annotation: Any) -> "Parameter":
        """`Array` traces arrays and numbers, `Array | float` only arrays, and others nothing."""
        leaves = set(_leaves(annotation)) - {type(None), Ellipsis}
        scalars = frozenset({int, float, bool} if leaves == {Array} else ())
        return cls(name, annotation, Array in leaves, scalars)

    def split(self, value: Any, operands: list[Any], boxes: list[type[Box]]) -> Any:
        """The template of `value`. Its operands and their boxes' classes go to the lists."""
        kind = type(value)
        if kind in _PLAIN:
            if kind not in self.traced_scalars or (kind is int and value not in _INT32):
                return kind, value  # With the type, since 1 == 1.0 == True.
        elif isinstance(value, Box):
            boxes.append(kind)
            return self.split(value.data, operands, boxes)
        elif isinstance(value, Array):
            if not self.takes_arrays:
                return self._known(value)
        elif isinstance(value, np.ndarray | np.generic):
            if not self.takes_arrays or (not self.traced_scalars and isinstance(value, np.generic)):
                return self._known(value)
            require_fit(value, self.name)
        elif kind is tuple or kind is list or kind is range:
            return tuple, tuple([self.split(item, operands, boxes) for item in value])
        else:
            return self._split_tree(value, operands, boxes)
        operands.append(value)
        return _OPERAND

    def _known(self, value: Any) -> Any:
        if isinstance(value, jax.core.Tracer):
            raise TypeError(f"{self.name} must be known while tracing, but it is a traced array")
        return self.split(value.tolist(), [], [])

    def _split_tree(self, value: Any, operands: list[Any], boxes: list[type[Box]]) -> Any:
        leaves, tree = jax.tree.flatten(value, is_leaf=lambda node: isinstance(node, Box))
        if not jax.tree_util.treedef_is_leaf(tree):
            return tree, tuple(self.split(leaf, operands, boxes) for leaf in leaves)
        if isinstance(value, tuple):  # A subclass, such as `torch.Size`.
            return self.split(tuple(value), operands, boxes)
        return type(value), value

    def check(self, value: Any) -> None:
        """Refuse a value, as `join` gives it, that the annotation does not allow."""
        if _allows(self.annotation, value):
            return
        leaves = list(_leaves(self.annotation))
        error = ValueError if isinstance(value, str) and str in map(type, leaves) else TypeError
        found = "a tensor" if isinstance(value, Array) else repr(value)
        if self.takes_arrays and not isinstance(value, Array | str | None):
            found = "a sequence" if isinstance(value, tuple) else f"a {type(value).__qualname__}"
            found += "; fvjp.tensor converts one"
        raise error(f"{self.name} must be {_describe(self.annotation)}, not {found}")


def join(template: Any, operands: Iterator[Any]) -> Any:
    """The value that `Parameter.split` took apart. Lists come back as tuples."""
    if template is _OPERAND:
        return next(operands)
    kind, content = template
    if kind is tuple:
        return tuple(join(item, operands) for item in content)
    if isinstance(kind, type):
        return content
    return jax.tree.unflatten(kind, [join(item, operands) for item in content])


def _leaves(annotation: Any) -> Iterator[Any]:
    if typing.get_origin(annotation) in (*_SEQUENCES, Literal, typing.Union, types.UnionType):
        for part in typing.get_args(annotation):
            yield from _leaves(part)
    else:
        yield annotation


def _allows(annotation: Any, value: Any) -> bool:
    origin, parts = typing.get_origin(annotation), typing.get_args(annotation)
    if origin in (typing.Union, types.UnionType):
        return any(_allows(part, value) for part in parts)
    if origin is Literal:
        return not isinstance(value, Array) and value in parts
    if origin in _SEQUENCES:
        if not isinstance(value, tuple):
            return False
        if origin is tuple and Ellipsis not in parts:
            return len(value) == len(parts) and all(map(_allows, parts, value))
        return all(_allows(parts[0], item) for item in value)
    if annotation is Array:
        return isinstance(value, Array | np.ndarray | np.generic | int | float)
    if annotation is float:
        return isinstance(value, int | float)
    if annotation is bool:
        return isinstance(value, int) and value in (0, 1)
    if annotation in _PLAIN:
        return type(value) is annotation
    return True


def _describe(annotation: Any) -> str:
    origin, parts = typing.get_origin(annotation), typing.get_args(annotation)
    if origin in (typing.Union, types.UnionType):
        return " or ".join(map(_describe, parts))
    if origin is Literal:
        return " or ".join(map(repr, parts))
    if origin is tuple and Ellipsis not in parts:
        return f"a tuple ({', '.join(map(_describe, parts))})"
    if origin in _SEQUENCES:
        return f"a sequence, each item {_describe(parts[0])}"
    names = {Array: "a tensor", int: "an int", float: "a number", type(None): "None"}
    return names.get(annotation) or f"a {getattr(annotation, '__name__', annotation)}"
