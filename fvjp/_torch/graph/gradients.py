"""Nodes that leave a value as it is and change where its gradient goes."""

from collections.abc import Sequence

from jax import Array, lax

from fvjp._core import rule
from fvjp._torch.graph.node import Gradient, Node, computed, substituted, upstream


def detached(node: Node) -> Node:
    if not node.gradient:
        return node
    if node.name == "with_gradient_of":
        return node.args[0]
    if node.detached is None:
        # In the node's own place, since its readers may lie in several checkpoints.
        node.detached = Node("detach", (node,), lax.stop_gradient, node.spec, place=node.place)
    return node.detached


def with_gradient_of(value: Node, source: Node) -> Node:
    """`value`, whose gradient goes to `source`: what a write that autograd misses leaves."""
    value = detached(value)
    if source.gradient is Gradient.NONE or source.spec.shape != value.spec.shape:
        return value
    return Node("with_gradient_of", (value, source), straight_through, value.spec, source.gradient)


def reattached(node: Node, inputs: Sequence[Node]) -> Node:
    """`node`, which was computed from the `inputs` once they were detached, from themselves."""
    copies = {detached(each): each for each in inputs}
    for old in upstream([node], copies):
        args = substituted(lambda arg: copies.get(arg, arg), old.args)
        if args != old.args:
            copies[old] = computed(old.name, old.run, args, old.spec)
    return copies.get(node, node)


@rule(promote=False)
def straight_through(value: Array, source: Array) -> Array:
    return value


@straight_through.backward
def _(g: Array, y: Array, value: Array, source: Array) -> tuple[None, Array]:
    return None, g
