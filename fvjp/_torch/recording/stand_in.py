"""The tensor that a module sees while it is recorded."""

from typing import TYPE_CHECKING, Any, NoReturn, Self

import torch

from fvjp._jax import unknown_tracer
from fvjp._torch.errors import ConversionError
from fvjp._torch.graph.arrays import unrecorded
from fvjp._torch.graph.gradients import with_gradient_of
from fvjp._torch.graph.node import Gradient, Node, is_constant, substituted
from fvjp._torch.graph.places import here, refusal
from fvjp._torch.recording.cells import Cell
from fvjp._torch.recording.knowledge import unknown
from fvjp._torch.recording.layouts import Layout

if TYPE_CHECKING:
    from fvjp._torch.recording.recorder import Recorder

_BASE = torch._C.TensorBase
BACKWARD_HOOK_REMEDY = (
    "Remove the hook. To change a gradient use a `torch.autograd.Function`, and to read one use "
    "`fvjp.grad`."
)


class StandIn(torch.Tensor):
    """Has a tensor's shape, dtype and strides, and a cell in place of its memory."""

    cell: Cell
    recorder: "Recorder"
    __torch_function__ = torch._C._disabled_torch_function_impl

    def __new__(cls, recorder: "Recorder", cell: Cell, layout: Layout) -> Self:
        # Outside inference mode, whose tensors autograd would not link.
        with torch.inference_mode(False):
            shape, dtype, strides, offset = layout
            self = cls._make_wrapper_subclass(
                cls, shape, strides, offset, dtype=dtype, device="cpu"
            )
        self.recorder, self.cell = recorder, cell
        recorder.stand_ins.append(self)
        recorder.functions.link(self)
        return self

    def __init__(self, *_: object) -> None:
        pass

    @property
    def node(self) -> Node:
        return self.recorder.node_in(self)

    def become(self, other: "StandIn", cell: Cell) -> None:
        """Take on the layout of `other`, and hold `cell`."""
        with unrecorded():
            _BASE.data.__set__(self, other)
        self.cell = cell
        self.recorder.functions.link(self)

    def retire(self) -> None:
        """For the end of the recording. A constant that the module has cached stays usable."""
        if is_constant(self.cell.read()):
            with unrecorded():
                self.detach_()

    @classmethod
    def __torch_dispatch__(cls, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        named = {name: substituted(outlived, x, cls) for name, x in (kwargs or {}).items()}
        return op(*substituted(outlived, args, cls), **named)

    @property
    def requires_grad(self) -> bool:
        return self.node.gradient is Gradient.REQUIRED

    @requires_grad.setter
    def requires_grad(self, requires_grad: bool) -> None:
        if not requires_grad:
            self.cell = self.cell.detach()
        elif not self.requires_grad:
            node = Node("leaf", (self.node,), lambda x: x, self.node.spec, Gradient.REQUIRED)
            self.cell = Cell(node, self.cell)

    @property
    def is_leaf(self) -> bool:
        return not self.requires_grad or self.node.name in ("input", "leaf")

    @property
    def grad_fn(self) -> Any:
        return None if self.is_leaf else _BASE.grad_fn.__get__(self)

    @property
    def edge(self) -> tuple[Any, int] | None:
        """What autograd knows it by: a Function's context, and which of its results this is."""
        with torch._C.DisableTorchFunction():
            context = _BASE.grad_fn.__get__(self)
            return None if context is None else (context, self.output_nr)

    def requires_grad_(self, requires_grad: bool = True) -> Self:
        self.requires_grad = requires_grad
        return self

    @property
    def data(self) -> torch.Tensor:
        return self.detach()

    @data.setter
    def data(self, value: torch.Tensor) -> None:
        other = self.recorder.adopt(value)
        cell = Cell(with_gradient_of(other.node, self.node), other.cell)
        cell.written_at = cell.read().place
        self.become(other, cell)

    def jax(self) -> Any:
        """A tracer, unless it is a constant. transformers then takes no shortcut by its values."""
        return None if is_constant(self.node) else unknown_tracer()

    def known(self, use: str) -> torch.Tensor:
        """Its values, which `use` needs in Python."""
        return self.recorder.knowledge.value(self.node, use)

    def tolist(self) -> Any:
        return self.known("`.tolist()`").tolist()

    def numpy(self, *, force: bool = False) -> Any:
        values = self.known("NumPy")
        with unrecorded():
            array = values.clone().numpy(force=True)
        array.flags.writeable = False  # A write would not reach the tensor.
        return array

    def __float__(self) -> float:
        return float(self.item())

    def __int__(self) -> int:
        return int(self.item())

    def data_ptr(self) -> int:
        return id(self.cell.root) + self.storage_offset() * self.element_size()

    def __deepcopy__(self, memo: dict[int, Any]) -> torch.Tensor:
        return self.detach().clone()

    def __repr__(self) -> str:
        return f"tensor(..., size={tuple(self.shape)}, dtype={self.dtype})"

    def __format__(self, spec: str) -> str:
        return format(self.item(), spec) if spec else repr(self)

    def register_hook(self, hook: object) -> NoReturn:
        raise refusal("A tensor's backward hook cannot be converted.", BACKWARD_HOOK_REMEDY)

    register_post_accumulate_grad_hook = register_hook

    def retain_grad(self) -> None:
        """There is no `.grad` to keep."""


class Unsized(StandIn):
    """Entries whose number is not known, followed by padding.

    They can be `ctc_loss`'s targets. Any other use, a look at the shape included, is refused.
    """

    def __new__(cls, padded: StandIn, count: StandIn, use: str, remedy: str) -> Self:
        self = super().__new__(cls, padded.recorder, padded.cell, Layout.of(padded))
        self.padded, self.count, self._refusal = padded, count, (use, remedy, here())
        return self

    @property
    def node(self) -> NoReturn:
        raise unknown(*self._refusal)

    @classmethod
    def __torch_function__(
        cls, function: Any, types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        found: list[Unsized] = []
        substituted(found.append, (*args, *(kwargs or {}).values()), cls)
        raise unknown(*found[0]._refusal)


def outlived(tensor: StandIn) -> torch.Tensor:
    """The value of a stand-in whose recording is over."""
    node = tensor.cell.read()
    if not is_constant(node):
        raise ConversionError(
            "This tensor was kept from a call of a converted module, and has no value. It was made",
            node.place,
            "Return it from `forward` instead.",
        )
    return node.value
