"""Runs the contestants that are written in PyTorch. `way` is one of `PYTORCHS`."""

from collections.abc import Callable
from functools import reduce
from typing import Any

import jax
import torch
import torch.nn.functional as F

from benchmarks.jax_runs import cotangent
from benchmarks.workload import Run

DEVICE = "cpu" if jax.default_backend() == "cpu" else "cuda"


def op_named(name: str) -> Any:
    return getattr(F, name, None) or reduce(getattr, name.split("."), torch)


def to_torch(tree: Any, dtype: str, channels_last: bool = False) -> Any:
    """Tensors on the kind of device that JAX uses, with the real floats in `dtype`."""

    def convert(array: Any) -> Any:
        wanted = {"f": getattr(torch, dtype), "i": torch.int64}.get(array.dtype.kind)
        x = torch.tensor(array, dtype=wanted, device=DEVICE)
        return x.to(memory_format=torch.channels_last) if channels_last and x.ndim == 4 else x

    return jax.tree.map(convert, tree)


def _to_numpy(tensors: Any) -> list[Any]:
    widened = (x.float() if x.dtype == torch.bfloat16 else x for x in tensors)
    return [x.numpy(force=True).copy() for x in widened]


def wait_for_torch() -> None:
    if DEVICE == "cuda":
        torch.cuda.synchronize()


def _prepared(function: Callable[..., Any], way: str) -> Callable[..., Any]:
    """Inductor keeps what it compiles on disk, so only a machine's first run waits long for it."""
    if way != "compiled":
        return function
    torch.compiler.reset()  # Past a few compilations of one function, Dynamo would run it eagerly.
    return torch.compile(function, dynamic=False)


def forward_and_backward(
    function: Callable[..., Any], varied: Any, fixed: Any, dtype: str, way: str, has_images: bool
) -> Run:
    channels_last = has_images and way != "eager"
    varied, fixed = to_torch((varied, fixed), dtype, channels_last)
    leaves = [x.requires_grad_() for x in jax.tree.leaves(varied)]
    prepared = _prepared(function, way)

    def forward() -> list[Any]:
        y = prepared(*varied, *fixed)
        return [*y] if isinstance(y, tuple | list) else [y]

    storages: dict[int, int] = {}

    def note(x: Any) -> Any:
        storages[x.untyped_storage().data_ptr()] = x.untyped_storage().nbytes()
        return x.detach()

    with torch.autograd.graph.saved_tensors_hooks(note, lambda x: x):
        shown = forward()
    g = to_torch([cotangent(y.shape, y.is_complex()) for y in shown], dtype, channels_last)

    def call() -> Any:
        y = forward()
        grads = torch.autograd.grad(y, leaves, g)
        wait_for_torch()
        return *y, *grads

    return Run(call, _to_numpy(call()), {"saved": sum(storages.values())})


def training_step(
    loss: Callable[[], Any], params: list[Any], dtype: str, way: str, **adamw: float
) -> Run:
    """With float32 `params`, a fused AdamW, and autocast for half precision."""
    optimizer = torch.optim.AdamW([x.requires_grad_() for x in params], **adamw, fused=True)
    prepared = _prepared(loss, way)

    def call() -> Any:
        optimizer.zero_grad()
        with torch.autocast(DEVICE, torch.bfloat16, enabled=dtype == "bfloat16"):
            value = prepared()
        value.backward()
        optimizer.step()
        wait_for_torch()
        return value

    return Run(call, _to_numpy([call(), *(optimizer.state[x]["exp_avg"] for x in params)]))


def inference(predict: Callable[[], Any], way: str) -> Run:
    prepared = _prepared(predict, way)

    @torch.inference_mode()
    def call() -> Any:
        y = prepared()
        wait_for_torch()
        return y

    return Run(call, _to_numpy([call()]))
