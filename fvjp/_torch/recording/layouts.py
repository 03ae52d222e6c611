"""The shapes, dtypes, strides and aliases of an op's results, as PyTorch itself gives them."""

from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import Any, NamedTuple

import torch

from fvjp._torch.aten.schemas import Op, call, defaults
from fvjp._torch.graph.arrays import unrecorded
from fvjp._torch.graph.node import Spec, substituted

_CALLS_KEPT = 2**12
"""A model's layers repeat one another's calls, and PyTorch works out many shapes in Python."""


class Layout(NamedTuple):
    shape: tuple[int, ...]
    dtype: torch.dtype
    strides: tuple[int, ...]
    offset: int = 0

    @classmethod
    def of(cls, tensor: torch.Tensor) -> "Layout":
        with torch._C.DisableTorchFunction():
            return cls(tuple(tensor.shape), tensor.dtype, tensor.stride(), tensor.storage_offset())

    @classmethod
    def contiguous(cls, spec: Spec) -> "Layout":
        return cls(*spec, torch._prims_common.make_contiguous_strides_for(spec.shape))

    @property
    def spec(self) -> Spec:
        return Spec(self.shape, self.dtype)

    def zeros(self, device: str) -> torch.Tensor:
        extent = sum(max(size - 1, 0) * stride for size, stride in zip(self.shape, self.strides))
        storage = torch.zeros(self.offset + extent + 1, dtype=self.dtype, device=device)
        return storage.as_strided(self.shape, self.strides, self.offset)


class Result(NamedTuple):
    layout: Layout
    base: int | None
    """Which of the call's tensors this is a view of."""
    is_base: bool
    """Whether it is that very tensor."""
    is_conjugate: bool


Results = Result | list[Result]


def results_of(op: Op, args: tuple[Any, ...], known: Callable[[int], Any]) -> Results:
    """`args` has layouts for tensors. `known(i)` is the `i`th of them, if it is a constant."""
    if rule := _BY_HAND.get(str(op)):
        return rule(*args)
    try:
        return _without_values(op, args, repr(args), torch.get_default_dtype())
    except Exception:
        # Some ops have no kernel for shapes alone, or read the values of an index or a length.
        # For a call that is simply wrong, this raises the error that the module's author knows.
        pass
    return _run(op, args, "cpu", known)


@lru_cache(_CALLS_KEPT)
def _without_values(op: Op, args: tuple[Any, ...], *unequal: object) -> Results:
    """`unequal` tells apart calls that compare equal, as those with 1, 1.0 and True do."""
    return _run(op, args, "meta", lambda _: None)


def _run(op: Op, args: Sequence[Any], device: str, known: Callable[[int], Any]) -> Results:
    tensors: list[torch.Tensor] = []

    def made(layout: Layout) -> torch.Tensor:
        value = known(len(tensors))
        tensors.append(layout.zeros(device) if value is None else value.clone())
        return tensors[-1]

    def described(result: torch.Tensor) -> Result:
        base = next((i for i, x in enumerate(tensors) if torch._C._is_alias_of(result, x)), None)
        is_base = base is not None and result is tensors[base]
        return Result(Layout.of(result), base, is_base, result.is_conj() or result.is_neg())

    with unrecorded():
        values = [
            torch.device(device) if name == "device" else substituted(made, arg, Layout)
            for name, arg in zip(defaults(op), args)
        ]
        found = call(op, values)
        return described(found) if isinstance(found, torch.Tensor) else [*map(described, found)]


def _fresh(shape: tuple[int, ...], dtype: torch.dtype) -> Result:
    return Result(Layout.contiguous(Spec(shape, dtype)), None, False, False)


def _view(x: Layout, shape: tuple[int, ...]) -> Results:
    """A device's kernel may lay its result out otherwise than PyTorch's rule for shapes does, and
    a module may count on that. So a view is allowed wherever a reshape is."""
    found: Any = results_of(torch.ops.aten.reshape.default, (x, shape), lambda _: None)
    return found._replace(base=0, is_base=False)


def _ctc_loss(log_probs: Layout, *args: Any) -> Results:
    *_, reduction, _ = args
    return _fresh(() if reduction else log_probs.shape[1:-1], log_probs.dtype)


def _grouped_mm(x: Layout, weight: Layout, *_: Any) -> Results:
    return _fresh((x.shape[0], weight.shape[-1]), x.dtype)


def _cov(x: Layout, correction: int, *weights: Layout | None) -> Results:
    return _run(torch.ops.aten.cov.default, (x, 0, None, None), "cpu", lambda _: None)


def _lstsq(*args: Any) -> Results:
    """Which results are empty depends on the device's driver."""
    return _run(torch.ops.aten.linalg_lstsq.default, args, "cpu", lambda _: None)


_BY_HAND: dict[str, Callable[..., Results]] = {
    "aten.view.default": _view,
    "aten.ctc_loss.Tensor": _ctc_loss,
    "aten.ctc_loss.IntList": _ctc_loss,
    "aten._grouped_mm.default": _grouped_mm,
    "aten.cov.default": _cov,
    "aten.linalg_lstsq.default": _lstsq,
}
"""For the ops whose rule for shapes is wrong, or which have none and refuse tensors of zeros."""
