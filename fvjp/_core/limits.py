"""Sizes far above any real one, past which XLA would abort or a trace run without end."""

import math
from collections.abc import Sequence

from fvjp._jax import is_symbolic

MOST_ELEMENTS = 1 << 42
"""Of one result, over all its devices."""

MOST_STEPS = 1 << 28
"""Of a window, a padding, a stride or a number of copies, and of the taps of one dim's windows."""

MOST_PIECES = 1 << 20
"""That a tensor is cut into."""


def require_size(shape: Sequence[int]) -> None:
    require_at_most(MOST_ELEMENTS, f"the size of a result of shape {(*shape,)}", math.prod(shape))


def require_at_most(limit: int, name: str, *values: int) -> None:
    for value in values:
        if not is_symbolic(value) and abs(value) > limit:
            raise ValueError(f"{name} is {value}, past fvjp's limit of 2^{limit.bit_length() - 1}")
