"""`x.at[index]`, the pure form of assigning to a subscript."""

from dataclasses import dataclass
from typing import Any, Generic, NoReturn, Self, TypeVar

from fvjp._core import Box
from fvjp._core.watching import watcher
from fvjp._ops.indexing.assigning import assigned
from fvjp._tensor.operand import Operand
from fvjp._tensor.refusals import assignment

T = TypeVar("T", bound=Box)


@dataclass(frozen=True, eq=False)
class Part(Generic[T]):
    """`tensor[index]`, as a place to write to. Each method returns a new tensor."""

    tensor: T
    index: Any

    def set(self, values: Operand) -> T:
        """The tensor after `x[index] = values`.

        Of several writes to one place the last stays, and alone gets the gradient.
        """
        return self._written("at[...].set", values, accumulate=False)

    def add(self, values: Operand) -> T:
        """The tensor after `x[index] += values`, except that repeated indices add up."""
        return self._written("at[...].add", values, accumulate=True)

    def _written(self, name: str, values: Operand, accumulate: bool) -> T:
        args = self.tensor, self.index, values, accumulate
        return watcher.call(name, lambda args, _: assigned(*args), args, {})


@dataclass(frozen=True, eq=False)
class Parts(Generic[T]):
    """Takes the subscript in `tensor.at[index]`."""

    tensor: T

    def __getitem__(self, index: Any) -> Part[T]:
        return Part(self.tensor, index)

    def __setitem__(self, index: Any, value: Any) -> NoReturn:
        raise assignment()

    __iter__ = None
    """Or Python would iterate through `__getitem__` without end."""


class At(Box):
    __slots__ = ()

    @property
    def at(self) -> Parts[Self]:
        """Writes with PyTorch's indexing: `x = x.at[index].set(v)` and `x = x.at[index].add(v)`.

        Index tensors may be traced, and so may a mask that is the subscript's only tensor. Under
        `jit`, an index out of range makes all that is written NaN, and the gradients too.
        """
        return Parts(self)

    def __setitem__(self, index: Any, value: Any) -> NoReturn:
        raise assignment()
