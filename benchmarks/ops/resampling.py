"""Pooling, and sampling between pixels."""

from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.scipy.ndimage import map_coordinates

from benchmarks.ops.calls import IMAGE, case, shapes, with_options, workload
from benchmarks.workload import Random, Shape, Workload, label, normal


def _max_pool2d_in_jax(x: Array, *, kernel_size: int, stride: int, padding: int) -> Array:
    window, strides = (1, 1, kernel_size, kernel_size), (1, 1, stride, stride)
    edges = [(0, 0), (0, 0), (padding, padding), (padding, padding)]
    return lax.reduce_window(x, -jnp.inf, lax.max, window, strides, edges)


def max_pool2d(rng: Random, shape: Shape, *, kernel: int) -> Workload:
    options: dict[str, Any] = {"kernel_size": kernel, "stride": 2, "padding": (kernel - 1) // 2}
    plain = partial(_max_pool2d_in_jax, **options)
    return workload(
        label(shape),
        "max_pool2d",
        with_options(**options),
        plain,
        (normal(rng, *shape),),
        has_images=True,
    )


def _grid_sample_in_jax(x: Array, grid: Array) -> Array:
    def sample(image: Array, points: Array) -> Array:
        rows = ((points[..., 1] + 1) * image.shape[1] - 1) / 2
        columns = ((points[..., 0] + 1) * image.shape[2] - 1) / 2
        return jax.vmap(lambda plane: map_coordinates(plane, [rows, columns], order=1))(image)

    return jax.vmap(sample)(x, grid)


def grid_sample(rng: Random, shape: Shape) -> Workload:
    n, _, height, width = shape
    pixels = np.stack(np.meshgrid(np.arange(width), np.arange(height)), -1)
    # A flow of a few pixels that stays off pixel centres, where rounding would pick the gradient.
    each = (n, height, width, 2)
    points = pixels + rng.integers(-3, 3, each) + rng.uniform(0.05, 0.95, each)
    grid = ((2 * points + 1) / (width, height) - 1).astype(np.float32)
    arrays = (normal(rng, *shape), grid)
    call = with_options(align_corners=False)
    return workload(label(shape), "grid_sample", call, _grid_sample_in_jax, arrays, has_images=True)


def _interpolate_in_jax(x: Array, *, size: tuple[int, int]) -> Array:
    return jax.image.resize(x, (*x.shape[:2], *size), "bilinear", antialias=False)


def interpolate(rng: Random, shape: Shape, size: tuple[int, int]) -> Workload:
    return workload(
        f"{label(shape)} to {label(size)}",
        "interpolate",
        with_options(size=size, mode="bilinear"),
        partial(_interpolate_in_jax, size=size),
        (normal(rng, *shape),),
        has_images=True,
    )


CASES = {
    "max_pool2d_3/2": case(
        "layers",
        partial(max_pool2d, kernel=3),
        shapes((8, 64, 112, 112), (16, 192, 28, 28), (5, 96, 55, 55)),
        tiny=(IMAGE,),
    ),
    "max_pool2d_2/2": case(
        "layers",
        partial(max_pool2d, kernel=2),
        shapes((4, 128, 112, 112), (64, 64, 32, 32), (5, 48, 75, 61)),
        tiny=(IMAGE,),
    ),
    "grid_sample": case(
        "layers",
        grid_sample,
        shapes((8, 32, 64, 64), (4, 3, 256, 256), (3, 19, 57, 75)),
        tiny=(IMAGE,),
    ),
    "interpolate": case(
        "layers",
        interpolate,
        [((8, 64, 32, 32), (64, 64)), ((2, 21, 64, 64), (256, 256)), ((3, 19, 45, 61), (97, 131))],
        tiny=(IMAGE, (9, 13)),
    ),
}
