"""The methods whose signature in PyTorch is not their function's."""

from collections.abc import Sequence
from typing import Any, Self, SupportsIndex, TypeAlias

from fvjp import _functions as ops
from fvjp._core import Box, DType
from fvjp._core.watching import watcher
from fvjp._ops.creation import Device
from fvjp._ops.pieces import unfold_dimension
from fvjp._ops.repeating import expand, repeat
from fvjp._ops.reshaping import view
from fvjp._tensor.operand import Operand, call

Ints: TypeAlias = SupportsIndex | Sequence[SupportsIndex]


def _gathered(method: str, spread: tuple[Ints, ...], named: Ints | None) -> Any:
    """The one sequence that `f(2, 3)`, `f((2, 3))` and `f(size=(2, 3))` all stand for."""
    if (named is None) == (not spread):
        raise TypeError(f"{method}: give the sizes or dims once: one by one, or as one sequence")
    given = spread or (named,)
    return given[0] if len(given) == 1 and isinstance(given[0], Sequence) else given


def _run_unfold(args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    return unfold_dimension(*args, **kwargs)


class Respelled(Box):
    __slots__ = ()

    def reshape(self, *sizes: Ints, shape: Ints | None = None) -> Self:
        """`fvjp.reshape`, with the sizes one by one or as a sequence."""
        return call(ops.reshape, self, _gathered("reshape", sizes, shape))

    def view(self, *sizes: Ints, size: Ints | None = None) -> Self:
        """The same as `reshape`: a Tensor has no strides that could stand in the way."""
        return call(view, self, _gathered("view", sizes, size))

    def expand(self, *sizes: Ints, size: Ints | None = None) -> Self:
        """The tensor broadcast to these sizes, where -1 keeps a dim's size."""
        return call(expand, self, _gathered("expand", sizes, size))

    def broadcast_to(self, *sizes: Ints, size: Ints | None = None) -> Self:
        """`fvjp.broadcast_to`, with the sizes one by one or as a sequence."""
        return call(ops.broadcast_to, self, _gathered("broadcast_to", sizes, size))

    def repeat(self, *counts: Ints, repeats: Ints | None = None) -> Self:
        """The tensor tiled so many times along each dim."""
        return call(repeat, self, _gathered("repeat", counts, repeats))

    def tile(self, *counts: Ints, dims: Ints | None = None) -> Self:
        """`fvjp.tile`, with the counts one by one or as a sequence."""
        return call(ops.tile, self, _gathered("tile", counts, dims))

    def permute(self, *order: Ints, dims: Ints | None = None) -> Self:
        """`fvjp.permute`, with the dims one by one or as a sequence."""
        return call(ops.permute, self, _gathered("permute", order, dims))

    def flip(self, *flipped: Ints, dims: Ints | None = None) -> Self:
        """`fvjp.flip`, with the dims one by one or as a sequence."""
        return call(ops.flip, self, _gathered("flip", flipped, dims))

    def squeeze(self, *dims: Ints, dim: Ints | None = None) -> Self:
        """`fvjp.squeeze`, with the dims one by one or as a sequence."""
        if dim is None and not dims:
            return call(ops.squeeze, self)
        return call(ops.squeeze, self, _gathered("squeeze", dims, dim))

    def split(self, split_size: int | Sequence[int], dim: int = 0) -> tuple[Self, ...]:
        """`fvjp.split`."""
        return call(ops.split, self, split_size, dim)

    def where(self, condition: Operand, other: Operand) -> Self:
        """`fvjp.where(condition, self, other)`."""
        return call(ops.where, condition, self, other)

    def unfold(self, dimension: int, size: int, step: int) -> Self:
        """The windows of `size` entries, `step` apart along `dimension`, in a new last dim.

        As in PyTorch, this is not `fvjp.unfold`, which cuts images into patches.
        """
        return watcher.call("unfold", _run_unfold, (self, dimension, size, step), {})

    def new_full(
        self,
        size: Sequence[SupportsIndex],
        fill_value: float,
        *,
        dtype: DType | None = None,
        device: Device | None = None,
    ) -> Self:
        """A tensor of `fill_value`, by default of this tensor's dtype."""
        dtype = self.data.dtype if dtype is None else dtype
        return type(self)(call(ops.full, size, fill_value, dtype=dtype, device=device))

    def new_zeros(
        self,
        *sizes: Ints,
        size: Ints | None = None,
        dtype: DType | None = None,
        device: Device | None = None,
    ) -> Self:
        """A tensor of zeros, by default of this tensor's dtype."""
        return self.new_full(_gathered("new_zeros", sizes, size), 0, dtype=dtype, device=device)

    def new_ones(
        self,
        *sizes: Ints,
        size: Ints | None = None,
        dtype: DType | None = None,
        device: Device | None = None,
    ) -> Self:
        """A tensor of ones, by default of this tensor's dtype."""
        return self.new_full(_gathered("new_ones", sizes, size), 1, dtype=dtype, device=device)

    new_empty = new_zeros
