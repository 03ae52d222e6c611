"""The type stubs. An op's body takes arrays; its callers may also give Tensors and numbers."""

import inspect
from collections.abc import Iterator, Sequence
from types import NoneType
from typing import Any, Literal

from jax import Array

from fvjp import _functions
from fvjp._core import OPS
from fvjp._ops.extrema import Selected
from fvjp._tensor.methods import OpMethods
from tools.signatures import Source, signature_of, spelled

Variants = list[tuple[dict[str, Any], Any]]

_WITH_STATISTICS = tuple[Array, Array, Array]
_EXTREME: Variants = [
    ({"dim": NoneType}, Array),
    ({"dim": int | Sequence[int]}, Selected),
    ({"dim": Array}, Array),
    ({}, Any),
]
_POOL: Variants = [
    ({"return_indices": Literal[False]}, Array),
    ({"return_indices": Literal[True]}, tuple[Array, Array]),
    ({}, Any),
]
VARIANTS: dict[str, Variants] = {
    **dict.fromkeys(["max", "min"], _EXTREME),
    **dict.fromkeys(["max_pool1d", "max_pool2d", "max_pool3d", "adaptive_max_pool2d"], _POOL),
    "where": [({"input": NoneType, "other": NoneType}, tuple[Array, ...]), ({}, Array)],
    "batch_norm": [
        ({"training": Literal[False]}, Array),
        ({"running_mean": NoneType}, Array),
        ({"running_mean": Array, "training": Literal[True]}, _WITH_STATISTICS),
        ({}, Any),
    ],
    "instance_norm": [
        ({"running_mean": NoneType}, Array),
        ({"running_mean": Array, "use_input_stats": Literal[True]}, _WITH_STATISTICS),
        ({"use_input_stats": Literal[False]}, Array),
        ({}, Any),
    ],
}
"""For ops whose result's type depends on an argument: narrowed parameters and the result.

A type checker takes the first that fits, so the one for the defaults comes first.
"""

_HEADER = """\
# Written by `python -m tools.generate` from the ops' annotations. Do not edit.
# fmt: off
# ruff: noqa
# mypy: disable-error-code="overload-overlap, overload-cannot-match"
from collections.abc import Sequence
from types import EllipsisType
from typing import Any, Generic, Literal, NamedTuple, TypeVar, overload

from jax import Array

from fvjp._core import Box, DType
from fvjp._ops.creation import Device
from fvjp._tensor.operand import Operand, Plain
from fvjp._tensor.pytree import Tensor
"""
_SELECTED = """
_T = TypeVar("_T")

class _Selected(NamedTuple, Generic[_T]):
    values: _T
    indices: _T
"""


def _signatures(name: str, given: str, returned: str) -> Iterator[inspect.Signature]:
    signature = signature_of(OPS[name])
    for narrowed, result in VARIANTS.get(name, [({}, signature.return_annotation)]):
        parameters = [
            p.replace(
                annotation=spelled(narrowed.get(p.name, p.annotation), given),
                default=Source("...")
                if p.name in narrowed and p.default is not p.empty
                else p.default,
            )
            for p in signature.parameters.values()
        ]
        yield inspect.Signature(parameters, return_annotation=spelled(result, returned))


def _definitions(name: str, signatures: list[inspect.Signature]) -> list[str]:
    decorators = ["@overload"] * (len(signatures) > 1)
    return [line for s in signatures for line in (*decorators, f"def {name}{s}: ...")]


def functions() -> str:
    """Arrays give arrays, and a Tensor among the arguments gives Tensors."""
    lines = []
    for name in sorted(OPS.keys() & vars(_functions).keys()):
        signatures = [*_signatures(name, "Plain", "Array")]
        if "Plain" in str(signatures[-1]):
            signatures += _signatures(name, "Operand", "Tensor")
        lines += ["", *_definitions(name, signatures)]
    return _HEADER + _SELECTED + "\n".join(lines) + "\n"


def methods() -> str:
    lines = []
    this = inspect.Parameter("self", inspect.Parameter.POSITIONAL_ONLY)
    for name, method in vars(OpMethods).items():
        if name in OPS:
            signatures = [
                s.replace(parameters=[this, *list(s.parameters.values())[1:]])
                for s in _signatures(name, "Operand", "Tensor")
            ]
            lines += ["@property"] * isinstance(method, property) + _definitions(name, signatures)
    body = "".join(f"    {line}\n" for line in lines)
    return f"{_HEADER}from fvjp._functions import _Selected\n\nclass OpMethods(Box):\n{body}"
