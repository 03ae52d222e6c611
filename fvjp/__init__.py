"""PyTorch's ops on JAX, each with a hand-written backward rule."""

# Type checkers take `x as x` and `*` to mean that a name is exported.
# ruff: noqa: F403, I001

import typing as _typing

from fvjp._core import rule as rule
from fvjp._functions import *
from fvjp._tensor import Tensor as Tensor, tensor as tensor
from fvjp._tensor.dtypes import *
from fvjp._tensor.ranges import finfo as finfo, iinfo as iinfo
from fvjp._tensor.refusals import missing as _missing
from fvjp._torch import (
    ConversionError as ConversionError,
    ConvertedModule as ConvertedModule,
    from_torch as from_torch,
)
from fvjp._transforms import (
    checked as checked,
    cond as cond,
    grad as grad,
    jvp as jvp,
    value_and_grad as value_and_grad,
    vjp as vjp,
)
from fvjp import check as check, fft as fft, init as init, linalg as linalg, special as special
from fvjp.check import compare as compare
from fvjp.train import TrainState as TrainState, TrainStep as TrainStep, train_step as train_step
from fvjp.weights import (
    from_state_dict as from_state_dict,
    load as load,
    save as save,
    to_state_dict as to_state_dict,
)

if not _typing.TYPE_CHECKING:  # Or a type checker would allow every name.

    def __getattr__(name: str) -> _typing.NoReturn:
        raise _missing("module 'fvjp'", name, has_pure_form=False)
