"""One value of a recorded program."""

from collections.abc import Callable, Collection, Iterable, Iterator
from dataclasses import dataclass, field
from enum import IntEnum
from operator import getitem
from typing import Any, NamedTuple

import torch

from fvjp._torch.graph.places import Place, here


class Gradient(IntEnum):
    """Whether a gradient can flow back through a value."""

    NONE = 0
    POSSIBLE = 1
    """To an argument or a frozen weight, which JAX may be asked to differentiate."""
    REQUIRED = 2
    """To a parameter. This is PyTorch's `requires_grad`."""


class Spec(NamedTuple):
    shape: tuple[int, ...]
    dtype: torch.dtype

    @property
    def is_inexact(self) -> bool:
        return self.dtype.is_floating_point or self.dtype.is_complex


@dataclass(eq=False, slots=True)
class Node:
    """`run(*args)`, with an array in the place of each node among `args`."""

    name: str
    args: tuple[Any, ...] = ()
    """Nodes, static values, and tuples of either."""
    run: Any = None
    """A function, or `None` for an input or a constant."""
    spec: Any = None
    """A `Spec`, or `None` for what is not one tensor."""
    gradient: Gradient = Gradient.NONE
    value: Any = None
    """A constant's PyTorch tensor."""
    place: Place = field(default_factory=here)
    detached: "Node | None" = None
    """The same value without its gradient, once that has been asked for."""

    def __repr__(self) -> str:
        return f"Node({self.name}, {self.spec})"


def constant(value: torch.Tensor) -> Node:
    return Node("constant", spec=Spec(tuple(value.shape), value.dtype), value=value)


def is_constant(node: Node) -> bool:
    return node.value is not None


def computed(name: str, run: Callable[..., Any], args: tuple[Any, ...], spec: Spec | None) -> Node:
    """A node through which the gradient passes to its arguments."""
    gradient = max((node.gradient for node in nodes_in(args)), default=Gradient.NONE)
    return Node(name, args, run, spec, gradient if not spec or spec.is_inexact else Gradient.NONE)


def item(results: Node, index: int, spec: Spec) -> Node:
    """One of the results of an op that has several."""
    return computed("item", getitem, (results, index), spec)


def nodes_in(args: Iterable[Any]) -> Iterator[Node]:
    for arg in args:
        if type(arg) is Node:
            yield arg
        elif type(arg) is tuple:
            yield from nodes_in(arg)


def substituted(function: Callable[[Any], Any], arg: Any, kind: type = Node) -> Any:
    """`arg`, with `function(x)` in the place of each `x` of that `kind`. Lists become tuples."""
    if isinstance(arg, kind):
        return function(arg)
    if type(arg) in (tuple, list):
        return tuple([substituted(function, each, kind) for each in arg])
    return arg


def upstream(roots: Iterable[Node], given: Collection[Node] = ()) -> list[Node]:
    """The nodes that the roots need, short of those `given`, in the order they were made in."""
    found: dict[Node, None] = {}
    stack = [(root, False) for root in roots]
    seen = set(given)
    while stack:
        node, is_complete = stack.pop()
        if is_complete:
            found[node] = None
        elif node not in seen:
            seen.add(node)
            stack += [(node, True), *((arg, False) for arg in nodes_in(node.args))]
    # The sort is stable, so of the nodes that share a place each still follows its arguments.
    return sorted(found, key=lambda node: node.place.serial)
