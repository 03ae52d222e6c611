"""A PyTorch function as the reference at any point."""

from typing import Any

import numpy as np

from fvjp._jax import ClosedJaxpr
from fvjp.check.port.original import (
    REFUSALS,
    Original,
    buffers_restored,
    functions_in,
    pulled_back,
    to_numpy,
)
from fvjp.check.trace.arguments import describe, from_parts
from fvjp.check.trace.kinds import Kind
from fvjp.check.trace.points import Point, Result, join
from fvjp.check.trace.tracing import BrokenRule, Traced


class TorchOracle:
    """Runs the original on a point's inputs, in float64 if it takes that."""

    resolution = float(np.finfo(np.float32).eps)
    """Even then it may have float32 on the way, in a table that it closes over."""

    def __init__(self, against: Any, traced: Traced, example: Point) -> None:
        self._original, self._subject = Original(against, traced.arguments), traced.subject
        self._is_wide = True
        with buffers_restored():
            try:
                results = self._call(example)[1]
            except REFUSALS:  # It closes over weights that are not float64.
                self._is_wide = False
                try:
                    results = self._call(example)[1]
                except REFUSALS as error:
                    raise raised_in_pytorch(error) from error
        require_same_shapes(traced.subject.own, results)
        self.functions = functions_in(results)
        self.is_buffer = [self._original.is_buffer[i] for i in traced.arguments.leaves.owners]

    def __call__(self, point: Point, noise: Any = None) -> Result:
        with buffers_restored():
            try:
                inputs, results = self._call(point)
                cotangents = self._subject.outputs.split(point.cotangent)
                gradients = pulled_back(results, cotangents, inputs)
            except REFUSALS:
                return Result(np.full_like(point.cotangent, np.nan), np.full_like(point.x, np.nan))
        return Result(join([*map(to_numpy, results)]), join([*map(to_numpy, gradients)]))

    def _call(self, point: Point) -> tuple[list[Any], list[Any]]:
        import torch

        layout = self._subject.inputs
        dtypes = [torch.float64 if self._is_wide else getattr(torch, d.name) for d in layout.dtypes]
        inputs = [
            torch.tensor(x, dtype=dtype, requires_grad=True)
            for x, dtype in zip(layout.split(point.x), dtypes)
        ]
        with torch.enable_grad():
            # Clones, since PyTorch code may work in place.
            pairs = self._original.arguments.leaves.pairs
            floats = from_parts([x.clone() for x in inputs], pairs, torch.complex)
            return inputs, self._original(floats, point.fixed, self._is_wide)


def raised_in_pytorch(error: Exception) -> ValueError:
    return ValueError(f"the PyTorch function raised {describe(error)}")


def require_same_shapes(port: ClosedJaxpr, results: list[Any]) -> None:
    ours, theirs = [aval.shape for aval in port.out_avals], [tuple(y.shape) for y in results]
    if ours != theirs:
        raise BrokenRule(Kind.TYPE, f"It returns shapes {ours}, and PyTorch {theirs}.")
