"""From a tensor to another dtype, another device, NumPy and Python."""

import builtins
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.sharding import Sharding

from fvjp._core import Box, DType, as_dtype, converted, has_na, is_complex, is_floating, is_integer
from fvjp._core.errors import IntegerOverflow
from fvjp._jax import is_traced
from fvjp._ops.creation.factories import Device, placed
from fvjp._tensor import dtypes

_PLATFORMS = ("cpu", "cuda", "gpu", "tpu")


def _is_device(target: Any) -> bool:
    if isinstance(target, str):
        return target.partition(":")[0] in _PLATFORMS
    return isinstance(target, jax.Device | Sharding)


def require_in_range(values: Any, dtype: np.dtype[Any], name: str) -> None:
    """Refuse known values that the integer `dtype` would wrap around or clip."""
    if not is_integer(dtype) or np.can_cast(values.dtype, dtype) or not values.size:
        return
    limits = np.iinfo(dtype)
    for value in (values.real.min().item(), values.real.max().item()):
        if not limits.min - 1 < value < limits.max + 1:
            hint = "; 64-bit integers need jax_enable_x64" if dtype.itemsize == 4 else ""
            raise IntegerOverflow(f"{name} holds {value}, which does not fit {dtype}{hint}")


_converted = jax.jit(converted, static_argnums=1, inline=True)


def _cast(x: Array, dtype: DType) -> Array:
    target = as_dtype(dtype)
    if x.dtype != target and (has_na(target) or target != jnp.dtype(dtype)) and not is_traced(x):
        require_in_range(np.asarray(x), target, "to: the tensor")  # PyTorch's int64 would hold it.
    return x if x.dtype == target and not jax.typeof(x).weak_type else _converted(x, target)


class Conversions(Box):
    __slots__ = ()

    def to(
        self,
        *targets: DType | Device | Box | Array,
        device: Device | None = None,
        dtype: DType | None = None,
        non_blocking: builtins.bool = False,
        copy: builtins.bool = False,
    ) -> Self:
        """The tensor in a dtype, on a device or with a sharding, or as another tensor is.

        JAX never blocks on a transfer, so `non_blocking` has no effect.
        """
        for target in targets:
            other: Any = target.data if isinstance(target, Box) else target
            if isinstance(other, Array):
                dtype = other.dtype
                is_placed = not is_traced(other) and other.committed
                if is_placed and len(other.devices()) == 1:
                    device = other.device
            elif _is_device(other):
                device = other
            else:
                dtype = other
        data = self.data if dtype is None else _cast(self.data, dtype)
        return type(self)(placed(jnp.copy(data) if copy else data, device))

    def type(self, dtype: DType, non_blocking: builtins.bool = False) -> Self:
        """The tensor in `dtype`, as from `to`."""
        return self.to(dtype=dtype)

    def cpu(self) -> Self:
        return self.to("cpu")

    def cuda(self, device: builtins.int = 0) -> Self:
        return self.to(f"cuda:{device}")

    def half(self) -> Self:
        return self.to(dtypes.float16)

    def bfloat16(self) -> Self:
        return self.to(dtypes.bfloat16)

    def float(self) -> Self:
        return self.to(dtypes.float32)

    def double(self) -> Self:
        """The tensor in float64, or in float32 where `jax_enable_x64` is off."""
        return self.to(dtypes.float64)

    def cfloat(self) -> Self:
        return self.to(dtypes.complex64)

    def cdouble(self) -> Self:
        """The tensor in complex128, or in complex64 where `jax_enable_x64` is off."""
        return self.to(dtypes.complex128)

    def byte(self) -> Self:
        return self.to(dtypes.uint8)

    def short(self) -> Self:
        return self.to(dtypes.int16)

    def int(self) -> Self:
        return self.to(dtypes.int32)

    def long(self) -> Self:
        """The tensor in int64, or in int32 where `jax_enable_x64` is off."""
        return self.to(dtypes.int64)

    def bool(self) -> Self:
        return self.to(dtypes.bool)

    def is_floating_point(self) -> builtins.bool:
        return is_floating(self.data.dtype)

    def is_complex(self) -> builtins.bool:
        return is_complex(self.data.dtype)

    def numpy(self, *, force: builtins.bool = False) -> np.ndarray[Any, Any]:
        """A NumPy copy, from any device, so `force` has no effect."""
        return np.array(self.data)

    def tolist(self) -> Any:
        """The values as nested lists of Python numbers."""
        return self.data.tolist()

    def item(self) -> Any:
        """The only element, as a Python number."""
        if self.data.size != 1:
            raise ValueError(
                f"a tensor of shape {self.data.shape} is not one number: "
                "reduce it first, as with any(), all() or sum()"
            )
        return self.data.item()

    def __array__(self, dtype: Any = None, copy: builtins.bool | None = None) -> np.ndarray:
        return np.array(self.data, dtype, copy=copy)

    def __bool__(self) -> builtins.bool:
        return builtins.bool(self.item())

    def __int__(self) -> builtins.int:
        return builtins.int(self.item())

    def __float__(self) -> builtins.float:
        return builtins.float(self.item())

    def __complex__(self) -> complex:
        return complex(self.item())

    def __index__(self) -> builtins.int:
        # Not for shape (1,): NumPy tries this first, and `array[tensor]` would lose a dim.
        if self.data.shape or not is_integer(self.data.dtype):
            raise TypeError("only a 0-d integer tensor can stand for an int")
        return self.item()

    def __format__(self, spec: str) -> str:
        is_number = isinstance(self.data, Array) and not is_traced(self.data)
        if spec or (is_number and not self.data.shape):
            return format(self.item(), spec)
        return repr(self)
