"""Gives each `torch.autograd.Function` its own backward, without patching PyTorch.

A Function's `apply` runs as usual: its forward is recorded without gradients, and autograd then
sets each result's `grad_fn`, which is the Function's context and leads to its arguments. That is
noticed at the next op. The backwards are recorded once the module has returned.
"""

from collections.abc import Sequence
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple

import jax.numpy as jnp
import torch
from jax import Array
from torch.utils.checkpoint import CheckpointFunction

from fvjp._core import rule
from fvjp._torch.graph.arrays import unrecorded
from fvjp._torch.graph.evaluation import evaluate
from fvjp._torch.graph.gradients import detached, reattached
from fvjp._torch.graph.node import Node, computed, is_constant, item, nodes_in, upstream
from fvjp._torch.graph.places import excused, here
from fvjp._torch.recording.cells import Cell
from fvjp._torch.recording.stand_in import StandIn

if TYPE_CHECKING:
    from fvjp._torch.recording.recorder import Recorder

Edge = tuple[Any, int]
"""A context, and the position of one of its Function's results."""


class _Application(NamedTuple):
    context: Any
    node: Node
    results: dict[int, Node]
    """The differentiable ones, by their positions."""


class _Origin(torch.autograd.Function):
    """Gives a stand-in an edge, by which autograd links each Function to it."""

    @staticmethod
    def forward(ctx: Any, anchor: torch.Tensor, hidden: list[StandIn]) -> StandIn:
        return hidden[0]


_apply_origin = super(torch.autograd.Function, _Origin).apply
"""Without the part in Python, which would hand it to `torch.vmap`."""
_ANCHOR = torch.empty(0, requires_grad=True)


class Functions:
    def __init__(self, recorder: "Recorder") -> None:
        self._recorder = recorder
        self._call: int | None = None
        """The call of `apply` in which the last op was."""
        self._first = 0
        """The first of the recorder's stand-ins that this call made."""
        self._written: list[StandIn] = []
        """Those that it wrote to."""
        self._tensors: dict[Edge | None, StandIn] = {}
        self._applications: list[_Application] = []

    def watch(self) -> None:
        """Before each op."""
        # Autograd turns forward mode off for the length of a Function's forward.
        is_outside = self._call is None and torch._C._is_fwd_grad_enabled()
        call = None if is_outside else here().function_call
        if call != self._call:
            self.settle()
            self._call, self._first = call, len(self._recorder.stand_ins)
        if call is not None and torch._C._autograd._top_saved_tensors_default_hooks(True):
            # A checkpoint's hooks would run its layers again to give the saved tensors back.
            torch._C._autograd._pop_saved_tensors_default_hooks()
            torch._C._autograd._push_saved_tensors_default_hooks(lambda x: x, lambda x: x)

    def link(self, tensor: StandIn) -> None:
        node = tensor.cell.read()
        # PyTorch takes a 0-d tensor in the place of a number only if it has no edge.
        if node.spec.is_inexact and (node.spec.shape or node.gradient) and not tensor.edge:
            with torch.inference_mode(False), unrecorded():
                _apply_origin(_ANCHOR, [tensor])
            self._tensors[tensor.edge] = tensor

    def note_write(self, tensor: StandIn) -> None:
        torch.autograd.graph.increment_version(tensor)
        self.link(tensor)
        if self._call is not None:
            self._written.append(tensor)

    def settle(self) -> None:
        """Find the results of the last call of `apply`."""
        if self._call is not None:
            self._call = None
            for tensor in self._candidates():
                self.settle_result(tensor)
            self._written = []

    def _candidates(self) -> list[StandIn]:
        return self._written + self._recorder.stand_ins[self._first :]

    def settle_result(self, tensor: StandIn) -> None:
        """If `tensor` is a result of a Function, give all those results their gradient."""
        edge = tensor.edge
        if edge is None:
            return
        if edge in self._tensors:
            # A result that the Function saved comes back as another tensor, without its gradient.
            tensor.cell = self._tensors[edge].cell
            return
        context = edge[0]
        if "DifferentiableGraph" in context.name():
            # An optimised TorchScript function detaches its arguments, to differentiate by itself.
            tensor.cell = Cell(reattached(tensor.cell.read(), self._inputs(context)), tensor.cell)
        if getattr(context, "_forward_cls", CheckpointFunction) is CheckpointFunction:
            self._tensors[edge] = tensor
            return
        edges = {each.edge: each for each in [tensor, *self._candidates()]}
        tensors = {found[1]: each for found, each in edges.items() if found and found[0] is context}
        self._tensors.update({(context, position): each for position, each in tensors.items()})
        inputs = self._inputs(context)
        if not any(node.gradient for node in inputs):
            return
        values = tuple(detached(each.cell.read()) for each in tensors.values())
        name = context._forward_cls.__name__
        node = computed(name, lambda values, inputs: values, (values, inputs), None)
        results = {at: item(node, i, values[i].spec) for i, at in enumerate(tensors)}
        for position, each in tensors.items():
            if any(each is other for other in self._written):
                each.cell.write(results[position])
            else:
                each.cell = Cell(results[position], each.cell)
        self._applications.append(_Application(context, node, results))

    def _inputs(self, context: Any) -> tuple[Node, ...]:
        return tuple(self._argument(each).node for each in context.next_functions if each[0])

    def _argument(self, edge: Edge) -> StandIn:
        if hasattr(edge[0], "variable"):  # The module's own parameter, reached through a global.
            return self._recorder.adopt(edge[0].variable)
        if edge in self._tensors:
            return self._tensors[edge]
        return next(each for each in self._recorder.stand_ins if each.edge == edge)

    def record_backwards(self) -> None:
        self.settle()
        # The last first, since an earlier backward may read its results.
        for application in reversed(self._applications):
            try:
                with excused():
                    self._record_backward(application)
            except Exception as error:  # The call may never be differentiated.
                application.node.run = partial(
                    _applied, application.node.name, partial(_fail, error)
                )
        self._applications = []

    def _record_backward(self, application: _Application) -> None:
        context, node, results = application
        recorder, knowledge = self._recorder, self._recorder.knowledge
        cotangents = [Node("input", spec=y.spec, gradient=y.gradient) for y in results.values()]
        given = dict(zip(results, map(recorder.tensor, cotangents)))
        with knowledge.withheld(), recorder.guarding_weights():
            found = context.apply(*map(given.get, range(len(context._input_metadata))))
        self.settle()
        found = found if isinstance(found, tuple) else (found,)
        wanted = [grad for grad, is_wanted in zip(found, context.needs_input_grad) if is_wanted]
        if len(wanted) != len(node.args[1]):
            raise RuntimeError(f"the backward of {node.name} returns too few gradients")
        grads = [None if grad is None else recorder.adopt(grad).node for grad in wanted]

        # What the backward reads of the forward pass becomes an argument of the rule.
        roots, known = [grad for grad in grads if grad], [*cotangents, *results.values()]
        later = [n for n in upstream(roots, known) if n.place.serial > node.place.serial]
        read = [*roots, *(arg for each in later for arg in nodes_in(each.args))]
        saved = tuple(
            each
            for each in dict.fromkeys(read)
            if each.place.serial < node.place.serial and not is_constant(each)
        )

        def backward(g: Sequence[Array], y: Sequence[Array], *arrays: Array) -> list[Array | None]:
            values = dict(zip([*known, *saved], [*map(jnp.conj, g), *y, *arrays]))
            gradients = iter(evaluate(roots, values))
            return [jnp.conj(next(gradients)) if grad else None for grad in grads]

        node.args += saved
        node.run = partial(_applied, node.name, backward)


def _fail(error: Exception, *_: object) -> Any:
    raise error


def _applied(name: str, backward: Any, values: Any, inputs: Any, *saved: Array) -> Any:
    """`values`, whose gradients go to `inputs` as `backward(g, values, *saved)` says."""

    def forward(values: Any, inputs: Any, saved: Any) -> Any:
        return values

    forward.__name__ = name
    function = rule(promote=False)(forward)

    @function.backward
    def _(g: Any, y: Any, values: Any, inputs: Any, saved: Any) -> tuple[Any, ...]:
        return None, tuple(backward(g, y, *saved)), None

    return function(values, inputs, saved)
