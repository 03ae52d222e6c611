"""Finds what would make one call of a module differ from the next, other than its buffers."""

import dis
import random
import sys
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager
from functools import lru_cache
from types import CodeType, FrameType
from typing import Any, NamedTuple

import numpy as np
import torch

from fvjp._torch.graph.places import Place, describe, here, is_users, refusal
from fvjp._torch.recording.stand_in import StandIn

_LATE = 10**9
"""A step that lies past every warm-up and schedule."""
_GENERATORS = (random.Random, np.random.RandomState, np.random.Generator)


class Change(NamedTuple):
    holder: Any
    name: Any
    owner: str


class Snapshot:
    """What some modules, objects and containers hold, apart from their weights."""

    def __init__(self, module: torch.nn.Module, holders: list[Any]) -> None:
        self._paths: dict[int, str] = {}
        self._weights: dict[int, set[str]] = {}
        for path, each in module.named_modules():
            self._paths[id(each)] = describe(path, each)
            for table in (each._parameters, each._buffers):
                self._paths[id(table)], self._weights[id(table)] = self._paths[id(each)], set(table)
        self._before = [(each, self._contents(each)) for each in holders]

    def _contents(self, holder: Any) -> dict[Any, Any]:
        weights = self._weights.get(id(holder), ())
        return {name: x for name, x in _contents(holder).items() if name not in weights}

    def changes(self) -> list[Change]:
        found = []
        for holder, before in self._before:
            after = self._contents(holder)
            names = [
                n for n in {**before, **after} if not _same(before.get(n, ...), after.get(n, ...))
            ]
            owner = self._paths.get(id(holder), f"a {type(holder).__name__} in the module")
            found += [Change(holder, name, owner) for name in names]
        return found

    def generators(self) -> list[Any]:
        held = (value for _, before in self._before for value in before.values())
        return [value for value in held if isinstance(value, _GENERATORS)]


def _contents(holder: Any) -> dict[Any, Any]:
    if isinstance(holder, StandIn):
        return {"its values": holder.cell.read()}
    if isinstance(holder, dict):
        return dict(holder)
    if isinstance(holder, list | tuple | set | deque):
        return dict(enumerate(holder))
    return {**getattr(holder, "__dict__", {})}


def _same(before: Any, after: Any) -> bool:
    return before is after or (type(before) is type(after) in (int, float, str) and before == after)


def advance_counters(changes: list[Change]) -> bool:
    """Move each Python int that a module counts with far ahead. Whether there is one."""
    counters = [
        change
        for change in changes
        if isinstance(change.holder, torch.nn.Module)
        and type(vars(change.holder).get(change.name)) is int
    ]
    for holder, name, _ in counters:
        vars(holder)[name] = _LATE
    return bool(counters)


def reaches_outside(frame: FrameType) -> bool:
    """Whether a function names random numbers, or assigns to a variable that outlives its call."""
    code = frame.f_code
    named = [*frame.f_locals.values(), *map(frame.f_globals.get, code.co_names)]
    return (
        _assigns_outside(code)
        or "random" in code.co_names
        or any(type(x) in _GENERATORS for x in named)
    )


@lru_cache(2**10)
def _assigns_outside(code: CodeType) -> bool:
    return any(
        each.opname == "STORE_GLOBAL"
        or (each.opname == "STORE_DEREF" and each.argval in code.co_freevars)
        for each in dis.get_instructions(code)
    )


def generator_states(held: list[Any]) -> list[Any]:
    """Of Python's and NumPy's random numbers, and PyTorch's seed."""

    def state(generator: Any) -> Any:
        if isinstance(generator, np.random.Generator):
            return repr(generator.bit_generator.state)
        if hasattr(generator, "getstate"):
            return generator.getstate()
        _, words, *position = generator.get_state()
        return words.tobytes(), position

    return [*map(state, [random, np.random, *held]), torch.initial_seed()]


@contextmanager
def refusing_host_draws(held: list[Any]) -> Iterator[None]:
    """Refuse a block that draws from Python's or NumPy's generators, or seeds PyTorch's.

    Another thread may move these too, so it takes a function in this one that names them.
    """
    frames: dict[CodeType, tuple[dict[str, Any], Any, str]] = {}

    def note(frame: FrameType, event: str, _: Any) -> None:
        if event == "call" and frame.f_code not in frames and is_users(frame.f_globals):
            frames[frame.f_code] = frame.f_globals, frame.f_locals.get("self"), here().module

    before, profiler = generator_states(held), sys.getprofile()
    sys.setprofile(note)
    try:
        yield
    finally:
        sys.setprofile(profiler)
    has_moved = generator_states(held) != before
    for code, (names, owner, module) in frames.items():
        if line := _draws_at(code, names, owner, has_moved):
            raise refusal(
                "This draws from Python's or NumPy's random numbers, or seeds PyTorch's. A "
                "compiled program would repeat one draw at every step.",
                "Draw with PyTorch, such as `torch.rand`, and leave the seed to `key`. Or turn "
                "the feature off, such as `mask_time_prob` in a transformers config.",
                Place(module, code.co_filename, line),
            )


def _draws_at(code: CodeType, names: dict[str, Any], owner: Any, has_moved: bool) -> int | None:
    for instruction in dis.get_instructions(code):
        name = instruction.argval if instruction.opname.startswith("LOAD") else None
        if isinstance(name, str):
            value = names.get(name, getattr(owner, "__dict__", {}).get(name))
            is_generator = name == "random" or isinstance(
                getattr(value, "__self__", value), _GENERATORS
            )
            if name == "manual_seed" or (has_moved and (is_generator or value is random)):
                return instruction.positions and instruction.positions.lineno
    return None
