"""Memory that can be written to and viewed, made of nodes that never change."""

from collections.abc import Callable
from typing import NamedTuple

from fvjp._torch.graph.gradients import detached, with_gradient_of
from fvjp._torch.graph.node import Node
from fvjp._torch.graph.places import Place, here


class View(NamedTuple):
    read: Callable[[Node], Node]
    """From the base to the view."""
    write: Callable[[Node, Node], Node]
    """From the base and the view's new value to the base's new value."""


_DETACHED = View(detached, lambda base, new: with_gradient_of(new, base))


class Cell:
    """What a tensor holds now. A view writes through to its base, and sees writes to that."""

    __slots__ = ("_node", "_seen", "base", "view", "written_at")

    def __init__(self, node: Node, base: "Cell | None" = None, view: View = _DETACHED) -> None:
        self._node, self.base, self.view = node, base, view
        self._seen = base and base.read()
        self.written_at: Place | None = None

    @property
    def is_detached(self) -> bool:
        """Whether its gradient is its own, and no part of a base's."""
        return self.view is _DETACHED

    @property
    def root(self) -> "Cell":
        return self.base.root if self.base else self

    def read(self) -> Node:
        if self.base and (latest := self.base.read()) is not self._seen:
            node = self.view.read(latest)
            self._node = with_gradient_of(node, self._node) if self.is_detached else node
            self._seen = latest
        return self._node

    def write(self, node: Node) -> None:
        if self.base:
            self.base.write(self.view.write(self.base.read(), node))
            self._seen = self.base.read()
        self._node, self.written_at = node, here()

    def detach(self) -> "Cell":
        """The same memory, through which no gradient passes."""
        return Cell(detached(self.read()), self)

    def viewed(self, view: View) -> "Cell":
        return Cell(view.read(self.read()), self, view)
