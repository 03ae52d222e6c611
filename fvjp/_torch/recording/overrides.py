"""The few Python functions of PyTorch that must be caught before they become ops."""

import sys
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import torch
from torch.overrides import TorchFunctionMode
from torch.utils.checkpoint import CheckpointFunction

from fvjp._torch.graph.node import is_constant, substituted
from fvjp._torch.graph.places import refusal
from fvjp._torch.recording.layouts import Layout
from fvjp._torch.recording.stand_in import StandIn, Unsized
from fvjp._torch.recording.views import selected

if TYPE_CHECKING:
    from fvjp._torch.recording.recorder import Recorder

_OVERRIDES: dict[Any, Callable[..., Any]] = {}


class Overrides(TorchFunctionMode):
    """Its presence also keeps `torch.nn`'s transformer layers off their fused path."""

    def __init__(self, recorder: "Recorder") -> None:
        super().__init__()
        self._recorder = recorder
        self.is_autocast = False
        """Whether autocast is on for the call in progress. Its ops can no longer tell."""

    def __torch_function__(
        self, function: Any, types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        self.is_autocast = torch.is_autocast_enabled("cpu")
        weights = self._recorder.weights
        if args and id(args[0]) in weights:
            args = (weights[id(args[0])], *args[1:])
        if override := _OVERRIDES.get(function):
            return override(self._recorder, function, *args, **(kwargs or {}))
        return function(*args, **(kwargs or {}))


def _overrides(*functions: Any) -> Callable[[Callable[..., Any]], None]:
    return lambda override: _OVERRIDES.update(dict.fromkeys(functions, override))


@_overrides(torch._C._set_grad_enabled)
def _(recorder: "Recorder", function: Any, is_enabled: bool) -> None:
    """A reentrant checkpoint runs without gradients, and again later. Here it runs once, with."""
    recorder.functions.watch()
    frame: Any = sys._getframe(2)
    while frame.f_globals is vars(torch.autograd.grad_mode):
        frame = frame.f_back
    if frame.f_code is CheckpointFunction.forward.__code__:
        is_enabled = bool(frame.f_locals["ctx"].next_functions)
    function(is_enabled)


@_overrides(torch.Tensor.backward, torch.autograd.backward, torch.autograd.grad)
def _(recorder: "Recorder", function: Any, *args: Any, **kwargs: Any) -> None:
    raise refusal(
        f"`{function.__name__}` runs autograd inside the module.",
        "Take that derivative outside, with `fvjp.grad`.",
    )


@_overrides(torch.Tensor.tolist, torch.Tensor.numpy)
def _(recorder: "Recorder", function: Any, tensor: torch.Tensor, **kwargs: Any) -> Any:
    if isinstance(tensor, StandIn):
        return getattr(tensor, function.__name__)(**kwargs)
    with torch._C._DisableTorchDispatch():
        return function(tensor, **kwargs)


def _is_traced_position(item: Any) -> bool:
    is_integer = isinstance(item, StandIn) and item.dtype in (torch.int64, torch.int32)
    return is_integer and item.ndim == 0 and not is_constant(item.node)


@_overrides(torch.Tensor.__getitem__, torch.Tensor.__setitem__)
def _(recorder: "Recorder", function: Any, x: torch.Tensor, key: Any, *value: Any) -> Any:
    """PyTorch would make a Python int of a 0-d index."""
    items = list(key) if type(key) is tuple else [key]
    while any(map(_is_traced_position, items)):
        at = [*map(_is_traced_position, items)].index(True)
        spare = x.ndim - sum(_dims_taken(item, 0) for item in items)
        dim = sum(_dims_taken(item, spare) for item in items[:at])
        base = recorder.adopt(x)
        recorder.functions.settle_result(base)
        cell = base.cell if torch.is_grad_enabled() else base.cell.detach()
        cell = selected(cell, dim, items.pop(at).node)
        x, key = StandIn(recorder, cell, Layout.of(base.select(dim, 0))), tuple(items)
    return function(x, key, *value)


def _dims_taken(item: Any, by_ellipsis: int) -> int:
    if isinstance(item, torch.Tensor) and item.dtype in (torch.bool, torch.uint8):
        return item.ndim
    return by_ellipsis if item is ... else 0 if item is None or isinstance(item, bool) else 1


@_overrides(torch.tensor, torch.as_tensor)
def _(recorder: "Recorder", function: Any, data: Any = None, *args: Any, **kwargs: Any) -> Any:
    """PyTorch would make Python numbers of the tensors in a list."""
    inside: list[StandIn] = []
    substituted(inside.append, data, StandIn)
    if not inside or (function is torch.as_tensor and isinstance(data, torch.Tensor)):
        return function(data, *args, **kwargs)

    def stacked(part: Any) -> torch.Tensor:
        if isinstance(part, list | tuple):
            return torch.stack([*map(stacked, part)])
        return part.reshape(()) if isinstance(part, torch.Tensor) else torch.tensor(part)

    whole = data if isinstance(data, torch.Tensor) else stacked(data)
    return whole.detach().to(kwargs.get("dtype") or (*args, whole.dtype)[0], copy=True)


@_overrides(torch.full, torch.full_like, torch.Tensor.new_full)
def _(recorder: "Recorder", function: Any, *args: Any, **kwargs: Any) -> Any:
    """PyTorch would make a Python number of the fill."""
    fill = kwargs.get("fill_value", args[-1] if args else None)
    if not isinstance(fill, StandIn) or len(args) + ("fill_value" in kwargs) < 2:
        return function(*args, **kwargs)
    with torch._C._DisableTorchDispatch():
        zero = torch.zeros((), dtype=fill.dtype).item()
    if "fill_value" in kwargs:
        return function(*args, **{**kwargs, "fill_value": zero}).copy_(fill.detach())
    return function(*args[:-1], zero, **kwargs).copy_(fill.detach())


@_overrides(torch.nn.functional.ctc_loss)
def _(recorder: "Recorder", function: Any, *args: Any, **kwargs: Any) -> Any:
    """Labels that a traced mask has selected go back into padded rows."""
    log_probs, labels, frames, lengths = args
    if isinstance(labels, Unsized):
        lengths = torch.as_tensor(lengths)
        cause = "ctc_loss: target_lengths must add up to the number of targets."
        recorder.knowledge.assume((lengths.sum() == labels.count).node, True, cause)
        # No target that is longer than the frames has an alignment, whatever its length.
        width = min(len(labels.padded), len(log_probs) + 1)
        places = (lengths.cumsum(0) - lengths)[:, None] + torch.arange(width)
        labels = labels.padded[places.clamp(max=len(labels.padded) - 1)]
        lengths = lengths.clamp(max=width)
    return function(log_probs, labels, frames, lengths, **kwargs)


@_overrides(torch.nn.functional.linear_cross_entropy)
def _(recorder: "Recorder", function: Any, *args: Any, **kwargs: Any) -> Any:
    """Its options say how to go through the logits in chunks, which fvjp does in its own way."""
    return function(*args, **{**kwargs, "options": None})


def keep_averages_traced(copy: torch.nn.Module) -> None:
    """With `momentum=None`, batch norm would make a Python number of its count of batches."""

    def before(norm: Any, args: Any) -> None:
        norm.momentum = 1 / (norm.num_batches_tracked + 1).to(norm.running_mean.dtype)

    def after(norm: Any, args: Any, result: Any) -> None:
        norm.momentum = None

    for norm in copy.modules():
        is_norm = isinstance(norm, torch.nn.modules.batchnorm._BatchNorm)
        if is_norm and norm.momentum is None and norm.num_batches_tracked is not None:
            norm.register_forward_pre_hook(before)
            norm.register_forward_hook(after)


@_overrides(torch.nn.functional.batch_norm)
def _(recorder: "Recorder", function: Any, x: torch.Tensor, *statistics: Any, **kwargs: Any) -> Any:
    momentum = kwargs["momentum"]
    if not isinstance(momentum, StandIn) or statistics[0] is None:
        return function(x, *statistics, **kwargs)
    latest = [each.clone() for each in statistics]
    y = function(x, *latest, **{**kwargs, "momentum": 1.0})
    for running, new in zip(statistics, latest):
        running.lerp_(new, momentum)
    return y
