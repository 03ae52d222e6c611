"""One run of the original in its own dtypes, with what each submodule takes and gives."""

from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from fvjp.check.port.lending import Lender, jittered
from fvjp.check.port.original import (
    buffers_restored,
    graph_of,
    holds_floats,
    pulled_back,
    tensors_in,
    to_numpy,
)
from fvjp.check.port.sketches import moments, sketch
from fvjp.check.trace.points import Vector


@dataclass(eq=False)
class Value:
    """A tensor that some submodule takes or gives. Its arrays are sketches."""

    shape: tuple[int, ...]
    sketch: Vector
    moments: Vector
    eps: float
    is_constant: bool
    """Whether it depends on no weight and no float input, as a table of rotations does not."""
    gradient: Vector | None = None
    before: int = 0
    """A bit for each value that it is computed from, by its place in the recording."""


@dataclass(eq=False)
class Input:
    value: Value
    gradient: Vector | None = None
    """The share of the value's gradient that comes back through this call."""


@dataclass(eq=False)
class Visit:
    """One call of a submodule."""

    path: str
    module: str
    parent: "Visit | None"
    inputs: list[Input]
    weights: set[int]
    """The float arguments that are its own parameters."""
    result: Value | None = None
    """Its first float result."""


class Recording:
    """With `jitter`, each float argument and each submodule's result is disturbed that much."""

    def __init__(
        self,
        lender: Lender,
        jitter: float,
        cotangents: Sequence[Any] | None,
    ) -> None:
        import torch

        self.values: list[Value] = []
        self.events: list[tuple[Visit, bool]] = []
        """Each visit as it starts, and with `True` as it ends."""
        self._jitter, self._running = jitter, list[Visit]()
        self._known: dict[tuple[int, int], tuple[Any, Any, Value]] = {}
        # Added to a result that has no gradient, so that autograd's graph holds every value.
        self._seed = torch.zeros((), requires_grad=True)
        original, self._floats = lender.original, lender.tensors(jitter)[1]
        with ExitStack() as hooks:
            hooks.enter_context(buffers_restored())
            for module, path in lender.paths.items():
                start = partial(self._start, path)
                hooks.enter_context(module.register_forward_pre_hook(start, with_kwargs=True))
                hooks.enter_context(module.register_forward_hook(self._end))
            results = original(self._floats, original.arguments.fixed)
            self._trace_ancestry()
            if cotangents is not None:
                pulled_back(results, cotangents, [self._seed])
        self._known, self._floats = {}, []

    def _start(self, path: str, module: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        import torch

        inputs: dict[int, tuple[Any, Input]] = {}

        def own_view(x: Any) -> Any:
            if not (torch.is_tensor(x) and holds_floats(x) and x.requires_grad and x.numel()):
                return x
            if id(x) not in inputs:
                view, taken = x.view_as(x), Input(self._value(x, False))
                self._known[id(view), view._version] = view, None, taken.value
                _on_gradient(view, taken)
                inputs[id(x)] = view, taken
            return inputs[id(x)][0]

        args, kwargs = tuple(map(own_view, args)), {k: own_view(v) for k, v in kwargs.items()}
        own = {id(x) for x in module.parameters(recurse=False)}
        weights = {i for i, x in enumerate(self._floats) if id(x) in own}
        parent = self._running[-1] if self._running else None
        visit = Visit(path, type(module).__name__, parent, [i for _, i in inputs.values()], weights)
        self._running.append(visit)
        self.events.append((visit, False))
        return args, kwargs

    def _end(self, module: Any, args: Any, output: Any) -> Any:
        import torch

        visit = self._running.pop()
        self.events.append((visit, True))
        ordered = list(output.values()) if isinstance(output, dict) else output
        first = next((y for y in tensors_in(ordered) if holds_floats(y) and y.numel()), None)
        if first is None:
            return None
        result = first
        if (id(first), first._version) not in self._known:
            with torch.enable_grad():
                result = (jittered(first, self._jitter) if self._jitter else first) + self._seed
        is_constant = not first.requires_grad and next(module.parameters(), None) is None
        visit.result = self._value(result, is_constant)
        if result is first:
            return None
        return torch.utils._pytree.tree_map(lambda y: result if y is first else y, output)

    def _value(self, x: Any, is_constant: bool) -> Value:
        import torch

        key = id(x), x._version
        if key not in self._known:
            array = to_numpy(x)
            value = Value(
                array.shape, sketch(array), moments(array), torch.finfo(x.dtype).eps, is_constant
            )
            self._known[key] = x, x.grad_fn, value
            self.values.append(value)
            _on_gradient(x, value)
        return self._known[key][2]

    def _trace_ancestry(self) -> None:
        bits = {value: 1 << i for i, value in enumerate(self.values)}
        made_by = {node: value for _, node, value in self._known.values() if node}
        reached: dict[Any, int] = {}
        for node in graph_of(made_by):
            reached[node] = 0
            for before, _ in node.next_functions:
                reached[node] |= reached.get(before, 0)
            if node in made_by:
                made_by[node].before = reached[node]
                reached[node] |= bits[made_by[node]]


def _on_gradient(x: Any, holder: Value | Input) -> None:
    """JAX's gradient of a complex array is the conjugate of PyTorch's."""

    def keep(gradient: Any) -> None:
        holder.gradient = sketch(np.conj(to_numpy(gradient)))

    if x.grad_fn:
        x.register_hook(keep)
