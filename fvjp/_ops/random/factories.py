"""Ops that make a tensor of random numbers."""

from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from fvjp._core import (
    DEFAULT_FLOAT,
    Box,
    DType,
    Shape,
    as_dtype,
    broadcast_shapes,
    check_values,
    default_int,
    has_na,
    is_floating,
    op,
    poison,
    require_at_most,
    result_type,
    staged,
    widened,
)
from fvjp._jax import is_symbolic, is_traced
from fvjp._ops.creation.factories import Device, one_shape, placed, valid_shape
from fvjp._ops.random import noise

_MOST_SHUFFLED = 1 << 30


def _float_unless(dtype: DType | None) -> np.dtype[Any]:
    return DEFAULT_FLOAT if dtype is None else as_dtype(dtype)


@op(jit=False, creates=True, complex=True)
def rand(
    *sizes: int | Sequence[int],
    size: Sequence[int] | None = None,
    dtype: DType | None = None,
    device: Device | None = None,
    key: Array | None = None,
) -> Array:
    """Uniform numbers in `[0, 1)`, float32 unless `dtype` is given.

    No gradient.
    """
    shape = valid_shape(one_shape(sizes, size))
    return placed(noise.uniform(key, shape, _float_unless(dtype)), device)


@op(jit=False, creates=True, complex=True)
def randn(
    *sizes: int | Sequence[int],
    size: Sequence[int] | None = None,
    dtype: DType | None = None,
    device: Device | None = None,
    key: Array | None = None,
) -> Array:
    """Normal numbers of mean 0 and variance 1, float32 unless `dtype` is given.

    No gradient.
    """
    shape = valid_shape(one_shape(sizes, size))
    return placed(noise.gaussian(key, shape, _float_unless(dtype)), device)


def _dtype_like(input: Array, dtype: DType | None) -> np.dtype[Any]:
    return as_dtype(jax.dtypes.result_type(input) if dtype is None else dtype)


def _placed_like(x: Array, input: Array, device: Device | None) -> Array:
    if device is None and isinstance(input, Array) and not is_traced(input) and input.committed:
        device = input.sharding
    return placed(x, device)


@op(jit=False, complex=True)
def rand_like(
    input: Array,
    *,
    dtype: DType | None = None,
    device: Device | None = None,
    key: Array | None = None,
) -> Array:
    """`rand`, with the shape, dtype and placement of `input`.

    No gradient.
    """
    drawn = noise.uniform(key, np.shape(input), _dtype_like(input, dtype))
    return _placed_like(drawn, input, device)


@op(jit=False, complex=True)
def randn_like(
    input: Array,
    *,
    dtype: DType | None = None,
    device: Device | None = None,
    key: Array | None = None,
) -> Array:
    """`randn`, with the shape, dtype and placement of `input`.

    No gradient.
    """
    drawn = noise.gaussian(key, np.shape(input), _dtype_like(input, dtype))
    return _placed_like(drawn, input, device)


def _require_exact(low: int, high: int, dtype: np.dtype[Any]) -> None:
    """Refuse a range whose whole numbers `dtype` cannot all hold."""
    if is_floating(dtype):
        most = min(2 ** (jnp.finfo(dtype).nmant + 1), np.iinfo(default_int()).max)
        least = -most
    else:
        least, most = (0, 1) if dtype == np.bool_ else (np.iinfo(dtype).min, np.iinfo(dtype).max)
    if low < least or high - 1 > most:
        remedy = "; turn on jax_enable_x64 for 64-bit integers" if has_na(dtype) else ""
        raise ValueError(f"the numbers from {low} to {high - 1} do not all fit {dtype}{remedy}")


@op(jit=False, creates=True)
def randint(
    low: int = 0,
    high: int | Sequence[int] | None = None,
    size: Sequence[int] | None = None,
    *,
    dtype: DType | None = None,
    device: Device | None = None,
    key: Array | None = None,
) -> Array:
    """Uniform whole numbers from `low` up to but not including `high`. A lone bound is `high`.

    No gradient.
    """
    end: Any = high
    if size is None and isinstance(high, Sequence):
        end, size = None, high
    if end is None:
        low, end = 0, low
    if size is None or isinstance(end, Sequence):
        raise TypeError("give high and a size, as in randint(10, (2, 3)), or low before them")
    found = default_int() if dtype is None else as_dtype(dtype)
    last: Any
    if is_symbolic(low) or is_symbolic(end):
        last = jnp.asarray(end - low - 1, jnp.uint32)
    elif low >= end:
        raise ValueError(f"low must be less than high, but they are {low} and {end}")
    else:
        _require_exact(low, end, found)
        last = np.asarray(end - low - 1, np.uint32 if end - low <= 2**32 else np.uint64)
    first = jnp.asarray(low, found if found.kind in "iu" else default_int())
    return placed(noise.integers(key, valid_shape(size), first, last, found), device)


@op(jit=False, creates=True)
def randperm(
    n: int, *, dtype: DType | None = None, device: Device | None = None, key: Array | None = None
) -> Array:
    """The numbers from 0 to `n − 1` in a random order.

    No gradient.
    """
    valid_shape([n])
    require_at_most(_MOST_SHUFFLED, "n", n)
    found = default_int() if dtype is None else as_dtype(dtype)
    if not is_symbolic(n):
        _require_exact(0, n, found)
    return placed(noise.permutation(key, n).astype(found), device)


@staged
def _normal(
    key: Array | None, shape: Shape, mean: Array | float, std: Array | float, dtype: DType
) -> Array:
    mean, std = (lax.stop_gradient(jnp.asarray(x)).astype(widened(dtype)) for x in (mean, std))
    return (mean + poison(std, std < 0) * noise.gaussian(key, shape, std.dtype)).astype(dtype)


@op(jit=False, variants=[({"size": type(None)}, Array), ({}, Any)])
def normal(
    mean: Array | float,
    std: Array | float = 1.0,
    size: Sequence[int] | None = None,
    *,
    dtype: DType | None = None,
    device: Device | None = None,
    key: Array | None = None,
) -> Any:
    """Normal numbers, for a `mean` and a `std` that broadcast, or for two numbers and a `size`.

    A negative `std` is a `ValueError`, and gives NaN under `jit`.

    No gradient, as in PyTorch. `mean + std·randn_like(mean)` is the same draw with one.
    """
    check_values(lambda std: std < 0, "std must not be negative", std)
    if size is None:
        shape = broadcast_shapes(mean=mean, std=std)
        own = result_type(mean, std, floating=not np.ndim(mean) and not np.ndim(std))
        if not is_floating(own):
            raise TypeError(f"mean and std must be floating point, not {own}")
        found = own if dtype is None else as_dtype(dtype)
        return placed(_normal(key, shape, mean, std, found), device)
    if np.ndim(mean) or np.ndim(std):
        raise ValueError("with a size, mean and std must be numbers")
    drawn = _normal(key, valid_shape(size), mean, std, _float_unless(dtype))
    return Box.public(placed(drawn, device))  # As from `randn`, which is given no tensor either.
