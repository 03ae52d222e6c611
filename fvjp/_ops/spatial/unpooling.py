"""Max unpools, which put a max pool's results back where they came from."""

import math
from collections.abc import Sequence
from functools import partial

import jax.numpy as jnp
from jax import Array

from fvjp._core import Fault, Shape, check_indices, op, require_floating, require_size
from fvjp._ops.indexing.scattering import scatter
from fvjp._ops.spatial.windows import Sizes, as_batch, at_least, require_entries


def _restored_sizes(
    counts: Shape,
    kernel_size: Sizes,
    stride: Sizes | None,
    padding: Sizes,
    output_size: Sequence[int] | None,
) -> Shape:
    """The spatial sizes of a tensor over which the pool has `counts` windows."""
    rank = len(counts)
    kernels = at_least(1, kernel_size, rank, "kernel_size")
    strides = kernels if stride is None else at_least(1, stride, rank, "stride")
    paddings = at_least(0, padding, rank, "padding")
    fitting = [(n - 1) * s + k - 2 * p for n, k, s, p in zip(counts, kernels, strides, paddings)]
    sizes = fitting if output_size is None else output_size
    sizes = sizes[2:] if len(sizes) == rank + 2 else sizes
    if len(sizes) != rank or any(abs(a - b) >= s for a, b, s in zip(sizes, fitting, strides)):
        raise ValueError(
            f"output_size must be less than the stride {strides} away from {(*fitting,)}, with or "
            f"without the batch and the channels before it, not {output_size}"
        )
    return at_least(1, sizes, rank, "the size of the result")


def _check(
    rank: int,
    indices: Array,
    kernel_size: Sizes,
    stride: Sizes | None,
    padding: Sizes,
    output_size: Sequence[int] | None,
) -> Fault | None:
    sizes = _restored_sizes(indices.shape[-rank:], kernel_size, stride, padding, output_size)
    return check_indices(indices, math.prod(sizes), "index")


def _unpool(
    rank: int,
    input: Array,
    indices: Array,
    kernel_size: Sizes,
    stride: Sizes | None,
    padding: Sizes,
    output_size: Sequence[int] | None,
) -> Array:
    require_floating(input=input)
    require_entries(as_batch(input, rank).shape[1:])
    if indices.shape != input.shape:
        raise ValueError(f"indices must have input's shape {input.shape}, not {indices.shape}")
    lead, counts = input.shape[:-rank], input.shape[-rank:]
    sizes = _restored_sizes(counts, kernel_size, stride, padding, output_size)
    require_size([*lead, *sizes])
    zeros = jnp.zeros_like(input, shape=(*lead, math.prod(sizes)))
    rows = (*lead, math.prod(counts))
    return scatter(zeros, -1, indices.reshape(rows), input.reshape(rows)).reshape(*lead, *sizes)


@op(check=partial(_check, 1))
def max_unpool1d(
    input: Array,
    indices: Array,
    kernel_size: Sizes,
    stride: Sizes | None = None,
    padding: Sizes = 0,
    output_size: Sequence[int] | None = None,
) -> Array:
    """Zeros, with the results of `max_pool1d` at the `indices` that it returned.

    Backward: `g` at each index. Where overlapping windows share one, the last alone gets it.
    """
    return _unpool(1, input, indices, kernel_size, stride, padding, output_size)


@op(check=partial(_check, 2))
def max_unpool2d(
    input: Array,
    indices: Array,
    kernel_size: Sizes,
    stride: Sizes | None = None,
    padding: Sizes = 0,
    output_size: Sequence[int] | None = None,
) -> Array:
    """Zeros, with the results of `max_pool2d` at the `indices` that it returned.

    Backward: `g` at each index. Where overlapping windows share one, the last alone gets it.
    """
    return _unpool(2, input, indices, kernel_size, stride, padding, output_size)


@op(check=partial(_check, 3))
def max_unpool3d(
    input: Array,
    indices: Array,
    kernel_size: Sizes,
    stride: Sizes | None = None,
    padding: Sizes = 0,
    output_size: Sequence[int] | None = None,
) -> Array:
    """Zeros, with the results of `max_pool3d` at the `indices` that it returned.

    Backward: `g` at each index. Where overlapping windows share one, the last alone gets it.
    """
    return _unpool(3, input, indices, kernel_size, stride, padding, output_size)
