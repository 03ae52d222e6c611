"""The type stubs. An op's body takes arrays; its callers may also give Tensors and numbers."""

import inspect
from collections.abc import Iterator

from fvjp._core.registry import NAMED_RESULTS, Declaration, declared_in, methods
from tools.signatures import Source, signature_of, spelled

_HEADER = """\
# Written by `python -m tools.generate` from the ops' annotations. Do not edit.
# fmt: off
# ruff: noqa
# mypy: disable-error-code="overload-overlap, overload-cannot-match"
from collections.abc import Callable, Sequence
from types import EllipsisType
from typing import Any, Generic, Literal, NamedTuple, TypeVar, overload

from jax import Array

from fvjp._core import Box, DType
from fvjp._ops.creation.factories import Device
from fvjp._tensor.operand import Ints, Operand, Plain
from fvjp._tensor.pytree import Tensor
"""


def _named_results() -> str:
    """Each named tuple that an op returns, generic in the type of its tensors."""
    lines = ["", '_T = TypeVar("_T")']
    for result in NAMED_RESULTS:
        lines += ["", f"class _{result.__name__}(NamedTuple, Generic[_T]):"]
        lines += [f"    {field}: _T" for field in result._fields]
    return "\n".join(lines) + "\n"


def _importing_named_results() -> str:
    names = ", ".join(f"_{result.__name__}" for result in NAMED_RESULTS)
    return f"from fvjp._functions import {names}\n"


def _signatures(op: Declaration, given: str, returned: str) -> Iterator[inspect.Signature]:
    signature = signature_of(op.function)
    for narrowed, result in op.variants or [({}, signature.return_annotation)]:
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


def functions(namespace: str = "") -> str:
    """Arrays give arrays, and a Tensor among the arguments gives Tensors."""
    lines = []
    for name, op in sorted(declared_in(namespace).items()):
        signatures = [] if op.creates else [*_signatures(op, "Plain", "Array")]
        if op.creates or "Plain" in str(signatures[-1]):
            signatures += _signatures(op, "Operand", "Tensor")
        lines += ["", *_definitions(name, signatures)]
    results = _importing_named_results() if namespace else _named_results()
    if namespace == "linalg":
        results += "from fvjp._core.errors import LinAlgError as LinAlgError\n"
    return _HEADER + results + "\n".join(lines) + "\n"


def _as_method(op: Declaration, signature: inspect.Signature) -> inspect.Signature:
    _, *rest = signature.parameters.values()
    if op.method == "sizes":
        first, *others = (p.replace(kind=p.KEYWORD_ONLY) for p in rest)
        sizes = inspect.Parameter("sizes", first.VAR_POSITIONAL, annotation=Source("Ints"))
        rest = [sizes, first.replace(annotation=Source("Ints"), default=Source("...")), *others]
    this = inspect.Parameter("self", inspect.Parameter.POSITIONAL_ONLY)
    return signature.replace(parameters=[this, *rest])


def tensor_methods() -> str:
    lines = []
    for name, op in sorted(methods().items()):
        signatures = [_as_method(op, s) for s in _signatures(op, "Operand", "Tensor")]
        lines += ["@property"] * (op.method == "property") + _definitions(name, signatures)
    body = "".join(f"    {line}\n" for line in lines)
    return f"{_HEADER}{_importing_named_results()}\nclass OpMethods(Box):\n{body}"
