"""For an op that fvjp lacks: PyTorch's own spelling of it in simpler ops."""

import re
from typing import TYPE_CHECKING, Any

import torch
from torch._decomp import decomposition_table

from fvjp._torch.aten.schemas import Arguments, Op, call, name_of
from fvjp._torch.graph.node import is_constant, substituted
from fvjp._torch.graph.places import refusal
from fvjp._torch.recording.stand_in import StandIn

if TYPE_CHECKING:
    from fvjp._torch.recording.recorder import Recorder

_AUTOCAST = torch._C.DispatchKey.AutocastCPU
_MADE_OF_PRODUCTS = re.compile(
    r"einsum|tensordot|inner|linalg_m(ulti_dot|atmul)|bilinear|(lstm|gru|rnn_tanh|rnn_relu)(_cell)?"
)
"""Ops that autocast passes by, and whose products it then casts one by one."""
_RETURNS_STATISTICS = re.compile(
    r"_?native_(layer|group|batch)_norm.*|_batch_norm_(with|no)_update"
)
"""Ops whose results after the first have no gradient, though their spellings would give one."""
_DEEPEST = 2
"""An op may call itself once with simpler arguments. More often, two spellings go in a circle."""


def is_autocast_inside(recorder: "Recorder", op: Op) -> bool:
    return (
        recorder.overrides.is_autocast
        and bool(_MADE_OF_PRODUCTS.fullmatch(name_of(op)))
        and not op.has_kernel_for_dispatch_key(_AUTOCAST)
    )


def _with_statistics_detached(op: Op, found: Any) -> Any:
    if not _RETURNS_STATISTICS.fullmatch(name_of(op)):
        return found
    with torch.no_grad():
        return found[0], *(statistic.clone() for statistic in found[1:])


def decomposed(recorder: "Recorder", op: Op, named: Arguments) -> Any:
    def readable(tensor: StandIn) -> torch.Tensor:
        """C++ reads sizes and lengths straight from memory, which a stand-in does not have."""
        is_count = tensor.dtype == torch.int64 and is_constant(tensor.node)
        is_only_read = not op.is_view and not op._schema.is_mutable
        return tensor.node.value if is_count and is_only_read else tensor

    values = substituted(readable, (*named.values(),), StandIn)
    spellings = [op.decompose, decomposition_table.get(op), getattr(op, "impl_aten", None)]
    if recorder.decomposing.count(op) < _DEEPEST:
        recorder.decomposing.append(op)
        try:
            is_excluded = not is_autocast_inside(recorder, op)
            with recorder, torch._C._SetExcludeDispatchKeyGuard(_AUTOCAST, is_excluded):
                for spelling in filter(None, spellings):
                    if (found := call(op, values, spelling)) is not NotImplemented:
                        return _with_statistics_detached(op, found)
        finally:
            recorder.decomposing.pop()
    outermost = [*recorder.decomposing, op][0]
    raise refusal(
        f"fvjp has no op for {outermost} with these arguments.", "Spell it with other ops."
    )
