"""The norm layers."""

from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from benchmarks.libraries import in_jax
from benchmarks.libraries.in_jax import EPS
from benchmarks.ops.calls import IMAGE, ROWS, case, shapes, workload
from benchmarks.workload import Random, Shape, Workload, label, normal


def _with_weight_and_bias(rng: Random, shape: Shape, dim: int) -> tuple[Any, ...]:
    return normal(rng, *shape), normal(rng, shape[dim]), normal(rng, shape[dim])


def layer_norm(rng: Random, shape: Shape) -> Workload:
    return workload(
        label(shape),
        "layer_norm",
        lambda op, x, w, b: op(x, shape[-1:], w, b),
        lambda x, w, b: in_jax.layer_norm(x, shape[-1:], w, b),
        _with_weight_and_bias(rng, shape, -1),
    )


def rms_norm(rng: Random, shape: Shape) -> Workload:
    return workload(
        label(shape),
        "rms_norm",
        lambda op, x, w: op(x, shape[-1:], w, EPS),
        lambda x, w: in_jax.rms_norm(x, shape[-1:], w, EPS),
        (normal(rng, *shape), normal(rng, shape[-1])),
    )


def _scaled_and_shifted(normal: Array, w: Array, b: Array) -> Array:
    return (normal * w[:, None, None] + b[:, None, None]).astype(w.dtype)


def _batch_norm_in_jax(x: Array, w: Array, b: Array) -> Array:
    normal = jax.nn.standardize(x.astype(jnp.float32), (0, 2, 3), epsilon=EPS)
    return _scaled_and_shifted(normal, w, b)


def batch_norm(rng: Random, shape: Shape) -> Workload:
    return workload(
        label(shape),
        "batch_norm",
        lambda op, x, w, b: op(x, None, None, w, b, training=True),
        _batch_norm_in_jax,
        _with_weight_and_bias(rng, shape, 1),
        has_images=True,
    )


def _group_norm_in_jax(x: Array, w: Array, b: Array, *, groups: int) -> Array:
    normal = jax.nn.standardize(x.astype(jnp.float32).reshape(len(x), groups, -1), -1, epsilon=EPS)
    return _scaled_and_shifted(normal.reshape(x.shape), w, b)


def group_norm(rng: Random, shape: Shape, groups: int) -> Workload:
    return workload(
        f"{label(shape)}, {groups} groups",
        "group_norm",
        lambda op, x, w, b: op(x, groups, w, b),
        partial(_group_norm_in_jax, groups=groups),
        _with_weight_and_bias(rng, shape, 1),
        has_images=True,
    )


_FEATURES = shapes((4096, 768), (512, 4096), (7, 197, 1001))

CASES = {
    "layer_norm": case("layers", layer_norm, _FEATURES, tiny=(ROWS,)),
    "rms_norm": case("layers", rms_norm, _FEATURES, tiny=(ROWS,)),
    "batch_norm": case(
        "layers",
        batch_norm,
        shapes((16, 64, 56, 56), (32, 512, 7, 7), (5, 72, 37, 41)),
        tiny=(IMAGE,),
    ),
    "group_norm": case(
        "layers",
        group_norm,
        [((4, 128, 64, 64), 32), ((8, 512, 16, 16), 32), ((5, 72, 37, 41), 9)],
        tiny=(IMAGE, 2),
    ),
}
