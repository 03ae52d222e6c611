"""One call of a module, from its arguments to a graph."""

import sys
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any, NamedTuple

import jax
import numpy as np
import torch

from fvjp._core import Box, is_inexact, require_fit
from fvjp._jax import is_symbolic, is_traced
from fvjp._torch.errors import ConversionError
from fvjp._torch.graph.arrays import jax_dtype, torch_dtype
from fvjp._torch.graph.gradients import detached
from fvjp._torch.graph.node import Gradient, Node, Spec
from fvjp._torch.graph.places import Place, describe, refusal, running
from fvjp._torch.graph.sameness import first_difference
from fvjp._torch.recording import purity
from fvjp._torch.recording.knowledge import Assumption, Branches, Knowledge
from fvjp._torch.recording.overrides import keep_averages_traced
from fvjp._torch.recording.recorder import Recorder
from fvjp._torch.recording.shadow import Shadow
from fvjp._torch.recording.stand_in import BACKWARD_HOOK_REMEDY, StandIn
from fvjp._torch.recording.trees import from_pytree, to_pytree
from fvjp._torch.weights import Weights, listed


class Recording(NamedTuple):
    output: Any
    """A pytree with nodes among its leaves."""
    buffers: dict[str, Node]
    assumptions: list[Assumption]
    taken: Branches

    @property
    def roots(self) -> list[Node]:
        leaves = [leaf for leaf in jax.tree.leaves(self.output) if isinstance(leaf, Node)]
        return [*leaves, *self.buffers.values(), *(each.node for each in self.assumptions)]


def _is_array(x: Any) -> bool:
    return isinstance(x, Box | jax.Array | np.ndarray)


class Session:
    """A shadow of the module, with stand-ins for its weights, that can be called and recorded."""

    def __init__(
        self,
        module: torch.nn.Module,
        weights: Weights,
        arrays: Mapping[str, Any],
        train: bool | None,
    ) -> None:
        _require_no_backward_hooks(module)
        self.inputs: dict[Node, Any] = {}
        """The array for each of the graph's inputs."""
        self._module, self._weights = module, weights
        self._recorder, self._reaches_outside = Recorder(), False
        trained = set(weights.params)
        self._nodes = {
            name: self._input(x, name, weights.specs.get(name), name in trained)
            for name, x in arrays.items()
        }
        self._originals = {
            id(slot.tensor): name
            for name, held in weights.slots_in(module).items()
            for slot in held
            if slot.tensor is not None
        }
        self._stand_ins = {name: self._recorder.tensor(node) for name, node in self._nodes.items()}
        for name in (*weights.params, *weights.frozen):
            self._stand_ins[name]._is_param = True  # `isinstance(x, nn.Parameter)` looks for it.
        self._recorder.own(module, {key: self._stand_ins[n] for key, n in self._originals.items()})
        self._shadow = Shadow(module, self._stand_in_for)
        self.copy = self._shadow.copy
        self._slots = weights.slots_in(self.copy)
        _without_compilation(self.copy)
        keep_averages_traced(self.copy)
        if train is not None:
            with self._recorder.listening(Knowledge(None, None), None):
                self.copy.train(train)

    def _stand_in_for(self, tensor: torch.Tensor) -> torch.Tensor:
        if id(tensor) in self._originals:
            return self._stand_ins[self._originals[id(tensor)]]
        return self._recorder.attribute(tensor)

    def _input(self, x: Any, name: str, own: Spec | None = None, is_trained: bool = False) -> Node:
        array = x.data if isinstance(x, Box) else x
        if any(map(is_symbolic, array.shape)):
            raise ConversionError(
                f"{name} has the symbolic shape {array.shape}, and PyTorch needs numbers.",
                remedy="Export the function once for each shape.",
            )
        if not isinstance(array, jax.Array):
            require_fit(array, name)
            array = array.astype(jax.dtypes.canonicalize_dtype(array.dtype), copy=False)
        dtype = (
            own.dtype if own and jax_dtype(own.dtype) == array.dtype else torch_dtype(array.dtype)
        )
        gradient = Gradient.REQUIRED if is_trained else Gradient.POSSIBLE
        node = Node("input", spec=Spec(array.shape, dtype), place=Place())
        node.gradient = gradient if is_inexact(array.dtype) else Gradient.NONE
        self.inputs[node] = array
        return node

    def record(self, call: Any, key: Any, example: Branches | None) -> Recording:
        """`call` is the pair of positional and keyword arguments."""
        holders = [x for x in self._shadow.mutable_parts() if not self._is_weight(x)]
        before = purity.Snapshot(self.copy, holders)
        states = purity.generator_states(before.generators())
        try:
            first, arguments = self._call(call, key, example)
            has_drawn = purity.generator_states(before.generators()) != states
            if has_drawn or self._reaches_outside or before.changes():
                self._require_repeatable(first, arguments, before, holders, call, key, example)
        finally:
            self._recorder.close()
        return first

    def _is_weight(self, x: Any) -> bool:
        return isinstance(x, StandIn) and x.cell.read().name == "input"

    def _require_repeatable(
        self,
        first: Recording,
        arguments: list[Node],
        before: purity.Snapshot,
        holders: list[Any],
        *given: Any,
    ) -> None:
        """Whatever the first call has changed is harmless if a second call does the same."""
        changes, between = before.changes(), purity.Snapshot(self.copy, holders)

        def require_same(later: Recording, its_arguments: list[Node]) -> None:
            node = first_difference(first.roots, later.roots, dict(zip(its_arguments, arguments)))
            if node is not None:
                names = listed(f"{change.name} of {change.owner}" for change in changes)
                names = names or "a global, a closure or a generator"
                raise ConversionError(
                    f"A call changes {names}, and a later call then computes something else",
                    node.place,
                    "Keep that state in a buffer, with `register_buffer`, or make it an argument.",
                )

        with purity.refusing_host_draws(before.generators()):
            second = self._call(*given)
        require_same(*second)
        if purity.advance_counters(between.changes()):
            require_same(*self._call(*given))

    def _call(self, call: Any, key: Any, example: Branches | None) -> tuple[Recording, list[Node]]:
        """A recording, and the inputs for its arguments and its key."""
        recorder, count = self._recorder, len(self.inputs)
        for name, held in self._slots.items():
            if name in self._nodes:
                recorder.reset(self._stand_ins[name], self._nodes[name])
            for slot in held:
                slot.holder[slot.key] = self._stand_ins.get(name)
        call = Shadow(call, recorder.constant).copy
        args, kwargs = from_pytree(
            call, _is_array, lambda x: recorder.tensor(self._input(x, "an argument"))
        )
        key_node = None if key is None else Node("input")
        if key_node:
            self.inputs[key_node] = key
        arguments = [*self.inputs][count:]
        is_eager = not any(map(is_traced, self.inputs.values()))
        knowledge = Knowledge(self.inputs if is_eager else None, example)
        with (
            _restoring(self._module),
            running(self.copy, sys._getframe()) as callers,
            recorder.listening(knowledge, key_node),
        ):
            found = self.copy(*args, **kwargs)
            recorder.functions.settle()
            output = to_pytree(found, lambda x: recorder.adopt(x).node)
            buffers = self._buffers_now()
            recorder.functions.record_backwards()
        self._reaches_outside = any(map(purity.reaches_outside, callers))
        return Recording(output, buffers, knowledge.assumptions, knowledge.taken), arguments

    def _buffers_now(self) -> dict[str, Node]:
        buffers: dict[str, Node] = {}
        for name, held in self._slots.items():
            tensors = [slot.holder.get(slot.key) for slot in held]
            nodes = {None if x is None else self._recorder.adopt(x).node for x in tensors}
            node = nodes.pop()
            if held[0].is_buffer and not nodes:
                buffers |= {} if node is None else {name: detached(node)}
            elif nodes or node is None or detached(node) is not detached(self._nodes[name]):
                place = getattr(getattr(tensors[0], "cell", None), "written_at", None)
                raise refusal(
                    f"A call changes {name}, which is a parameter or a tied buffer.",
                    "Make it a buffer of its own, or change it between the steps.",
                    place or (node or self._nodes[name]).place,
                )
        return buffers


def _require_no_backward_hooks(module: torch.nn.Module) -> None:
    shared = torch.nn.modules.module
    for path, each in module.named_modules():
        tables = [each._backward_hooks, each._backward_pre_hooks]
        tables += [shared._global_backward_hooks, shared._global_backward_pre_hooks]
        for x in each.parameters(recurse=False):
            tables += [x._backward_hooks, x._post_accumulate_grad_hooks]
        for hook in (hook for table in tables if table for hook in table.values()):
            code = getattr(getattr(hook, "hook", hook), "__code__", None)
            source = (code.co_filename, code.co_firstlineno) if code else ()
            place = Place(describe(path, each), *source)
            raise ConversionError(
                "A backward hook cannot be converted.", place, BACKWARD_HOOK_REMEDY
            )


def _without_compilation(copy: torch.nn.Module) -> None:
    """Undo `torch.compile`: XLA compiles in its place."""
    for each in copy.modules():
        vars(each).pop("_compiled_call_impl", None)
        if "_orig_mod" in each._modules:
            vars(each)["forward"] = each._modules["_orig_mod"]


@contextmanager
def _restoring(module: torch.nn.Module) -> Iterator[None]:
    """Undo and refuse assignments to the user's own module, which a global may lead to."""
    tables = [
        (describe(path, each), table)
        for path, each in module.named_modules()
        for table in (vars(each), each._buffers, each._parameters)
    ]
    before = [dict(table) for _, table in tables]
    spoiled = []
    try:
        yield
    finally:
        for (owner, table), held in zip(tables, before):
            for name, value in [*table.items()]:
                if isinstance(value, StandIn) and value is not held.get(name):
                    spoiled.append(f"{name} of {owner}")
                    table.update({name: held[name]}) if name in held else table.pop(name)
    if spoiled:
        raise ConversionError(
            f"A call assigns to {listed(spoiled)} through a global, which `apply` cannot follow.",
            remedy="Reach the module through `self`, or through a hook's own argument.",
        )
