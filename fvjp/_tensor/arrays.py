"""From Python, NumPy and PyTorch to a JAX array."""

import sys
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from fvjp._core import (
    DEFAULT_FLOAT,
    Box,
    DType,
    as_dtype,
    complex_dtype,
    converted,
    is_complex,
    is_inexact,
    is_integer,
)
from fvjp._jax import is_traced
from fvjp._tensor.conversions import require_in_range


def from_torch(value: Any) -> Any:
    """A PyTorch tensor as a NumPy array, and anything else as it is."""
    torch = sys.modules.get("torch")
    if torch is None or not isinstance(value, torch.Tensor):
        return value
    if value.is_floating_point() and value.element_size() < 4:
        # PyTorch hands neither bfloat16 nor float8 to NumPy. float32 holds them exactly.
        return value.float().numpy(force=True).astype(str(value.dtype).removeprefix("torch."))
    return value.numpy(force=True)


def _unwrapped(leaf: Any) -> Any:
    return leaf.data if isinstance(leaf, Box) else from_torch(leaf)


def to_array(data: Any, dtype: DType | None) -> Array:
    """What `torch.tensor(data, dtype=dtype)` holds, within JAX's widths."""
    data = jax.tree.map(_unwrapped, data, is_leaf=lambda node: isinstance(node, Box))
    leaves = jax.tree.leaves(data)
    is_on_device = isinstance(data, Array) or any(is_traced(x) for x in leaves)
    values = jnp.asarray(data) if is_on_device else np.array(data)
    if values.dtype == object and any(type(x) is int and x.bit_length() > 63 for x in leaves):
        raise ValueError(f"tensor: {max(leaves, key=abs)} does not fit any integer dtype")
    if not (jnp.issubdtype(values.dtype, jnp.number) or values.dtype == bool):
        raise TypeError(f"tensor: data must be numbers or nested sequences of them, not {data!r}")

    target = as_dtype(values.dtype)
    if dtype is not None:
        target = as_dtype(dtype)
    elif is_inexact(target) and not any(is_inexact(getattr(x, "dtype", int)) for x in leaves):
        # Python's numbers have no width of their own.
        target = complex_dtype(DEFAULT_FLOAT) if is_complex(target) else DEFAULT_FLOAT
    if is_complex(values.dtype) and not is_complex(target) and target != np.bool_:
        raise TypeError(f"tensor: data is complex, so it does not fit {target}: take its real part")
    if is_integer(target) and not is_traced(values):
        require_in_range(values, target, "tensor: data")
    if not is_on_device:
        values = values.astype(target, copy=False)
    return converted(jnp.asarray(values), target)
