"""Both ends of a range at once, and the running minimum."""

from typing import NamedTuple

from jax import Array

from fvjp._core import named_result, op
from fvjp._ops.reductions.extrema import Selected, amax, amin, running_extreme


@named_result
class Range(NamedTuple):
    """The smallest and the largest values."""

    min: Array
    max: Array


@op(overflow="marked")
def aminmax(input: Array, *, dim: int | None = None, keepdim: bool = False) -> Range:
    """`(min, max)` over `dim`, or over everything.

    Backward: those of `amin` and `amax`, so ties share equally.
    """
    return Range(amin(input, dim, keepdim), amax(input, dim, keepdim))


@op(overflow="estimated")
def cummin(input: Array, dim: int) -> Selected:
    """The running minimum along `dim`, and the position of the last entry that equals it.

    Backward: `g` is added at `indices`. NaN stays the minimum once it is met.
    """
    return running_extreme(input, dim, largest=False)
