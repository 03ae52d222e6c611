"""Ops that make a tensor from numbers."""

import math
from collections.abc import Sequence
from typing import Any, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.sharding import Sharding

from fvjp._core import (
    DEFAULT_FLOAT,
    DType,
    Shape,
    as_dtype,
    complex_dtype,
    converted,
    default_int,
    is_complex,
    is_floating,
    is_integer,
    op,
    real_dtype,
    require_real,
    require_size,
)
from fvjp._jax import is_symbolic, is_traced
from fvjp._ops.shapes.repeating import expand

Device: TypeAlias = jax.Device | Sharding | str
"""A `jax.Device`, a sharding, or PyTorch's name for a device."""


def as_device(device: Device | None) -> Any:
    """The device or sharding that a user's `device=` argument stands for."""
    if device is None or isinstance(device, jax.Device | Sharding):
        return device
    platform, _, number = str(device).partition(":")
    try:
        return jax.local_devices(backend=platform)[int(number or 0)]
    except (RuntimeError, IndexError, ValueError):
        raise ValueError(f"there is no device {device!r}; JAX has {jax.local_devices()}") from None


def placed(x: Array, device: Device | None) -> Array:
    return x if device is None else jax.device_put(x, as_device(device))


def require_in_range(value: Any, dtype: np.dtype[Any], name: str) -> None:
    if is_complex(dtype):
        for part in (value.real, value.imag):
            require_in_range(part, real_dtype(dtype), name)
        return
    if is_floating(dtype):
        fits = not math.isfinite(value) or abs(value) <= float(jnp.finfo(dtype).max)
    else:
        fits = not is_integer(dtype) or np.iinfo(dtype).min <= value <= np.iinfo(dtype).max
    if not fits:
        raise ValueError(f"{name} {value} does not fit {dtype}")


def as_fill(value: Array | float, dtype: np.dtype[Any], name: str) -> Any:
    """One number, as a 0-d array of `dtype`. A Python number that does not fit is refused."""
    if not is_complex(dtype):
        require_real(**{name: value})
    if isinstance(value, int | float | complex):
        require_in_range(value, dtype, name)
        return np.asarray(value, dtype)
    if value.ndim:
        raise ValueError(f"{name} must be a number or a 0-d tensor, not of shape {value.shape}")
    return converted(jnp.asarray(value), dtype)


def check_fill(input: Array, value: Any) -> None:
    """Refuse a Python number that does not fit the dtype of `input`."""
    if isinstance(value, int | float | complex):
        require_in_range(value, jax.dtypes.result_type(input), "value")


def valid_shape(shape: Sequence[int]) -> Shape:
    if any(size < 0 for size in shape):
        raise ValueError(f"sizes must not be negative, but they are {shape}")
    require_size(shape)
    return tuple(shape)


def one_shape(sizes: tuple[Any, ...], size: Sequence[int] | None) -> Any:
    """The sizes of `zeros(2, 3)`, `zeros((2, 3))` or `zeros(size=(2, 3))`."""
    given = sizes if size is None else (*sizes, size)
    return given[0] if len(given) == 1 and isinstance(given[0], tuple) else given


@op(jit=False, creates=True, complex=True)
def full(
    size: Sequence[int],
    fill_value: Array | float,
    *,
    dtype: DType | None = None,
    device: Device | None = None,
) -> Array:
    """A tensor filled with one value, which gives the dtype unless `dtype` does.

    Backward: the sum of `g`, to a `fill_value` that is a tensor.
    """
    own = jax.dtypes.result_type(fill_value)
    default = DEFAULT_FLOAT if is_floating(own) else default_int() if is_integer(own) else own
    default = complex_dtype(DEFAULT_FLOAT) if is_complex(own) else default
    fill = as_fill(fill_value, as_dtype(default if dtype is None else dtype), "fill_value")
    return placed(expand(fill, valid_shape(size)), device)


@op(jit=False, creates=True, complex=True)
def zeros(
    *sizes: int | Sequence[int],
    size: Sequence[int] | None = None,
    dtype: DType | None = None,
    device: Device | None = None,
) -> Array:
    """A tensor of zeros, float32 unless `dtype` is given.

    No gradient.
    """
    return full(one_shape(sizes, size), 0.0, dtype=dtype, device=device)


@op(jit=False, creates=True, complex=True)
def ones(
    *sizes: int | Sequence[int],
    size: Sequence[int] | None = None,
    dtype: DType | None = None,
    device: Device | None = None,
) -> Array:
    """A tensor of ones, float32 unless `dtype` is given.

    No gradient.
    """
    return full(one_shape(sizes, size), 1.0, dtype=dtype, device=device)


@op(jit=False, complex=True)
def full_like(
    input: Array,
    fill_value: Array | float,
    *,
    dtype: DType | None = None,
    device: Device | None = None,
) -> Array:
    """A tensor filled with one value, with the shape, dtype and placement of `input`.

    Backward: the sum of `g`, to a `fill_value` that is a tensor.
    """
    found = as_dtype(jax.dtypes.result_type(input) if dtype is None else dtype)
    fill = as_fill(fill_value, found, "fill_value")
    if is_traced(fill):
        return placed(expand(fill, np.shape(input)), device)
    return jnp.full_like(input, fill, found, device=as_device(device))


@op(jit=False, complex=True)
def zeros_like(input: Array, *, dtype: DType | None = None, device: Device | None = None) -> Array:
    """Zeros with the shape, dtype and placement of `input`.

    No gradient.
    """
    return full_like(input, 0, dtype=dtype, device=device)


@op(jit=False, complex=True)
def ones_like(input: Array, *, dtype: DType | None = None, device: Device | None = None) -> Array:
    """Ones with the shape, dtype and placement of `input`.

    No gradient.
    """
    return full_like(input, 1, dtype=dtype, device=device)


@op(jit=False, creates=True, complex=True)
def empty(
    *sizes: int | Sequence[int],
    size: Sequence[int] | None = None,
    dtype: DType | None = None,
    device: Device | None = None,
) -> Array:
    """`zeros`: there is no memory that has not been written.

    No gradient.
    """
    return zeros(*sizes, size=size, dtype=dtype, device=device)


@op(jit=False, complex=True)
def empty_like(input: Array, *, dtype: DType | None = None, device: Device | None = None) -> Array:
    """`zeros_like`.

    No gradient.
    """
    return zeros_like(input, dtype=dtype, device=device)


@op(jit=False, creates=True, complex=True)
def eye(
    n: int, m: int | None = None, *, dtype: DType | None = None, device: Device | None = None
) -> Array:
    """An `n` by `m` matrix with ones on its diagonal.

    No gradient.
    """
    rows, columns = valid_shape((n, n if m is None else m))
    found = DEFAULT_FLOAT if dtype is None else as_dtype(dtype)
    return placed(jnp.eye(rows, columns, dtype=found), device)


@op(jit=False, creates=True)
def arange(
    start: float = 0,
    end: float | None = None,
    step: float = 1,
    *,
    dtype: DType | None = None,
    device: Device | None = None,
) -> Array:
    """`start`, `start + step` and so on, up to but not including `end`. A lone number is `end`.

    No gradient.
    """
    if end is None:
        start, end = 0, start
    if any(map(is_symbolic, (start, end, step))):
        return placed(
            jnp.arange(start, end, step, dtype=None if dtype is None else as_dtype(dtype)), device
        )
    if not all(map(math.isfinite, (start, end, step))):
        raise ValueError(f"start, end and step must be finite, not {start}, {end} and {step}")
    if step == 0 or (end - start) * step < 0:
        raise ValueError(f"step {step} does not lead from start {start} to end {end}")
    is_whole = all(isinstance(number, int) for number in (start, end, step))
    default = default_int() if is_whole else DEFAULT_FLOAT
    found = default if dtype is None else as_dtype(dtype)
    count = -int((start - end) // step) if is_whole else math.ceil((end - start) / step)
    require_size([count])
    if is_integer(found):
        if start % 1 or step % 1:
            raise ValueError(f"start and step must be whole for {found}, not {start} and {step}")
        start, step = int(start), int(step)
    for value in (start, start + step * (count - 1)) if count else ():
        require_in_range(value, found, "the value")
    if is_integer(found) and (start, step) == (0, 1):
        return placed(jnp.arange(count, dtype=found), device)
    # In 64 bits on the host, so that each value is rounded once.
    return placed(jnp.asarray((start + step * np.arange(count)).astype(found)), device)


@op(jit=False, creates=True, complex=True)
def linspace(
    start: Array | float,
    end: Array | float,
    steps: int,
    *,
    dtype: DType | None = None,
    device: Device | None = None,
) -> Array:
    """`steps` evenly spaced values from `start` to `end`, both included.

    No gradient.
    """
    values, found = evenly_spaced(start, end, steps, dtype)
    for name, bound in {"start": start, "end": end}.items():
        if isinstance(bound, int | float | complex):
            require_in_range(bound, found, name)
    return placed(jax.lax.stop_gradient(jnp.asarray(values.astype(found))), device)


def evenly_spaced(
    start: Array | float, end: Array | float, steps: int, dtype: DType | None
) -> tuple[Any, np.dtype[Any]]:
    """The values of `linspace` before they are rounded, and the dtype to round them to."""
    if steps < 0:
        raise ValueError(f"steps must not be negative, but it is {steps}")
    require_size([steps])
    if np.ndim(start) or np.ndim(end):
        raise ValueError(f"start and end must be 0-d, not {np.shape(start)} and {np.shape(end)}")
    has_complex = np.iscomplexobj(start) or np.iscomplexobj(end)
    default = complex_dtype(DEFAULT_FLOAT) if has_complex else DEFAULT_FLOAT
    found = default if dtype is None else as_dtype(dtype)
    if not is_complex(found):
        require_real(start=start, end=end)
    # Known ends are worked on in float64 on the host, so that each value is rounded once.
    has_tracer = is_traced(start) or is_traced(end)
    xp: Any = jnp if has_tracer else np
    first, last = (xp.asarray(bound, complex if has_complex else float) for bound in (start, end))
    if is_integer(found):
        first, last = xp.trunc(first), xp.trunc(last)
    step, i = (last - first) / max(steps - 1, 1), xp.arange(steps, dtype=first.dtype)
    # Each half counts from its own end, so both ends are exact.
    values = xp.where(i.real < max(steps // 2, 1), first + step * i, last - step * (steps - 1 - i))
    return values, found
