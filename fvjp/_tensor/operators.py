"""Python's operators. There are no in-place forms, so `x += y` binds `x` to a new tensor."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, Self, TypeVar

from fvjp import _functions as ops
from fvjp._core import Box
from fvjp._tensor.operand import Operand, call, is_operand

T = TypeVar("T", bound=Box)


def _binary(op: Callable[..., Any]) -> Callable[[T, Operand], T]:
    return lambda self, other: op(self, other) if is_operand(other) else NotImplemented


def _reflected(op: Callable[..., Any]) -> Callable[[T, Operand], T]:
    return lambda self, other: op(other, self) if is_operand(other) else NotImplemented


_floor_divide = partial(ops.div, rounding_mode="floor")


class Operators(Box):
    __slots__ = ()
    __array_priority__ = 1000
    """Makes NumPy leave `array + tensor` to the tensor."""

    __add__, __radd__ = _binary(ops.add), _reflected(ops.add)
    __sub__, __rsub__ = _binary(ops.sub), _reflected(ops.sub)
    __mul__, __rmul__ = _binary(ops.mul), _reflected(ops.mul)
    __truediv__, __rtruediv__ = _binary(ops.div), _reflected(ops.div)
    __floordiv__, __rfloordiv__ = _binary(_floor_divide), _reflected(_floor_divide)
    __mod__, __rmod__ = _binary(ops.remainder), _reflected(ops.remainder)
    __pow__, __rpow__ = _binary(ops.pow), _reflected(ops.pow)
    __matmul__, __rmatmul__ = _binary(ops.matmul), _reflected(ops.matmul)

    __and__ = __rand__ = _binary(ops.bitwise_and)
    __or__ = __ror__ = _binary(ops.bitwise_or)
    __xor__ = __rxor__ = _binary(ops.bitwise_xor)
    __lshift__, __rlshift__ = _binary(ops.bitwise_left_shift), _reflected(ops.bitwise_left_shift)
    __rshift__, __rrshift__ = _binary(ops.bitwise_right_shift), _reflected(ops.bitwise_right_shift)

    __lt__, __le__ = _binary(ops.lt), _binary(ops.le)
    __gt__, __ge__ = _binary(ops.gt), _binary(ops.ge)
    __eq__, __ne__ = _binary(ops.eq), _binary(ops.ne)  # type: ignore[assignment]
    __hash__ = None  # type: ignore[assignment]

    def __pos__(self) -> Self:
        return self

    def __neg__(self) -> Self:
        return call(ops.neg, self)

    def __abs__(self) -> Self:
        return call(ops.abs, self)

    def __invert__(self) -> Self:
        return call(ops.bitwise_not, self)

    def __len__(self) -> int:
        if not self.data.shape:
            raise TypeError("a 0-d tensor has no length")
        return self.data.shape[0]

    def __iter__(self) -> Iterator[Self]:
        if not self.data.shape:
            raise TypeError("a 0-d tensor cannot be iterated over")
        # Slicing lazily: `unbind` would compile a program with an output for every row.
        return map(type(self), self.data)

    def __contains__(self, value: Operand) -> bool:
        return bool(call(ops.eq, self, value).data.any())
