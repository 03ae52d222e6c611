"""Fractional max pools, whose windows start at pseudo-random places (Graham, 2014)."""

import math
from collections.abc import Sequence
from typing import Any, TypeAlias

import jax.numpy as jnp
from jax import Array, lax

from fvjp._core import Shape, op, require_floating, require_size, widened
from fvjp._ops.random import noise
from fvjp._ops.spatial.max_pooling import WITH_INDICES, max_among
from fvjp._ops.spatial.windows import Sizes, as_batch, at_least, batched_like, require_entries

Ratios: TypeAlias = float | Sequence[float]


def _counts(sizes: Shape, output_size: Sizes | None, output_ratio: Ratios | None) -> Shape:
    if output_size is None:
        if output_ratio is None:
            raise ValueError("give output_size or output_ratio")
        ratios = output_ratio if isinstance(output_ratio, Sequence) else [output_ratio] * len(sizes)
        if len(ratios) != len(sizes) or not all(map(math.isfinite, ratios)):
            raise ValueError(f"output_ratio must be one number or {len(sizes)}, not {output_ratio}")
        output_size = [int(size * ratio) for size, ratio in zip(sizes, ratios)]
    return at_least(0, output_size, len(sizes), "output_size")


def _starts(u: Array, size: int, kernel: int, count: int) -> Array:
    """Where each channel's windows start along one dim. The last ends with the input."""
    room, i = size - kernel, jnp.arange(count)
    step = room / max(count - 1, 1)
    starts = jnp.trunc((i.astype(u.dtype) + u) * step) - jnp.trunc(u * step)
    return jnp.where(i == count - 1, room, jnp.clip(starts.astype(jnp.int32), 0, room))


def _pool(
    rank: int,
    input: Array,
    kernel_size: Sizes,
    output_size: Sizes | None,
    output_ratio: Ratios | None,
    return_indices: bool,
    samples: Array | None,
    key: Array | None,
) -> Any:
    x = as_batch(input, rank)
    require_floating(input=x, _random_samples=samples)
    require_entries(x.shape[1:])
    lead, sizes = x.shape[:2], x.shape[2:]
    kernels = at_least(1, kernel_size, rank, "kernel_size")
    counts = _counts(sizes, output_size, output_ratio)
    if any(max(count, 1) + k - 1 > size for count, k, size in zip(counts, kernels, sizes)):
        raise ValueError(f"{counts} windows of size {kernels} do not fit an input of size {sizes}")
    require_size([*lead, *counts, *kernels])
    if samples is None:
        samples = noise.uniform(key, (*lead, rank), jnp.float32)
    elif samples.shape != (*lead, rank):
        raise ValueError(f"_random_samples must have shape {(*lead, rank)}, not {samples.shape}")
    samples = lax.stop_gradient(samples).astype(widened(x.dtype))
    if rank == 2:
        samples = samples[..., ::-1]  # PyTorch has the width first here, and last in three dims.

    flat = jnp.zeros((*lead, 1, 1), jnp.int32)
    for dim, (size, kernel, count) in enumerate(zip(sizes, kernels, counts)):
        starts = _starts(samples[..., dim, None], size, kernel, count)
        entries = starts[..., None] + jnp.arange(kernel, dtype=jnp.int32)
        joined = flat[..., :, None, :, None] * size + entries[..., None, :, None, :]
        flat = joined.reshape(*lead, flat.shape[2] * count, flat.shape[3] * kernel)
    rows = lax.stop_gradient(x).reshape(*lead, 1, math.prod(sizes))
    members = jnp.take_along_axis(rows, flat, -1, mode="clip")
    y, index = (
        batched_like(a.reshape(*lead, *counts), input, rank) for a in max_among(x, members, flat)
    )
    return (y, index) if return_indices else y


@op(variants=WITH_INDICES)
def fractional_max_pool2d(
    input: Array,
    kernel_size: Sizes,
    output_size: Sizes | None = None,
    output_ratio: Ratios | None = None,
    return_indices: bool = False,
    _random_samples: Array | None = None,
    *,
    key: Array | None = None,
) -> Any:
    """The maxima of windows of `[batch, channels, height, width]` that start at random places.

    The result has `output_size`, or the input's size times `output_ratio`. Each channel draws its
    places from `key`, unless `_random_samples` holds the draws. The batch may be left out. With
    `return_indices`, also each winner's flat index in its channel.

    Backward: `g` to the window's first maximum. A NaN wins.
    """
    return _pool(
        2, input, kernel_size, output_size, output_ratio, return_indices, _random_samples, key
    )


@op(variants=WITH_INDICES)
def fractional_max_pool3d(
    input: Array,
    kernel_size: Sizes,
    output_size: Sizes | None = None,
    output_ratio: Ratios | None = None,
    return_indices: bool = False,
    _random_samples: Array | None = None,
    *,
    key: Array | None = None,
) -> Any:
    """`fractional_max_pool2d` for `[batch, channels, depth, height, width]`.

    Backward: `g` to the window's first maximum. A NaN wins.
    """
    return _pool(
        3, input, kernel_size, output_size, output_ratio, return_indices, _random_samples, key
    )
