"""Where in a module an op is called, as read from Python's stack."""

import inspect
import itertools
import linecache
import sys
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from types import CodeType, FrameType
from typing import Any

import torch
import torch.utils.checkpoint

from fvjp._torch.errors import ConversionError

_MODULE_CALL = torch.nn.Module._call_impl.__code__
_CHECKPOINT = inspect.unwrap(torch.utils.checkpoint.checkpoint).__code__
_FUNCTION_CALL = torch.autograd.Function.apply.__code__
_PLUMBING = ("torch", "fvjp", "contextlib")
_PYTORCHS_LAYERS = ("torch.nn.", "torch.distributions.")

_serials = itertools.count()


@dataclass(frozen=True, slots=True)
class Place:
    module: str = ""
    """The submodule's path and class."""
    file: str = ""
    line: int = 0
    checkpoints: tuple[int, ...] = ()
    """A number for each call of `torch.utils.checkpoint` around it, from the outside in."""
    function_call: int | None = None
    """A number for the outermost `autograd.Function` whose forward is running."""
    serial: int = field(default_factory=_serials.__next__)
    """Grows with time."""

    def __str__(self) -> str:
        lines = [f"  in {self.module}"] if self.module else []
        if self.file:
            source = linecache.getline(self.file, self.line).strip()
            lines += [f"  at {self.file}:{self.line}", f"    {source}"]
        return "\n".join(lines).rstrip()


@dataclass
class _Run:
    paths: dict[int, str]
    """Of the submodules, by their `id`."""
    entry: FrameType
    calls: dict[FrameType, int] = field(default_factory=dict)
    callers: dict[CodeType, FrameType] = field(default_factory=dict)
    """A frame of each function of the user's that has led to an op."""
    refusals: list[ConversionError] = field(default_factory=list)

    def number(self, call: FrameType) -> int:
        return self.calls.setdefault(call, len(self.calls))


_run: ContextVar[_Run | None] = ContextVar("run", default=None)


def describe(path: str, module: torch.nn.Module) -> str:
    return f"{path or 'the module itself'} ({type(module).__name__})"


@contextmanager
def running(module: torch.nn.Module, entry: FrameType) -> Iterator[Collection[FrameType]]:
    """For a call of `module` from `entry`. A refusal comes out even if the module catches it.

    It gives a frame of each function of the user's that leads to an op.
    """
    run = _Run({id(each): describe(path, each) for path, each in module.named_modules()}, entry)
    token = _run.set(run)
    try:
        yield run.callers.values()
    except Exception as error:
        if isinstance(error, TypeError) and "StandIn" in str(error):
            error.add_note("A StandIn is a traced tensor. It cannot stand for a Python number.")
        if not run.refusals or error in run.refusals:
            raise
    finally:
        _run.reset(token)
    if run.refusals:
        raise run.refusals[0]


@contextmanager
def excused() -> Iterator[None]:
    """Forget the refusals of this block, for a caller that sees to them itself."""
    run = _run.get()
    assert run is not None
    count = len(run.refusals)
    try:
        yield
    finally:
        del run.refusals[count:]


def refusal(cause: str, remedy: str, place: Place | None = None) -> ConversionError:
    """The error to raise for what the module does at `place`, by default right now."""
    error = ConversionError(cause, place or here(), remedy)
    if run := _run.get():
        run.refusals.append(error)
    return error


def is_users(frame_globals: dict[str, Any]) -> bool:
    return frame_globals.get("__name__", "").partition(".")[0] not in _PLUMBING


def here() -> Place:
    """The innermost submodule, and the innermost line that is not PyTorch's, if there is one."""
    run = _run.get()
    if run is None:
        return Place()
    module, users, pytorchs, function_call = "", None, None, None
    checkpoints: list[int] = []
    frame: FrameType | None = sys._getframe(1)
    while frame is not None and frame is not run.entry:
        code = frame.f_code
        if code is _CHECKPOINT:
            checkpoints.insert(0, run.number(frame))
        elif code is _FUNCTION_CALL:
            if frame.f_locals["cls"] is not torch.utils.checkpoint.CheckpointFunction:
                function_call = run.number(frame)
        elif not module and (code is _MODULE_CALL or code.co_name == "forward"):
            module = run.paths.get(id(frame.f_locals.get("self")), "")
        if is_users(frame.f_globals):
            users = users or frame
            run.callers.setdefault(code, frame)
        elif pytorchs is None and frame.f_globals.get("__name__", "").startswith(_PYTORCHS_LAYERS):
            pytorchs = frame
        frame = frame.f_back
    source = users or pytorchs
    file, line = (source.f_code.co_filename, source.f_lineno) if source else ("", 0)
    return Place(module, file, line, tuple(checkpoints), function_call)
