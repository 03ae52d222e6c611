"""Whether two recordings are the same program."""

from collections.abc import Mapping, Sequence

import torch

from fvjp._torch.graph.arrays import to_numpy
from fvjp._torch.graph.node import Node, is_constant, substituted, upstream


def first_difference(
    first: Sequence[Node], second: Sequence[Node], twins: Mapping[Node, Node]
) -> Node | None:
    """The earliest node behind the `second` roots that those of `first` have no equal of.

    `twins` pairs inputs of the second with inputs of the first. The second has read a value that
    the first left behind if it reaches one of the latter.
    """
    forms: dict[object, int] = {}

    def numbered(roots: Sequence[Node], inputs: Mapping[Node, object]) -> dict[Node, int]:
        numbers: dict[Node, int] = {}
        for node in upstream(roots):
            if is_constant(node):
                form: object = node.spec, _digest(node.value)
            elif node.run is None:
                form = inputs.get(node, node)
            else:
                form = node.name, node.spec, repr(substituted(lambda n: [numbers[n]], node.args))
            numbers[node] = forms.setdefault(form, len(forms))
        return numbers

    before = numbered(first, {})
    count = len(forms)
    after = numbered(second, {**dict.fromkeys(twins.values(), "stale"), **twins})
    if [before[root] for root in first] == [after[root] for root in second]:
        return None
    novel = (node for node, number in after.items() if number >= count and node.name != "input")
    return next(novel, second[0])


def _digest(value: torch.Tensor) -> int:
    return hash(to_numpy(value, "a constant").tobytes())
