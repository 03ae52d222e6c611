"""Answers Python's questions about a tensor's values, or says why there is no answer."""

from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any, NamedTuple

import torch

from fvjp._jax import eagerly
from fvjp._torch.errors import ConversionError
from fvjp._torch.graph.arrays import to_tensor, unrecorded
from fvjp._torch.graph.evaluation import evaluate
from fvjp._torch.graph.node import Node, is_constant, nodes_in, upstream
from fvjp._torch.graph.places import Place, here, refusal
from fvjp._torch.recording.validations import asking_frame, way_without_error

Site = tuple[str, str, int]
"""A submodule, a file and a line."""
Branches = dict[Site, list[bool]]
"""The way that each `if` on a tensor went, each time that it was reached."""


class Assumption(NamedTuple):
    """What must be checked when the program runs: that all of a bool tensor is as `expected`."""

    node: Node
    expected: bool
    failure: str


class Knowledge:
    def __init__(self, values: Mapping[Node, Any] | None, example: Branches | None) -> None:
        self._values = None if values is None else dict(values)
        """Of the inputs, in a call outside every transformation, and of what has been asked for."""
        self._example = example
        self._visits: Counter[Site] = Counter()
        self.taken: Branches = {}
        self.assumptions: list[Assumption] = []

    @contextmanager
    def withheld(self) -> Iterator[None]:
        """For a backward, whose cotangents are never known and whose branches nothing checks."""
        before, count = (self._values, self._example), len(self.assumptions)
        self._values = self._example = None
        try:
            yield
        finally:
            self._values, self._example = before
            del self.assumptions[count:]

    def can_tell(self, node: Node) -> bool:
        return is_constant(node) or self._values is not None

    def value(self, node: Node, use: str, remedy: str = "Keep it a tensor.") -> torch.Tensor:
        if is_constant(node):
            return node.value
        if self._values is None:
            raise unknown(use, remedy)
        with eagerly():
            (self._values[node],) = evaluate([node], self._values)
            return to_tensor(self._values[node], node.spec.dtype)

    def truth(self, node: Node) -> bool:
        """Which way an `if` on a bool tensor of one element goes."""
        if is_constant(node):
            with unrecorded():
                return bool(node.value)
        if (certain := _certain(node)) is not None:
            return certain
        if _is_coin_toss(node):
            raise refusal(
                "This branches on a random number, as LayerDrop does. One compiled program cannot "
                "take another path at each step.",
                "Set the rate to 0 (`layerdrop` in a transformers config), or compute both sides "
                "and choose with `torch.where`.",
            )
        frame, place = asking_frame(), here()
        if frame.f_code is torch.nn.modules.transformer._detect_is_causal_mask.__code__:
            return False  # It only chooses a faster way to the same result.
        site = place.module, place.file, place.line
        if self._values is not None:
            value = self.value(node, "A branch")
            with unrecorded():
                self.taken.setdefault(site, []).append(bool(value))
            return self.taken[site][-1]
        # `torch._check_tensor_all` and its kin raise unless `_is_all_true` is.
        way = True if node.name == "_is_all_true" else way_without_error(frame)
        if way is not None:
            self.assume(node, way, "The module's own check of its values fails.")
            return way
        way = self._recorded(site, place)
        self.assume(
            node,
            way,
            f"A condition that was {way} for the example is {not way} for this batch.",
            "Convert the module with an example like this batch, or use `torch.where`.",
        )
        return way

    def assume(self, node: Node, expected: bool, cause: str, remedy: str = "") -> None:
        failure = f"{cause}\n{here()}\n{remedy}".strip()
        self.assumptions.append(Assumption(node, expected, failure))

    def _recorded(self, site: Site, place: Place) -> bool:
        ways = (self._example or {}).get(site, [])
        self._visits[site] += 1
        if len(set(ways)) == 1 or self._visits[site] <= len(ways):
            return ways[min(self._visits[site], len(ways)) - 1]
        example = "an `example=`" if self._example is None else "an example that comes this way"
        raise refusal(
            "This branches on the values of a traced tensor.",
            f"If every batch goes the same way, give `from_torch` {example}: the branch is then "
            "recorded, and checked on each batch. Otherwise use `torch.where`.",
            place,
        )


def unknown(use: str, remedy: str, place: Place | None = None) -> ConversionError:
    return refusal(
        f"{use} needs the values of a traced tensor, which are not known yet.",
        f"{remedy} Or pass what it comes from as a PyTorch tensor, which is a constant.",
        place,
    )


def _certain(node: Node) -> bool | None:
    """The outcome of LayerDrop's test at a rate of 0 or 1."""
    match node:
        case Node("lt" | "le" | "gt" | "ge", (Node("rand"), int(rate) | float(rate))):
            if not 0 < rate < 1:
                return (rate >= 1) == node.name.startswith("l")
    return None


def _is_coin_toss(node: Node) -> bool:
    """Whether it comes from a single draw, or from draws alone."""
    nodes = upstream([node])
    draws = [each for each in nodes if any(arg.name == "key" for arg in nodes_in(each.args))]
    is_single = any(each.spec and all(size == 1 for size in each.spec.shape) for each in draws)
    keys = {each.args[0] for each in nodes if each.name == "key"}
    return is_single or all(each in keys for each in nodes if each.name == "input")
