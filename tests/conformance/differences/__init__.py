"""Where fvjp leaves PyTorch on purpose. Each module of this package has a `TABLE` of such cases."""

import importlib
import pkgutil
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from tests.conformance.calls import Call
from tests.oracles import oracle


@dataclass(frozen=True)
class Difference:
    name: str
    reason: str
    applies: Callable[[Call], bool]
    intended: Callable[[Call], Callable] | None
    """The function, in PyTorch, that fvjp must match. Where it raises, fvjp must refuse."""
    adapt: Callable[[dict], dict] = dict
    """The keywords for fvjp, given PyTorch's."""
    rounded: Callable = np.round
    """Puts an input onto ties."""
    compiled: bool = True
    """Whether fvjp runs under `jit`."""


def among(*ops):
    return lambda call: call.op in ops


def spelled(call):
    return oracle(call.op)


def refusal(call):
    def refuse(*args, **kwargs):
        raise ValueError

    return refuse


DIFFERENCES = [
    difference
    for module in pkgutil.iter_modules(__path__)
    for difference in importlib.import_module(f"{__name__}.{module.name}").TABLE
]


def difference_for(call):
    return next((difference for difference in DIFFERENCES if difference.applies(call)), None)
