"""What a parameter accepts, read from its annotation.

A call is split into its operands, which are traced, and a hashable template of all the rest,
which selects the compiled function.
"""

import math
import types
import typing
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Literal

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from fvjp._core.box import Box
from fvjp._core.dtypes import require_fit
from fvjp._jax import is_symbolic, is_traced

_OPERAND = "operand"
_SEQUENCES = (Sequence, tuple, list)
_INT32 = range(1 - 2**31, 2**31)
"""Without the minimum, which stands for a missing value."""
_EXACT = 2**24
"""Below this, a whole number is the same in float32."""
_PLAIN = frozenset({int, float, complex, bool, str, type(None)})


@dataclass(frozen=True, slots=True)
class Parameter:
    name: str
    annotation: Any
    takes_arrays: bool
    traces: Callable[[Any], bool]
    """Whether a Python number is traced too, so that a new value does not compile anew."""

    @classmethod
    def annotated(
        cls, name: str, annotation: Any, known: Callable[[Any], bool] | None = None
    ) -> "Parameter":
        """`Array` traces arrays and numbers, `Array | int` only arrays, and `int` nothing.

        `Array | float` traces arrays and those numbers that are not `known`, by default all but 0.
        Both trace complex numbers.
        """
        leaves = set(_leaves(annotation)) - {type(None), Ellipsis}

        def traces(value: Any) -> bool:
            if type(value) is complex:
                return Array in leaves
            if leaves == {Array}:
                return type(value) in (float, bool) or (type(value) is int and value in _INT32)
            is_number = leaves == {Array, float} and type(value) in (int, float)
            return is_number and 0 < abs(value) < _EXACT and not (known and known(value))

        return cls(name, annotation, Array in leaves, traces)

    def split(self, value: Any, operands: list[Any], boxes: list[type[Box]]) -> Any:
        """The template of `value`. Its operands and their boxes' classes go to the lists."""
        kind = type(value)
        if kind in _PLAIN:
            if not self.traces(value):
                # With the type, since 1 == 1.0 == True, and a float as text, since 0.0 == -0.0.
                return kind, value.hex() if kind is float else value
        elif isinstance(value, Box):
            boxes.append(kind)
            return self.split(value.data, operands, boxes)
        elif isinstance(value, Array):
            if not self.takes_arrays:
                return self._known(value, operands)
        elif isinstance(value, np.ndarray | np.generic):
            if not self.takes_arrays or (isinstance(value, np.generic) and not self.traces(0.0)):
                return self._known(value, operands)
            require_fit(value, self.name)
        elif kind is tuple or kind is list or kind is range:
            return tuple, tuple([self.split(item, operands, boxes) for item in value])
        elif is_symbolic(value):
            if not self.traces(1.5):
                return kind, value
            value = jnp.asarray(value)
        elif hasattr(kind, "__jax_array__"):
            # Another library's variable, such as `nnx.Param`. It gives arrays, as that library's
            # transformations expect, also where it holds a Tensor.
            return self.split(value.__jax_array__(), operands, [])
        else:
            return self._split_tree(value, operands, boxes)
        operands.append(value)
        return _OPERAND

    def _known(self, value: Any, operands: list[Any]) -> Any:
        if is_traced(value):
            raise TypeError(f"{self.name} must be known while tracing, but it is a traced array")
        return self.split(value.tolist(), operands, [])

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
        return float.fromhex(content) if kind is float else content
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
        return isinstance(value, Array | np.ndarray | np.generic | int | float | complex)
    if annotation in (int, float) and is_symbolic(value):
        return True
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


def require_between(name: str, value: Any, low: float, high: float = math.inf) -> None:
    """Refuse a number outside `[low, high]`, if it is known."""
    if np.ndim(value):
        raise ValueError(f"{name} must be a number, not a tensor of shape {np.shape(value)}")
    if not is_traced(value) and not low <= value <= high:
        wanted = f"between {low} and {high}" if high < math.inf else f"at least {low}"
        raise ValueError(f"{name} must be {wanted}, not {value}")
