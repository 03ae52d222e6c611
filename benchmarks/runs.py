"""Runs, sizes and checks each library's version of a workload."""

import time
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import torch
from jax.extend.core import Literal

from benchmarks.workload import Version, Workload


def cotangent(shape: tuple[int, ...]) -> Any:
    if not shape:
        return np.ones((), np.float32)
    return np.random.default_rng(1).standard_normal(shape, np.float32)


def to_jax(tree: Any, dtype: str) -> Any:
    return jax.tree.map(lambda x: jnp.asarray(x, dtype if x.dtype.kind == "f" else None), tree)


def to_torch(tree: Any, dtype: str) -> Any:
    """Tensors on the kind of device that JAX uses."""
    device = "cpu" if jax.default_backend() == "cpu" else "cuda"

    def convert(x: Any) -> Any:
        wanted = getattr(torch, dtype) if x.dtype.kind == "f" else torch.int64
        return torch.tensor(x, dtype=wanted, device=device)

    return jax.tree.map(convert, tree)


def wait_for_torch() -> None:
    if jax.default_backend() != "cpu":
        torch.cuda.synchronize()


def forward_and_backward(function: Callable[..., Any]) -> Any:
    """The cotangent is an argument and the result is returned, so that XLA can fold neither."""

    def step(varied: Any, fixed: Any, g: jax.Array) -> Any:
        y, pullback = jax.vjp(lambda *xs: function(*xs, *fixed), *varied)
        return y, pullback(g.astype(y.dtype))

    return jax.jit(step)


class JaxRun:
    """A version compiled by JAX. Calling it runs the forward and the backward pass."""

    def __init__(self, version: Version, dtype: str, result_shape: tuple[int, ...]) -> None:
        self._version = version
        self._args = to_jax((version.varied, version.fixed, cotangent(result_shape)), dtype)
        jax.clear_caches()  # Or an op traced for an earlier workload would compile sooner.
        start = time.perf_counter()
        self._compiled = forward_and_backward(version.function).lower(*self._args).compile()
        self.compile_seconds = time.perf_counter() - start
        self.temporary_bytes = self._compiled.memory_analysis().temp_size_in_bytes

    def __call__(self) -> Any:
        return jax.block_until_ready(self._compiled(*self._args))

    def results(self) -> list[Any]:
        y, grads = jax.device_get(self())
        return jax.tree.leaves((y, self._version.restore(grads)))

    def saved_bytes(self) -> int:
        """What the forward pass hands to the backward pass, inputs included."""

        def pullback(varied: Any, fixed: Any) -> Any:
            return jax.vjp(lambda *xs: self._version.function(*xs, *fixed), *varied)[1]

        saved = jax.make_jaxpr(pullback)(*self._args[:2]).jaxpr.outvars
        distinct = {var for var in saved if not isinstance(var, Literal)}
        return sum(var.aval.size * var.aval.dtype.itemsize for var in distinct)

    def least_bytes_moved(self) -> int:
        """Each argument read once, and the result and each gradient written once."""
        varied, _, g = self._args
        return sum(x.nbytes for x in jax.tree.leaves((self._args, varied, g)))


class TorchRun:
    """A version run by PyTorch, eagerly."""

    def __init__(self, version: Version, dtype: str) -> None:
        self._function = version.function
        self._args = to_torch((*version.varied, *version.fixed), dtype)
        self._varied = [
            x.requires_grad_() for x in jax.tree.leaves(self._args[: len(version.varied)])
        ]
        storages: dict[int, int] = {}

        def note(x: Any) -> Any:
            storages[x.untyped_storage().data_ptr()] = x.untyped_storage().nbytes()
            return x.detach()

        with torch.autograd.graph.saved_tensors_hooks(note, lambda x: x):
            y = self._function(*self._args)
        self.saved_bytes = sum(storages.values())
        self.result_shape = tuple(y.shape)
        self._g = to_torch(cotangent(self.result_shape), dtype)
        grads = torch.autograd.grad(y, self._varied, self._g)
        self.results = [x.double().numpy(force=True) for x in (y, *grads)]

    def __call__(self) -> Any:
        y = self._function(*self._args)
        grads = torch.autograd.grad(y, self._varied, self._g)
        wait_for_torch()
        return y, grads


class WrongResult(Exception):
    """A version that computes something else must not be timed."""


def check(name: str, got: list[Any], wanted: list[Any], tolerance: float) -> None:
    error = relative_error(got, wanted)
    if not error <= tolerance:
        raise WrongResult(f"{name} is off by {error:.2g}, and {tolerance:.2g} is allowed")


def relative_error(got: list[Any], wanted: list[Any]) -> float:
    """The worst over the arrays, each in its own Euclidean norm. NaN if any is NaN."""
    if [a.shape for a in got] != [b.shape for b in wanted]:
        return np.inf
    errors = [_norm(a.astype(b.dtype) - b) / _norm(b) for a, b in zip(got, wanted)]
    return float(np.max(errors))


def _norm(x: Any) -> Any:
    # Not `linalg.norm`, which would start BLAS's threads: a third pool that spins.
    return np.sqrt(np.square(x).sum())


def _check_rounded(who: str, got: Any, pytorchs: Any, workload: Workload, dtype: str) -> None:
    """Hold a half-precision run to twice PyTorch's own error against float32."""
    varied, fixed = jax.tree.map(
        lambda x: x.astype(dtype).astype(x.dtype) if x.dtype.kind == "f" else x,
        (workload.torch.varied, workload.torch.fixed),
    )
    exact = TorchRun(replace(workload.torch, varied=varied, fixed=fixed), "float32").results
    if workload.has_relus:  # So many flip that each library's gradients are off by chance amounts.
        got, pytorchs, exact = got[:1], pytorchs[:1], exact[:1]
    check(who, got, exact, 2 * (relative_error(pytorchs, exact) + float(jnp.finfo(dtype).eps)))


def checked_runs(
    workload: Workload, dtype: str, libraries: tuple[str, ...] = ("fvjp", "jax")
) -> tuple[dict[str, JaxRun], TorchRun]:
    """The versions, compiled and warm, once their results have been found to agree."""
    pytorch = TorchRun(workload.torch, dtype)
    runs = {
        name: JaxRun(getattr(workload, name), dtype, pytorch.result_shape) for name in libraries
    }
    for name, run in runs.items():
        who, got = f"{name} at {workload.size}", run.results()
        if dtype != "bfloat16":
            check(who, got, pytorch.results, workload.tolerance)
        elif name == "fvjp":
            # Plain JAX accumulates in bfloat16 where PyTorch does not, so it is held to nothing.
            _check_rounded(who, got, pytorch.results, workload, dtype)
    return runs, pytorch
