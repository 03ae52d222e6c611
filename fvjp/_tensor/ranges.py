"""`finfo` and `iinfo`. They hold Python numbers, as PyTorch's do, which widen no tensor."""

from dataclasses import dataclass
from typing import Any

import jax.numpy as jnp
import numpy as np

from fvjp._core import DEFAULT_FLOAT, DType, is_inexact, is_integer


def _named(dtype: DType, caller: str) -> np.dtype[Any]:
    """The dtype as it is named, also where `jax_enable_x64` is off."""
    try:
        return jnp.dtype(dtype)
    except TypeError:
        raise TypeError(f"{caller}: type must be one such as fvjp.float32, not {dtype!r}") from None


@dataclass(frozen=True)
class FloatRange:
    dtype: str
    bits: int
    min: float
    max: float
    eps: float
    """From 1 to the next larger float."""
    resolution: float
    """The power of ten that the precision amounts to."""
    smallest_normal: float

    @property
    def tiny(self) -> float:
        return self.smallest_normal


@dataclass(frozen=True)
class IntegerRange:
    dtype: str
    bits: int
    min: int
    max: int


def finfo(type: DType = DEFAULT_FLOAT) -> FloatRange:
    """The range and precision of a floating-point dtype, or of a complex one's parts."""
    dtype = _named(type, "finfo")
    if not is_inexact(dtype):
        raise TypeError(f"finfo: type must be floating point or complex, not {dtype}; use iinfo")
    info = jnp.finfo(dtype)
    return FloatRange(
        dtype=info.dtype.name,
        bits=info.bits,
        min=float(info.min),
        max=float(info.max),
        eps=float(info.eps),
        resolution=10.0 ** -int(info.precision),
        smallest_normal=float(info.tiny),
    )


def iinfo(type: DType) -> IntegerRange:
    """The range of an integer dtype."""
    dtype = _named(type, "iinfo")
    if not is_integer(dtype):
        raise TypeError(f"iinfo: type must be an integer dtype, not {dtype}")
    info = jnp.iinfo(dtype)
    return IntegerRange(dtype.name, info.bits, int(info.min), int(info.max))
