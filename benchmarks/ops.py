"""The op cases. Each has three sizes from real models, the last of them odd, and a tiny one."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import torch
import torch.nn.functional as F

import fvjp
from benchmarks import plain
from benchmarks.workload import Case, Random, Shape, Version, Workload, label, normal


def _workload(
    size: str,
    name: str,
    call: Callable[..., Any],
    in_jax: Callable[..., Any],
    varied: tuple[Any, ...],
    fixed: tuple[Any, ...] = (),
    flops: int = 0,
) -> Workload:
    """`call(op, *arrays)` is given fvjp's op `name`, and PyTorch's: they have one signature."""
    in_fvjp = partial(call, getattr(fvjp, name))
    in_torch = partial(call, getattr(F, name, None) or getattr(torch, name))
    ours, jaxs, torchs = (Version(f, varied, fixed) for f in (in_fvjp, in_jax, in_torch))
    return Workload(size, ours, jaxs, torchs, flops)


def _with(**options: Any) -> Callable[..., Any]:
    return lambda op, *arrays: op(*arrays, **options)


def conv2d(
    rng: Random, shape: Shape, out: int, kernel: int, stride: int = 1, groups: int = 1
) -> Workload:
    w = normal(rng, out, shape[1] // groups, kernel, kernel)
    options: dict[str, Any] = {"stride": stride, "padding": kernel // 2, "groups": groups}
    positions = shape[0] * math.prod(math.ceil(size / stride) for size in shape[2:])
    return _workload(
        f"{label(shape)} to {out}, kernel {kernel}",
        "conv2d",
        _with(**options),
        partial(plain.conv2d, **options),
        (normal(rng, *shape), w, normal(rng, out)),
        flops=6 * positions * w.size,
    )


def depthwise(rng: Random, shape: Shape, kernel: int) -> Workload:
    return conv2d(rng, shape, shape[1], kernel, groups=shape[1])


def conv_transpose2d(rng: Random, shape: Shape, out: int, kernel: int) -> Workload:
    w = normal(rng, shape[1], out, kernel, kernel)
    options: dict[str, Any] = {"stride": 2, "padding": (kernel - 1) // 2}
    return _workload(
        f"{label(shape)} to {out}, kernel {kernel}",
        "conv_transpose2d",
        _with(**options),
        partial(plain.conv_transpose2d, **options),
        (normal(rng, *shape), w, normal(rng, out)),
        flops=6 * shape[0] * math.prod(shape[2:]) * w.size,
    )


def max_pool2d(rng: Random, shape: Shape, *, kernel: int) -> Workload:
    options: dict[str, Any] = {"kernel_size": kernel, "stride": 2, "padding": (kernel - 1) // 2}
    in_jax = partial(plain.max_pool2d, **options)
    return _workload(label(shape), "max_pool2d", _with(**options), in_jax, (normal(rng, *shape),))


def grid_sample(rng: Random, shape: Shape) -> Workload:
    n, _, height, width = shape
    pixels = np.stack(np.meshgrid(np.arange(width), np.arange(height)), -1)
    # A flow of a few pixels that stays off pixel centres, where rounding would pick the gradient.
    each = (n, height, width, 2)
    points = pixels + rng.integers(-3, 3, each) + rng.uniform(0.05, 0.95, each)
    grid = ((2 * points + 1) / (width, height) - 1).astype(np.float32)
    arrays = (normal(rng, *shape), grid)
    call = _with(align_corners=False)
    return _workload(label(shape), "grid_sample", call, plain.grid_sample, arrays)


def interpolate(rng: Random, shape: Shape, size: tuple[int, int]) -> Workload:
    return _workload(
        f"{label(shape)} to {label(size)}",
        "interpolate",
        _with(size=size, mode="bilinear"),
        partial(plain.interpolate, size=size),
        (normal(rng, *shape),),
    )


def _with_weight_and_bias(rng: Random, shape: Shape, dim: int) -> tuple[Any, ...]:
    return normal(rng, *shape), normal(rng, shape[dim]), normal(rng, shape[dim])


def layer_norm(rng: Random, shape: Shape) -> Workload:
    return _workload(
        label(shape),
        "layer_norm",
        lambda op, x, w, b: op(x, shape[-1:], w, b),
        plain.layer_norm,
        _with_weight_and_bias(rng, shape, -1),
    )


def rms_norm(rng: Random, shape: Shape) -> Workload:
    return _workload(
        label(shape),
        "rms_norm",
        lambda op, x, w: op(x, shape[-1:], w, plain.EPS),
        plain.rms_norm,
        (normal(rng, *shape), normal(rng, shape[-1])),
    )


def batch_norm(rng: Random, shape: Shape) -> Workload:
    return _workload(
        label(shape),
        "batch_norm",
        lambda op, x, w, b: op(x, None, None, w, b, training=True),
        plain.batch_norm,
        _with_weight_and_bias(rng, shape, 1),
    )


def group_norm(rng: Random, shape: Shape, groups: int) -> Workload:
    return _workload(
        f"{label(shape)}, {groups} groups",
        "group_norm",
        lambda op, x, w, b: op(x, groups, w, b),
        partial(plain.group_norm, groups=groups),
        _with_weight_and_bias(rng, shape, 1),
    )


def activation(name: str, in_jax: Callable[..., Any], **options: Any) -> Callable[..., Workload]:
    def build(rng: Random, shape: Shape) -> Workload:
        return _workload(label(shape), name, _with(**options), in_jax, (normal(rng, *shape),))

    return build


def along(name: str, in_jax: Callable[..., Any], spread: float = 1) -> Callable[..., Workload]:
    """An op over `dim`, of entries around 1. A small `spread` keeps a long product finite."""

    def build(rng: Random, shape: Shape, dim: int | Shape) -> Workload:
        x = 1 + spread * normal(rng, *shape)
        size = f"{label(shape)}, dim {dim}"
        return _workload(size, name, _with(dim=dim), partial(in_jax, axis=dim), (x,))

    return build


def sort(rng: Random, shape: Shape) -> Workload:
    return _workload(
        label(shape),
        "sort",
        lambda op, x: op(x, stable=True).values,
        jnp.sort,
        (normal(rng, *shape),),
    )


def topk(rng: Random, shape: Shape, k: int) -> Workload:
    # Zipf's law: no ties among the largest even in bfloat16, since PyTorch leaves their order open.
    x = 1 / (1 + rng.random(shape).argsort(-1).astype(np.float32))
    return _workload(
        f"{label(shape)}, k {k}",
        "topk",
        lambda op, x: op(x, k).values,
        lambda x: jax.lax.top_k(x, k)[0],
        (x,),
    )


def linear(rng: Random, shape: Shape, out: int) -> Workload:
    return _workload(
        f"{label(shape)} to {out}",
        "linear",
        _with(),
        lambda x, w, b: x @ w.T + b,
        (normal(rng, *shape), normal(rng, out, shape[-1]), normal(rng, out)),
        flops=6 * math.prod(shape) * out,
    )


def cross_entropy(rng: Random, shape: Shape) -> Workload:
    logits, labels = normal(rng, *shape), rng.integers(shape[1], size=shape[0])
    return _workload(
        label(shape), "cross_entropy", _with(), plain.cross_entropy, (logits,), (labels,)
    )


def attention(rng: Random, shape: Shape) -> Workload:
    return _workload(
        label(shape),
        "scaled_dot_product_attention",
        _with(is_causal=True),
        plain.causal_attention,
        tuple(normal(rng, *shape) for _ in "qkv"),
        flops=6 * math.prod(shape) * shape[2],  # Six products, each over half of the scores.
    )


def _shapes(*shapes: Shape) -> list[tuple[Shape]]:
    return [(shape,) for shape in shapes]


_IMAGE, _ROWS = (2, 4, 7, 6), (5, 9)
_FEATURES = _shapes((4096, 768), (512, 4096), (7, 197, 1001))
_HIDDEN = _shapes((2, 512, 3072), (8, 96, 56, 56), (3, 197, 1531))
_LOGITS = _shapes((4096, 1000), (128, 32000), (77, 50257))
_REDUCED = [((4096, 1024), -1), ((16, 256, 28, 28), (2, 3)), ((37, 1021, 67), 1)]

CASES = {
    "conv2d_3x3": Case(
        conv2d,
        [((8, 64, 56, 56), 64, 3), ((8, 256, 14, 14), 256, 3), ((5, 48, 37, 41), 80, 3)],
        tiny=(_IMAGE, 3, 3),
    ),
    "conv2d_strided": Case(
        partial(conv2d, stride=2),
        [((8, 64, 56, 56), 128, 3), ((4, 3, 224, 224), 64, 7), ((5, 40, 45, 39), 72, 3)],
        tiny=(_IMAGE, 3, 3),
    ),
    "conv2d_1x1": Case(
        conv2d,
        [((8, 256, 56, 56), 64, 1), ((8, 256, 14, 14), 1024, 1), ((5, 72, 29, 31), 120, 1)],
        tiny=(_IMAGE, 3, 1),
    ),
    "conv2d_depthwise": Case(
        depthwise,
        [((4, 96, 56, 56), 3), ((4, 384, 14, 14), 7), ((5, 72, 29, 31), 5)],
        tiny=(_IMAGE, 3),
    ),
    "conv_transpose2d": Case(
        conv_transpose2d,
        [((8, 128, 16, 16), 64, 4), ((4, 128, 28, 28), 64, 2), ((5, 48, 19, 23), 40, 3)],
        tiny=(_IMAGE, 3, 4),
    ),
    "max_pool2d_3/2": Case(
        partial(max_pool2d, kernel=3),
        _shapes((8, 64, 112, 112), (16, 192, 28, 28), (5, 96, 55, 55)),
        tiny=(_IMAGE,),
    ),
    "max_pool2d_2/2": Case(
        partial(max_pool2d, kernel=2),
        _shapes((4, 128, 112, 112), (64, 64, 32, 32), (5, 48, 75, 61)),
        tiny=(_IMAGE,),
    ),
    "grid_sample": Case(
        grid_sample, _shapes((8, 32, 64, 64), (4, 3, 256, 256), (3, 19, 57, 75)), tiny=(_IMAGE,)
    ),
    "interpolate": Case(
        interpolate,
        [((8, 64, 32, 32), (64, 64)), ((2, 21, 64, 64), (256, 256)), ((3, 19, 45, 61), (97, 131))],
        tiny=(_IMAGE, (9, 13)),
    ),
    "layer_norm": Case(layer_norm, _FEATURES, tiny=(_ROWS,)),
    "rms_norm": Case(rms_norm, _FEATURES, tiny=(_ROWS,)),
    "batch_norm": Case(
        batch_norm, _shapes((16, 64, 56, 56), (32, 512, 7, 7), (5, 72, 37, 41)), tiny=(_IMAGE,)
    ),
    "group_norm": Case(
        group_norm,
        [((4, 128, 64, 64), 32), ((8, 512, 16, 16), 32), ((5, 72, 37, 41), 9)],
        tiny=(_IMAGE, 2),
    ),
    "softmax": Case(
        activation("softmax", jax.nn.softmax, dim=-1),
        _shapes((4, 12, 256, 256), (128, 32000), (3, 12, 197, 197)),
        tiny=(_ROWS,),
    ),
    "log_softmax": Case(
        activation("log_softmax", jax.nn.log_softmax, dim=-1), _LOGITS, tiny=(_ROWS,)
    ),
    "gelu": Case(
        activation("gelu", partial(jax.nn.gelu, approximate=False)), _HIDDEN, tiny=(_ROWS,)
    ),
    "silu": Case(activation("silu", jax.nn.silu), _HIDDEN, tiny=(_ROWS,)),
    "amax": Case(along("amax", jnp.max), _REDUCED, tiny=(_IMAGE, (2, 3))),
    "var": Case(along("var", partial(jnp.var, ddof=1)), _REDUCED, tiny=(_IMAGE, (2, 3))),
    "prod": Case(
        along("prod", jnp.prod, spread=0.02),
        [((2048, 1024), -1), ((32768, 32), -1), ((37, 251, 67), 1)],
        tiny=(_IMAGE, 1),
    ),
    "cumprod": Case(
        along("cumprod", jnp.cumprod, spread=0.02),
        [((4096, 192), -1), ((512, 2048), -1), ((37, 251, 67), 1)],
        tiny=(_IMAGE, 1),
    ),
    "sort": Case(sort, _shapes((256, 1024), (8, 32000), (1531, 101)), tiny=(_ROWS,)),
    "topk": Case(topk, [((64, 32000), 50), ((8192, 64), 8), ((591, 1001), 5)], tiny=(_ROWS, 3)),
    "linear": Case(
        linear, [((2, 512, 768), 3072), ((64, 4096), 1024), ((3, 197, 387), 1001)], tiny=(_ROWS, 4)
    ),
    "cross_entropy": Case(cross_entropy, _LOGITS, tiny=(_ROWS,)),
    "attention": Case(
        attention, _shapes((1, 12, 1024, 64), (8, 8, 256, 64), (3, 5, 333, 48)), tiny=(_IMAGE,)
    ),
}
