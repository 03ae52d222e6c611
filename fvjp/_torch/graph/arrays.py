"""Between PyTorch's tensors and dtypes and JAX's."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import torch
from jax import Array

from fvjp._core import DType, has_na, require_fit

_BITS = {1: (torch.uint8, np.uint8), 2: (torch.int16, np.int16)}
"""By size, integers that carry the floats which PyTorch does not hand to NumPy."""


@contextmanager
def unrecorded() -> Iterator[None]:
    """Let this thread's calls of PyTorch compute as they usually do."""
    with (
        torch._C._DisableTorchDispatch(),
        torch._C.DisableTorchFunction(),
        torch._C._DisableAutocast(),
        torch._C._DisableFuncTorch(),
    ):
        yield


def _same_dtype(dtype: torch.dtype) -> np.dtype[Any]:
    return jnp.dtype(str(dtype).removeprefix("torch."))


def jax_dtype(dtype: torch.dtype) -> np.dtype[Any]:
    """Of 32 bits in place of 64, unless `jax_enable_x64` is on."""
    return np.dtype(jax.dtypes.canonicalize_dtype(_same_dtype(dtype)))


def torch_dtype(dtype: DType) -> torch.dtype:
    return torch.int64 if has_na(dtype) else getattr(torch, np.dtype(dtype).name)


def to_numpy(tensor: torch.Tensor, name: str) -> np.ndarray[Any, Any]:
    """In JAX's widths. It may share the tensor's memory."""
    with unrecorded():
        tensor = tensor.detach()
        if tensor.is_floating_point() and tensor.element_size() in _BITS:
            bits = tensor.view(_BITS[tensor.element_size()][0])
            return bits.numpy(force=True).view(_same_dtype(tensor.dtype))
        values = tensor.numpy(force=True)
    require_fit(values, name)
    return values.astype(jax_dtype(tensor.dtype), copy=False)


def to_array(tensor: torch.Tensor, name: str) -> Array:
    """A copy, which is complete when this returns."""
    return jnp.array(to_numpy(tensor, name)).block_until_ready()


def to_tensor(array: Any, dtype: torch.dtype) -> torch.Tensor:
    """A copy."""
    values = np.array(array)
    with unrecorded():
        if jnp.issubdtype(values.dtype, jnp.floating) and values.itemsize in _BITS:
            bits = torch.from_numpy(values.view(_BITS[values.itemsize][1]))
            return bits.view(torch_dtype(values.dtype)).to(dtype)
        return torch.from_numpy(values).to(dtype)
