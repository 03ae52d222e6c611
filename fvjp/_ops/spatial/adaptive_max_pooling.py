"""Adaptive max pools, whose windows are fitted to the size of the result."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from jax import Array

from fvjp._core import op, require_floating
from fvjp._ops.spatial.max_pooling import WITH_INDICES, max_with_indices
from fvjp._ops.spatial.windows import adaptive_bounds, adaptive_counts, as_batch, batched_like


def _pool(
    rank: int, input: Array, output_size: int | Sequence[int | None], return_indices: bool
) -> Any:
    x = as_batch(input, rank)
    require_floating(input=x)
    tables = []
    for size, count in zip(x.shape[2:], adaptive_counts(x, output_size)):
        starts, ends = adaptive_bounds(size, count)
        widest = (ends - starts).max(initial=1)
        tables.append(np.minimum(starts[:, None] + np.arange(widest), ends[:, None] - 1))
    y, index = (batched_like(a, input, rank) for a in max_with_indices(x, tables))
    return (y, index) if return_indices else y


@op(variants=WITH_INDICES)
def adaptive_max_pool1d(
    input: Array, output_size: int | Sequence[int | None], return_indices: bool = False
) -> Any:
    """The maximum of each of the windows that `adaptive_avg_pool1d` averages.

    With `return_indices`, also each winner's flat index in its channel.

    Backward: `g` to the window's first maximum. A NaN wins.
    """
    return _pool(1, input, output_size, return_indices)


@op(variants=WITH_INDICES)
def adaptive_max_pool2d(
    input: Array, output_size: int | Sequence[int | None], return_indices: bool = False
) -> Any:
    """The maximum of each of the windows that `adaptive_avg_pool2d` averages.

    With `return_indices`, also each winner's flat index in its channel.

    Backward: `g` to the window's first maximum. A NaN wins.
    """
    return _pool(2, input, output_size, return_indices)


@op(variants=WITH_INDICES)
def adaptive_max_pool3d(
    input: Array, output_size: int | Sequence[int | None], return_indices: bool = False
) -> Any:
    """The maximum of each of the windows that `adaptive_avg_pool3d` averages.

    With `return_indices`, also each winner's flat index in its channel.

    Backward: `g` to the window's first maximum. A NaN wins.
    """
    return _pool(3, input, output_size, return_indices)
