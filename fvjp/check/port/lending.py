"""Lends the port's arrays to the original, with no copy of a large model's weights."""

import inspect
from typing import Any

from fvjp.check.port.original import (
    REFUSALS,
    Original,
    before_each_module,
    buffers_restored,
    shared,
    tensors_in,
)

SMALL = 1 << 16
"""An array of at most this many entries is always copied."""


class Lender:
    """Runs the original once, to learn its submodules and whether it writes to its arguments."""

    def __init__(self, original: Original) -> None:
        self.original, self.paths = original, dict[Any, str]()
        """Each module under those that the original calls, with its path."""
        self._copies = False
        try:
            self._rehearse()
        except REFUSALS:
            self._copies = True
            self._rehearse()

    def tensors(self, jitter: float = 0) -> tuple[list[Any], list[Any]]:
        """The float arguments as leaves of autograd, and as the original is to get them."""
        import torch

        def lent(x: Any) -> Any:
            # A model with submodules is disturbed at their results instead.
            if jitter and (x.numel() <= SMALL or not self.paths):
                return jittered(x, jitter)
            return x.clone() if self._copies or x.numel() <= SMALL else x

        leaves = [shared(x).requires_grad_() for x in self.original.arguments.floats]
        with torch.enable_grad():
            return leaves, [*map(lent, leaves)]

    def _rehearse(self) -> None:
        leaves, floats = self.tensors()
        with buffers_restored(), before_each_module(self._add), _refusing_writes(leaves):
            self.original(floats, self.original.arguments.fixed)

    def _add(self, module: Any) -> None:
        import torch

        if module in self.paths:
            return
        # A model whose `forward` is called directly passes no hook, but is on the stack.
        frame, outermost = inspect.currentframe(), module
        while frame and frame.f_code is not Lender._rehearse.__code__:
            owner = frame.f_locals.get("self")
            outermost = owner if isinstance(owner, torch.nn.Module) else outermost
            frame = frame.f_back
        self.paths = {each: path for path, each in outermost.named_modules()} | self.paths


def _refusing_writes(tensors: list[Any]) -> Any:
    """A mode that raises before an op writes to the memory of these tensors."""
    from torch.utils._python_dispatch import TorchDispatchMode

    lent = {x.untyped_storage().data_ptr() for x in tensors if x.numel()}

    class Mode(TorchDispatchMode):
        def __torch_dispatch__(
            self, op: Any, types: Any, args: Any = (), kwargs: Any = None
        ) -> Any:
            declared, kwargs = op._schema.arguments, kwargs or {}
            given = dict(zip((each.name for each in declared), args)) | kwargs
            written = [given.get(each.name) for each in declared if each.is_write]
            if any(x.untyped_storage().data_ptr() in lent for x in tensors_in(written)):
                raise RuntimeError("an argument is written to")
            return op(*args, **kwargs)

    return Mode()


def jittered(x: Any, jitter: float) -> Any:
    """Each entry moved by up to `jitter` of itself, or by two roundings if that is more."""
    import torch

    size = max(jitter, 2 * torch.finfo(x.dtype).eps)
    generator = torch.Generator().manual_seed(x.numel())
    noise = torch.empty_like(x, device="cpu").uniform_(-size, size, generator=generator)
    return x + noise.to(x.device).mul_(x.detach())
