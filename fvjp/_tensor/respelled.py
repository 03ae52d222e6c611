"""The methods whose signature in PyTorch is not their function's."""

from collections.abc import Sequence
from typing import Self, SupportsIndex

from fvjp import _functions as ops
from fvjp._core import Box, DType
from fvjp._ops.creation.factories import Device
from fvjp._tensor.operand import Ints, Operand, call


class Respelled(Box):
    __slots__ = ()

    def split(self, split_size: int | Sequence[int], dim: int = 0) -> tuple[Self, ...]:
        """`fvjp.split`."""
        return call(ops.split, self, split_size, dim)

    def where(self, condition: Operand, other: Operand) -> Self:
        """`fvjp.where(condition, self, other)`."""
        return call(ops.where, condition, self, other)

    def polygamma(self, n: int) -> Self:
        """`fvjp.polygamma(n, self)`."""
        return call(ops.polygamma, n, self)

    def new_full(
        self,
        size: Sequence[SupportsIndex],
        fill_value: complex,
        *,
        dtype: DType | None = None,
        device: Device | None = None,
    ) -> Self:
        """A tensor of `fill_value`, by default of this tensor's dtype."""
        dtype = self.data.dtype if dtype is None else dtype
        return call(ops.full, size, fill_value, dtype=dtype, device=device)

    def new_zeros(
        self,
        *sizes: Ints,
        size: Ints | None = None,
        dtype: DType | None = None,
        device: Device | None = None,
    ) -> Self:
        """A tensor of zeros, by default of this tensor's dtype."""
        dtype = self.data.dtype if dtype is None else dtype
        return call(ops.zeros, *sizes, size=size, dtype=dtype, device=device)

    def new_ones(
        self,
        *sizes: Ints,
        size: Ints | None = None,
        dtype: DType | None = None,
        device: Device | None = None,
    ) -> Self:
        """A tensor of ones, by default of this tensor's dtype."""
        dtype = self.data.dtype if dtype is None else dtype
        return call(ops.ones, *sizes, size=size, dtype=dtype, device=device)

    new_empty = new_zeros
