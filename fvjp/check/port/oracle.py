"""A PyTorch function as the reference."""

from collections.abc import Callable
from typing import Any

import jax
import numpy as np

from fvjp._core.box import Box
from fvjp.check.trace.arguments import Arguments, describe, is_array
from fvjp.check.trace.points import Point, Result, join
from fvjp.check.trace.subject import Subject


class TorchOracle:
    """Runs `function` on a point's inputs, in float64 if it takes that."""

    def __init__(
        self, function: Callable[..., Any], arguments: Arguments, subject: Subject, example: Point
    ) -> None:
        import torch

        self.torch, self.function = torch, function
        self.arguments, self.subject = arguments, subject
        self.dtypes = [torch.float64] * subject.count
        try:
            results = self._call(example)[1]
        except RuntimeError:  # A module's weights are not float64.
            self.dtypes = [getattr(torch, dtype.name) for dtype in subject.inputs.dtypes]
            try:
                results = self._call(example)[1]
            except RuntimeError as error:
                raise ValueError(f"the PyTorch function raised {describe(error)}") from error
        self.shapes = [tuple(y.shape) for y in results]

    def _tensor(self, leaf: Any) -> Any:
        if isinstance(leaf, Box):
            return self._tensor(leaf.data)
        if not is_array(leaf) or jax.dtypes.issubdtype(leaf.dtype, jax.dtypes.prng_key):
            return leaf
        tensor = self.torch.tensor(np.asarray(leaf))
        return tensor.long() if tensor.dtype == self.torch.int32 else tensor

    def _call(self, point: Point) -> tuple[list[Any], list[Any]]:
        torch = self.torch
        inputs = [
            torch.tensor(x, dtype=dtype, requires_grad=True)
            for x, dtype in zip(self.subject.inputs.split(point.x), self.dtypes)
        ]
        with torch.enable_grad():
            # Clones, since PyTorch code may work in place.
            args = self.arguments.rebuild([x.clone() for x in inputs], point.fixed)
            args = jax.tree.map(self._tensor, args, is_leaf=lambda leaf: isinstance(leaf, Box))
            # JAX's order for dicts, and PyTorch's for its own named results.
            results = torch.utils._pytree.tree_leaves(jax.tree.leaves(self.function(*args)))
        return inputs, [y for y in results if torch.is_tensor(y) and y.is_floating_point()]

    def __call__(self, point: Point) -> Result:
        try:
            inputs, results = self._call(point)
        except (RuntimeError, ValueError):  # PyTorch refuses what is outside its domain.
            return Result(np.full_like(point.cotangent, np.nan), np.full_like(point.x, np.nan))
        cotangents = self.subject.outputs.split(point.cotangent)
        live = [(y, y.new_tensor(g)) for y, g in zip(results, cotangents) if y.requires_grad]
        gradients = [self.torch.zeros_like(x) for x in inputs]
        if live:
            outputs, pulled = zip(*live)
            gradients = self.torch.autograd.grad(outputs, inputs, pulled, materialize_grads=True)
        return Result(
            *(join([t.detach().double().cpu() for t in ts]) for ts in (results, gradients))
        )
