# Written by `python -m tools.generate` from the ops' annotations. Do not edit.
# fmt: off
# ruff: noqa
# mypy: disable-error-code="overload-overlap, overload-cannot-match"
from collections.abc import Sequence
from types import EllipsisType
from typing import Any, Generic, Literal, NamedTuple, TypeVar, overload

from jax import Array

from fvjp._core import Box, DType
from fvjp._ops.creation.factories import Device
from fvjp._tensor.operand import Ints, Operand, Plain
from fvjp._tensor.pytree import Tensor
from fvjp._functions import _FloatParts, _Selected, _Range
from fvjp._core.errors import LinAlgError as LinAlgError

@overload
def matmul(input: Plain, other: Plain) -> Array: ...
@overload
def matmul(input: Operand, other: Operand) -> Tensor: ...
