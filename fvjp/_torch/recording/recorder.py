"""Turns each op that a module calls into nodes.

It listens below autograd, where `linear`, `layer_norm` and attention still arrive whole.
"""

import itertools
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any

import jax
import torch
from torch.utils._python_dispatch import TorchDispatchMode, _pop_mode, _push_mode

from fvjp._torch.aten.layers import UPDATED
from fvjp._torch.aten.nodes import cast, is_foldable, is_translated, nodes_of, normal_form
from fvjp._torch.aten.schemas import (
    Arguments,
    Op,
    arguments,
    aten,
    name_of,
    without_writes,
    written,
)
from fvjp._torch.graph.arrays import unrecorded
from fvjp._torch.graph.gradients import detached, with_gradient_of
from fvjp._torch.graph.node import Node, constant, substituted
from fvjp._torch.graph.places import refusal
from fvjp._torch.recording.cells import Cell
from fvjp._torch.recording.decomposing import decomposed, is_autocast_inside
from fvjp._torch.recording.functions import Functions
from fvjp._torch.recording.knowledge import Knowledge
from fvjp._torch.recording.layouts import Layout, Result, Results, results_of
from fvjp._torch.recording.overrides import Overrides
from fvjp._torch.recording.special import special_case
from fvjp._torch.recording.stand_in import StandIn, outlived
from fvjp._torch.recording.views import view_by


class Recorder(TorchDispatchMode):
    supports_higher_order_operators = True  # To refuse them in the user's terms.

    def __init__(self) -> None:
        super().__init__()
        self.knowledge = Knowledge(None, None)
        self.stand_ins: list[StandIn] = []
        self.weights: dict[int, StandIn] = {}
        """By the `id` of the module's own tensor, which a hook or a global may still refer to."""
        self.functions = Functions(self)
        self.overrides = Overrides(self)
        self.decomposing: list[Op] = []
        self._outsiders: set[Cell] = set()
        self._memory: set[int] = set()
        self._key: Node | None = None
        self._draws = itertools.count()

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # Or the first call would import `torch._dynamo`, which takes seconds.

    # PyTorch's own methods also set flags that all threads share.
    def __enter__(self) -> None:
        _push_mode(self)

    def __exit__(self, *_: object) -> None:
        _pop_mode()

    @contextmanager
    def listening(self, knowledge: Knowledge, key: Node | None) -> Iterator[None]:
        """Record what this thread does. Its draws start anew from `key`."""
        self.knowledge, self._key, self._draws = knowledge, key, itertools.count()
        with (
            torch.inference_mode(False),
            torch.enable_grad(),
            torch.jit.optimized_execution(False),
            torch._C._AutoDispatchBelowADInplaceOrView(),
            self.overrides,
            self,
        ):
            yield

    def own(self, module: torch.nn.Module, weights: dict[int, StandIn]) -> None:
        self.weights = weights
        self._memory = {_memory_of(x) for x in (*module.parameters(), *module.buffers())}

    def reset(self, tensor: StandIn, node: Node) -> None:
        if tensor.cell.read() is not node:
            tensor.become(fresh := self.tensor(node), fresh.cell)

    def close(self) -> None:
        """Let go of all that a constant in some cache would otherwise keep alive."""
        for tensor in self.stand_ins:
            tensor.retire()
            tensor.recorder = _CLOSED
        self.stand_ins = []

    @contextmanager
    def guarding_weights(self) -> Iterator[None]:
        """For a backward, whose writes no result could carry."""
        before = [x.cell.read() for x in self.weights.values()]
        yield
        for tensor, node in zip(self.weights.values(), before):
            if tensor.cell.read() is not node:
                cause = "The backward of an `autograd.Function` writes to a weight."
                raise refusal(cause, "Write in the forward.", tensor.cell.written_at)

    def attribute(self, value: torch.Tensor) -> torch.Tensor:
        """For a tensor that the module holds outside its weights. It may never be read."""
        is_constant = not isinstance(value, StandIn) and _obstacle(value, self._memory) is None
        return self.constant(value) if is_constant else value

    def tensor(self, node: Node) -> StandIn:
        return StandIn(self, Cell(node), Layout.contiguous(node.spec))

    def constant(self, value: torch.Tensor) -> StandIn:
        """A tensor that starts as `value`, which a write to it leaves alone."""
        if isinstance(value, StandIn):
            value = outlived(value)
        with unrecorded():
            if obstacle := _obstacle(value, self._memory):
                raise refusal(*obstacle)
            value = value.detach().cpu()
        return StandIn(self, Cell(constant(value)), Layout.of(value))

    def adopt(self, tensor: torch.Tensor) -> StandIn:
        """The stand-in for any tensor that the module hands to an op."""
        if isinstance(tensor, StandIn) and tensor.recorder is self:
            return tensor
        if id(tensor) in self.weights:
            return self.weights[id(tensor)]
        found = self.constant(tensor)
        self._outsiders.add(found.cell)
        return found

    def node_in(self, tensor: StandIn) -> Node:
        self.functions.settle_result(tensor)
        return tensor.cell.read()

    def draw(self) -> Node | None:
        """A key that no other op gets."""
        return self._key and Node("key", (self._key, next(self._draws)), jax.random.fold_in)

    def __torch_dispatch__(self, op: Op, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if isinstance(op, torch._ops.HigherOrderOperator):
            remedy = (
                "Spell it with plain ops, such as `torch.where` or `scaled_dot_product_attention`."
            )
            raise refusal(f"`{op.name()}` takes a function, and cannot be converted.", remedy)
        if op is aten.lift_fresh.default and not isinstance(args[0], StandIn):
            return self.constant(args[0])
        self.functions.watch()
        given = arguments(op, args, kwargs or {})
        named = {name: substituted(self.adopt, x, torch.Tensor) for name, x in given.items()}
        if "device" in named:
            named["device"] = torch.device("cpu")
        return self.call(op, named)

    def call(self, op: Op, named: Arguments) -> Any:
        if (found := special_case(self, op, named)) is not NotImplemented:
            return found
        return self._write(op, named) if written(op) else self._compute(op, named)

    def write(self, tensor: StandIn, node: Node) -> None:
        if tensor.cell.root in self._outsiders:
            raise refusal(
                "This writes to a tensor that is not the module's.",
                "Make it a buffer, with `register_buffer`.",
            )
        node = cast(node, tensor.dtype)
        is_tracked = torch.is_grad_enabled()
        tensor.cell.write(node if is_tracked else with_gradient_of(node, tensor.node))
        self.functions.note_write(tensor)

    def _write(self, op: Op, named: Arguments) -> Any:
        """An in-place or `out=` op is the op without writes, and then a write."""
        twin = without_writes(op)
        if twin is None:
            return decomposed(self, op, named)
        targets = [named[name] for name in written(op)]
        found = self.call(twin, {arg.name: named[arg.name] for arg in twin._schema.arguments})
        for target, result in zip(_tensors_in(targets), _tensors_in([found]), strict=True):
            is_resized = target.shape != result.shape
            if torch.Tag.inplace_view in op.tags or (is_resized and "self" not in written(op)):
                target.become(result, result.cell)
            elif is_resized or not (
                twin is aten.copy.default or torch.can_cast(result.dtype, target.dtype)
            ):
                raise RuntimeError(
                    f"{name_of(op)} cannot write a result of {result.dtype} with shape "
                    f"{tuple(result.shape)} to one of {target.dtype} with {tuple(target.shape)}"
                )
            else:
                self.write(target, result.node)
        return None if not op._schema.returns else targets[0] if len(targets) == 1 else (*targets,)

    def _compute(self, op: Op, named: Arguments) -> Any:
        name, tensors = name_of(op), _tensors_in(named.values())
        is_tracked = torch.is_grad_enabled()
        read = (lambda x: x.node) if is_tracked else (lambda x: detached(x.node))
        args = substituted(read, (*named.values(),), StandIn)
        is_known = normal_form(op) or is_foldable(op, args) or is_translated(op, args)
        if not is_known or is_autocast_inside(self, op):
            return decomposed(self, op, named)

        layouts = substituted(Layout.of, (*named.values(),), StandIn)
        found = results_of(op, layouts, lambda i: tensors[i].node.value)
        if isinstance(found, Result) and found.is_base:
            return tensors[found.base or 0]
        updated = [named[each] for each in UPDATED.get(name, ()) if named[each] is not None]
        compute = self._computation(op, found, updated)
        nodes = compute(args)
        for target, node in zip(updated, nodes[1:]):
            if named.get("training", named.get("use_input_stats")):
                self.write(target, detached(node))

        outputs = []
        for index, (result, node) in enumerate(zip(_listed(found), nodes)):
            if result.base is None:
                cell = Cell(node)
            else:
                base = (
                    tensors[result.base].cell if is_tracked else tensors[result.base].cell.detach()
                )
                cell = Cell(node, base, view_by(op, args, base.read(), index, compute))
            outputs.append(StandIn(self, cell, result.layout))
        if isinstance(found, Result):
            return outputs[0]
        return outputs if len(op._schema.returns) == 1 else (*outputs,)

    def _computation(
        self, op: Op, found: Results, updated: Sequence[StandIn]
    ) -> Callable[[tuple[Any, ...]], list[Node]]:
        """From an op's arguments to the nodes of its results, and then of what it updates."""
        specs = [result.layout.spec for result in _listed(found)] + [x.node.spec for x in updated]
        if form := normal_form(op):
            return lambda args: [form(args[0], specs[0])]
        is_single = isinstance(found, Result) and name_of(op) not in UPDATED
        return partial(nodes_of, op, specs=specs[0] if is_single else specs, draw=self.draw)


# A compiled function that the module calls must not compile the recording itself.
_dynamo = torch._C._dynamo.eval_frame
for _listener in (Recorder.__torch_dispatch__, Overrides.__torch_function__):
    _skip = _dynamo._FrameAction.SKIP
    _dynamo.set_code_exec_strategy(_listener.__code__, _dynamo._FrameExecStrategy(_skip, _skip))

_CLOSED = Recorder()
"""That of every stand-in whose recording is over."""


def _memory_of(tensor: torch.Tensor) -> int:
    return tensor.untyped_storage()._cdata


def _obstacle(value: torch.Tensor, weights_memory: set[int]) -> tuple[str, str] | None:
    """Why a tensor cannot be a constant, and what to do."""
    if value.layout != torch.strided or value.is_nested or value.is_quantized or value.is_meta:
        return "This reads a sparse, nested, quantized or meta tensor.", "Use a dense one."
    if _memory_of(value) in weights_memory:
        cause = "This reads a view of a weight that was taken before the call, and would go stale."
        return cause, "Take the view inside `forward`."
    return None


def _listed(found: Results) -> list[Result]:
    return [found] if isinstance(found, Result) else found


def _tensors_in(values: Any) -> list[StandIn]:
    found: list[StandIn] = []
    substituted(found.append, (*values,), StandIn)
    return found
