"""Softmax of the negated input."""

from jax import Array

from fvjp._core import DType, op, require_floating
from fvjp._ops.activations.softmax import softmax
from fvjp._ops.elementwise.arithmetic import neg
from fvjp._ops.reductions.reducing import cast


@op(complex=True)
def softmin(input: Array, dim: int | None = None, dtype: DType | None = None) -> Array:
    """`softmax(−x)`.

    Backward: that of `softmax`, negated.
    """
    x = cast(input, dtype)
    require_floating(input=x)
    return softmax(neg(x), dim)
