"""The frequencies of a transform's entries, and their order."""

from collections.abc import Sequence
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array

from fvjp._core import DEFAULT_FLOAT, DType, as_dtype, is_inexact, op, require_size
from fvjp._ops.creation.factories import Device, placed
from fvjp._ops.shapes.permuting import roll
from fvjp._ops.shapes.reshaping import require_dim


def _shifted(x: Array, dim: int | Sequence[int] | None, direction: int) -> Array:
    given = range(x.ndim) if dim is None else [dim] if isinstance(dim, int) else dim
    dims = [require_dim(each, x) for each in given]
    return roll(x, [direction * (x.shape[each] // 2) for each in dims], dims) if dims else x


@op(name="fft.fftshift", complex=True)
def fftshift(input: Array, dim: int | Sequence[int] | None = None) -> Array:
    """Move frequency 0 from the start to the middle of each `dim`, by default of all.

    Backward: `ifftshift(g)`.
    """
    return _shifted(input, dim, 1)


@op(name="fft.ifftshift", complex=True)
def ifftshift(input: Array, dim: int | Sequence[int] | None = None) -> Array:
    """The inverse of `fftshift`, which differs from it for an odd size.

    Backward: `fftshift(g)`.
    """
    return _shifted(input, dim, -1)


def _require_count(n: int) -> None:
    if n < 0:
        raise ValueError(f"n must not be negative, but it is {n}")
    require_size([n])


def _frequencies(cycles: np.ndarray[Any, Any], span: float, dtype: DType | None) -> Array:
    found = DEFAULT_FLOAT if dtype is None else as_dtype(dtype)
    if not is_inexact(found):
        raise TypeError(f"dtype must be floating point or complex, not {found}")
    # In 64 bits on the host, so that each value is rounded once.
    with np.errstate(divide="ignore", invalid="ignore"):
        return jnp.asarray((cycles / span).astype(found))


@op(name="fft.fftfreq", jit=False, creates=True, complex=True)
def fftfreq(
    n: int, d: float = 1.0, *, dtype: DType | None = None, device: Device | None = None
) -> Array:
    """The frequency of each entry of `fft`, for `n` samples `d` apart. The negative ones are last.

    No gradient.
    """
    _require_count(n)
    return placed(_frequencies(np.r_[: (n + 1) // 2, -(n // 2) : 0], n * d, dtype), device)


@op(name="fft.rfftfreq", jit=False, creates=True, complex=True)
def rfftfreq(
    n: int, d: float = 1.0, *, dtype: DType | None = None, device: Device | None = None
) -> Array:
    """The frequency of each entry of `rfft`, for `n` samples `d` apart.

    No gradient.
    """
    _require_count(n)
    return placed(_frequencies(np.arange(n // 2 + 1), n * d, dtype), device)
