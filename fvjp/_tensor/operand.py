"""What ops accept where they take a tensor."""

from collections.abc import Callable, Sequence
from typing import Any, SupportsIndex, TypeAlias

import numpy as np
from jax import Array

from fvjp._core import Box

Plain: TypeAlias = Array | np.ndarray | np.generic | complex | float | int
Operand: TypeAlias = Box | Plain
Ints: TypeAlias = SupportsIndex | Sequence[SupportsIndex]


def call(op: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    """Call an op with tensors, which its body's annotations do not mention."""
    return op(*args, **kwargs)


def is_operand(value: Any) -> bool:
    """`__jax_array__` is how another library's variable, or a symbolic size, gives its array."""
    return isinstance(value, Operand) or hasattr(type(value), "__jax_array__")
