"""Moves one leaf between the host, where files are, and the devices."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.experimental import multihost_utils

from fvjp._core import Box, is_complex, is_floating, is_integer
from fvjp._jax import is_key, is_traced
from fvjp._tensor.arrays import from_torch
from fvjp._tensor.conversions import require_in_range


class Stored(NamedTuple):
    values: np.ndarray[Any, Any]
    key_impl: str | None = None
    """For random keys, their generator's name. `values` is then their `key_data`."""


Reader = Callable[[], Stored]
"""Fetches a tensor when it is needed, into memory that nothing else refers to."""


def spans_processes(x: Any) -> bool:
    return isinstance(x, Array) and not x.is_fully_addressable


def store(leaf: Any, name: str) -> Stored:
    """The leaf's values on the host. Every process takes part for a leaf that spans several."""
    x = from_torch(leaf.data if isinstance(leaf, Box) else leaf)
    if is_traced(x):
        raise TypeError(f"{name!r} is traced and has no value yet: store it outside jit and grad")
    if not isinstance(x, Array | np.ndarray | np.generic | int | float | complex):
        raise TypeError(f"{name!r} is a {type(x).__name__}, not a tensor, an array or a number")
    key_impl = None
    if isinstance(x, Array) and is_key(x):
        key_impl, x = str(jax.random.key_impl(x)), jax.random.key_data(x)
    if spans_processes(x):
        x = multihost_utils.process_allgather(x, tiled=True)
    values = np.asarray(x, order="C")  # safetensors writes the buffer as it lies.
    if not (jnp.issubdtype(values.dtype, jnp.number) or values.dtype == bool):
        raise TypeError(f"{name!r} has dtype {values.dtype}, which cannot be stored")
    return Stored(values.astype(values.dtype.newbyteorder("="), copy=False), key_impl)


def restore(stored: Stored, name: str) -> Array:
    """A JAX array on the default device, which may take over the memory of `stored`."""
    # Without the wait, reading could run ahead and leave many tensors on the host.
    x = jax.block_until_ready(jax.device_put(_narrowed(stored.values, name), may_alias=True))
    return jax.random.wrap_key_data(x, impl=stored.key_impl) if stored.key_impl else x


def restore_like(stored: Stored, like: Any, name: str) -> Any:
    """A leaf of the same kind, shape, dtype and sharding as `like`."""
    if isinstance(like, Box):
        return type(like)(restore_like(stored, like.data, name))
    values, key_impl = stored
    if is_key(like) != bool(key_impl):
        found, wanted = ("a random key", "an array") if key_impl else ("an array", "a random key")
        raise TypeError(f"{name!r} is {found}, but {wanted} is expected")
    shape = values.shape[:-1] if key_impl else values.shape
    if shape != np.shape(like):
        raise ValueError(f"{name!r} has shape {shape}, but {np.shape(like)} is expected")
    if isinstance(like, np.ndarray):
        return _cast(values, like.dtype, name).copy()
    if isinstance(like, np.generic):
        return _cast(values, like.dtype, name)[()]
    if isinstance(like, int | float | complex):
        return values.item()
    if not key_impl:
        values = _cast(_narrowed(values, name), like.dtype, name)

    if like.sharding is None or (isinstance(like, Array) and not like.committed):
        x = jnp.array(values)  # A copy, since JAX reuses only its own memory for a donation.
    else:  # Each process puts only its own shards on devices.
        x = jax.make_array_from_callback(values.shape, like.sharding, lambda i: values[i].copy())
    x = jax.block_until_ready(x)
    return jax.random.wrap_key_data(x, impl=key_impl) if key_impl else x


def _narrowed(values: np.ndarray[Any, Any], name: str) -> np.ndarray[Any, Any]:
    """64-bit values in 32 bits where `jax_enable_x64` is off. Floats round; nothing overflows."""
    dtype = np.dtype(jax.dtypes.canonicalize_dtype(values.dtype))
    if dtype == values.dtype:
        return values
    require_in_range(values, dtype, repr(name))
    with np.errstate(over="ignore"):
        narrow = values.astype(dtype)
    lost = values[np.isinf(narrow) & np.isfinite(values)]
    if lost.size:
        raise ValueError(
            f"{name!r} holds {lost[0]}, which does not fit {dtype}; "
            "64-bit floats need jax_enable_x64"
        )
    return narrow


def _cast(values: np.ndarray[Any, Any], dtype: np.dtype[Any], name: str) -> np.ndarray[Any, Any]:
    """`values` in `dtype`, which must be of the same kind and hold them exactly."""
    if is_integer(values.dtype) and is_integer(dtype):
        require_in_range(values, dtype, repr(name))
    elif values.dtype != dtype and not _is_wider(dtype, values.dtype):
        raise TypeError(
            f"{name!r} is {values.dtype}, but {dtype} is expected: load it as it is, then cast it"
        )
    return values.astype(dtype, copy=False)


def _is_wider(a: np.dtype[Any], b: np.dtype[Any]) -> bool:
    are_alike = any(is_kind(a) and is_kind(b) for is_kind in (is_floating, is_complex))
    return are_alike and a.itemsize > b.itemsize
