"""What the benchmark runs on, and the most that it can do."""

import os
import platform
import re
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import torch

import fvjp
from benchmarks.jax_runs import to_jax
from benchmarks.timing import in_turns
from benchmarks.torch_runs import to_torch, wait_for_torch

_MATRIX_SIDE = {"cpu": 1280, "gpu": 8192}
_STREAM_BYTES = {"cpu": 96 << 20, "gpu": 1 << 30}
"""Well past the last cache."""


@cache
def prepare() -> None:
    """Put the libraries on the same footing."""
    # Float32 is float32 for all three: on a GPU, JAX and cuDNN would otherwise use TF32.
    if jax.default_backend() != "cpu":
        jax.config.update("jax_default_matmul_precision", "highest")
        torch.backends.cudnn.allow_tf32 = False
    # The first program of a process pays for imports, which are no part of its compile time.
    jax.jit(jax.grad(fvjp.sin))(1.0)
    # glibc maps fresh pages for every large array until it has seen one as large freed, up to
    # 32 MB. A training process has, and a case must time the same alone as after the others.
    np.empty(31 << 20, np.uint8)


def describe() -> str:
    if jax.default_backend() == "cpu":
        device = f"{os.cpu_count()} cores of {_processor()}"
    else:
        device = jax.devices()[0].device_kind
    return f"{device}, JAX {jax.__version__}, PyTorch {torch.__version__.partition('+')[0]}"


def platform_name() -> str:
    return jax.default_backend()


def _processor() -> str:
    info = Path("/proc/cpuinfo")
    named = re.search(r"model name\s*: (.*)", info.read_text()) if info.exists() else None
    return named[1] if named else platform.machine()


@dataclass(frozen=True)
class Rates:
    """In a second."""

    flops: float
    bytes: float


def rates(dtype: str) -> Rates:
    """The better of JAX's and PyTorch's rate at a large matrix product, and a large copy's rate."""
    side, size = _MATRIX_SIDE[jax.default_backend()], _STREAM_BYTES[jax.default_backend()]
    matrix = np.random.default_rng(0).standard_normal((side, side), np.float32)
    ours, theirs = to_jax(matrix, dtype), to_torch(matrix, dtype)
    source = to_torch(np.ones(size // 4, np.float32), "float32")
    target = torch.empty_like(source)

    def product() -> None:
        torch.mm(theirs, theirs)
        wait_for_torch()

    def copy() -> None:
        target.copy_(source)
        wait_for_torch()

    # XLA's CPU backend reaches the bfloat16 rate only when asked for a float32 result.
    dot = jax.jit(partial(jnp.dot, preferred_element_type=jnp.float32))
    calls = {"jax": lambda: dot(ours, ours).block_until_ready(), "torch": product, "copy": copy}
    for call in calls.values():
        call()
    seconds = in_turns(calls, turns=5)
    return Rates(2 * side**3 / min(seconds["jax"], seconds["torch"]), 2 * size / seconds["copy"])
