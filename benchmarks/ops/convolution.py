"""Convolutions."""

import math
from functools import partial
from typing import Any

from jax import Array, lax

from benchmarks.ops.calls import IMAGE, case, with_options, workload
from benchmarks.workload import Random, Shape, Workload, label, normal


def _conv2d_in_jax(
    x: Array, w: Array, b: Array, *, stride: int, padding: int, groups: int
) -> Array:
    y = lax.conv_general_dilated(
        x, w, (stride, stride), [(padding, padding)] * 2, feature_group_count=groups
    )
    return y + b[:, None, None]


def conv2d(
    rng: Random, shape: Shape, out: int, kernel: int, stride: int = 1, groups: int = 1
) -> Workload:
    w = normal(rng, out, shape[1] // groups, kernel, kernel)
    options: dict[str, Any] = {"stride": stride, "padding": kernel // 2, "groups": groups}
    positions = shape[0] * math.prod(math.ceil(size / stride) for size in shape[2:])
    return workload(
        f"{label(shape)} to {out}, kernel {kernel}",
        "conv2d",
        with_options(**options),
        partial(_conv2d_in_jax, **options),
        (normal(rng, *shape), w, normal(rng, out)),
        flops=6 * positions * w.size,
        has_images=True,
        compiles=False,
    )


def depthwise(rng: Random, shape: Shape, kernel: int) -> Workload:
    return conv2d(rng, shape, shape[1], kernel, groups=shape[1])


def _conv_transpose2d_in_jax(x: Array, w: Array, b: Array, *, stride: int, padding: int) -> Array:
    edges = [(size - 1 - padding,) * 2 for size in w.shape[2:]]
    layout = ("NCHW", "OIHW", "NCHW")
    y = lax.conv_transpose(
        x, w, (stride, stride), edges, dimension_numbers=layout, transpose_kernel=True
    )
    return y + b[:, None, None]


def conv_transpose2d(rng: Random, shape: Shape, out: int, kernel: int) -> Workload:
    w = normal(rng, shape[1], out, kernel, kernel)
    options: dict[str, Any] = {"stride": 2, "padding": (kernel - 1) // 2}
    return workload(
        f"{label(shape)} to {out}, kernel {kernel}",
        "conv_transpose2d",
        with_options(**options),
        partial(_conv_transpose2d_in_jax, **options),
        (normal(rng, *shape), w, normal(rng, out)),
        flops=6 * shape[0] * math.prod(shape[2:]) * w.size,
        has_images=True,
        compiles=False,
    )


CASES = {
    "conv2d_3x3": case(
        "layers",
        conv2d,
        [((8, 64, 56, 56), 64, 3), ((8, 256, 14, 14), 256, 3), ((5, 48, 37, 41), 80, 3)],
        tiny=(IMAGE, 3, 3),
    ),
    "conv2d_strided": case(
        "layers",
        partial(conv2d, stride=2),
        [((8, 64, 56, 56), 128, 3), ((4, 3, 224, 224), 64, 7), ((5, 40, 45, 39), 72, 3)],
        tiny=(IMAGE, 3, 3),
    ),
    "conv2d_1x1": case(
        "layers",
        conv2d,
        [((8, 256, 56, 56), 64, 1), ((8, 256, 14, 14), 1024, 1), ((5, 72, 29, 31), 120, 1)],
        tiny=(IMAGE, 3, 1),
    ),
    "conv2d_depthwise": case(
        "layers",
        depthwise,
        [((4, 96, 56, 56), 3), ((4, 384, 14, 14), 7), ((5, 72, 29, 31), 5)],
        tiny=(IMAGE, 3),
    ),
    "conv_transpose2d": case(
        "layers",
        conv_transpose2d,
        [((8, 128, 16, 16), 64, 4), ((4, 128, 28, 28), 64, 2), ((5, 48, 19, 23), 40, 3)],
        tiny=(IMAGE, 3, 4),
    ),
}
