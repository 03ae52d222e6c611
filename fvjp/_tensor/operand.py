"""What ops accept where they take a tensor."""

from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np
from jax import Array

from fvjp._core import Box

Plain: TypeAlias = Array | np.ndarray | np.generic | float | int
Operand: TypeAlias = Box | Plain


def call(op: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    """Call an op with tensors, which its body's annotations do not mention."""
    return op(*args, **kwargs)
