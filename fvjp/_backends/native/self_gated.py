"""`gelu` and `silu`, in about thirty vector instructions an element.

Each is `f(x) = x·gate(x)` with `gate(x) = 1 − gate(−x)`. So `f(x) = x + f(−x)` and
`f'(x) = 1 − f'(−x)`, and only the left side, at `−t` for `t = |x|`, has to be computed.
"""

import math
from typing import Any

from jax import Array

from fvjp._backends.native.images.planes import from_pixels
from fvjp._backends.native.runtime import (
    LANES,
    Buffer,
    Result,
    Task,
    Vector,
    blocks,
    compiled,
    load,
    native,
    prefetch,
    reinterpreted,
    share,
    store,
    tasks_for,
    viewed,
    where,
)
from fvjp._core.kernel import shapes_channels_last
from fvjp._jax import channels_last
from fvjp._ops.activations.self_gated import GELU_TANH, SILU, Logit

_LOG2_E = 1 / math.log(2)
_LIFT = 2.0**16
"""Keeps an exponential in the normal range for as long as the result it is a factor of."""
_ROUNDER = 1.5 * 2**23 + 127 + math.log2(_LIFT)
"""Added to a float32, it leaves the nearest whole number, as an exponent, in the lowest bits."""
_PEAK = 1 / math.sqrt(2 * math.pi)

_NORMAL_LIMIT = 14.08
_LIMITS = {SILU: 99.1, GELU_TANH: 10.49}
"""The `x` at which each gate's exponential is `2^−143`."""

_AHEAD = 64 * LANES
"""Entries. The arithmetic would otherwise wait for memory, and memory for it."""


@compiled
def _lifted_exp2(u: Vector) -> Vector:
    """`_LIFT·2ᵘ` within one rounding, for `u` from 0 down to −143, where it is 0."""
    exponent = u + _ROUNDER
    f = u - (exponent - _ROUNDER)
    series = ((0.00132186725 * f + 0.00967169794) * f + 0.0555089295) * f + 0.24022238
    return ((series * f + 0.693146856) * f + 1) * reinterpreted(reinterpreted(exponent) << 23)


@compiled
def _distance(x: Vector, limit: float) -> Vector:
    return where(abs(x) > limit, limit, abs(x))


@compiled
def _normal_left(x: Vector) -> tuple[Vector, Vector]:
    """`−f(−t)` and `f'(−t)`."""
    t = _distance(x, _NORMAL_LIMIT)
    # A minimax fit of `Φ(−t)·e^(t²/2)`, a third of a unit off in `gelu` and its slope.
    above = ((0.0140088274 * t + 0.10650969) * t + 0.339035281) * t + 0.5
    below = (((0.0351277365 * t + 0.266558927) * t + 0.890683621) * t + 1.47595332) * t + 1
    bell = _lifted_exp2(t * t * (-_LOG2_E / 2))
    return above * bell * t / (_LIFT * below), (above / below - t * _PEAK) / _LIFT * bell


@compiled
def _logistic_left(x: Vector, linear: float, cubic: float, limit: float) -> tuple[Vector, Vector]:
    t = _distance(x, limit)
    decay = _lifted_exp2(t * (-_LOG2_E * linear + -_LOG2_E * cubic * (t * t)))
    total, stretch = _LIFT + decay, t * (_LIFT * linear + 3 * _LIFT * cubic * (t * t))
    return t * decay / total, (total - stretch) * decay / (total * total)


@compiled
def _left(x: Vector, gate: Any) -> tuple[Vector, Vector]:
    """`gate` is a `Logit`'s two factors and its limit, or zeros for the normal distribution."""
    return _normal_left(x) if gate[0] == 0 else _logistic_left(x, *gate)


@compiled
def gated_vector(x: Vector, gate: Any) -> Vector:
    return where(x < 0, 0, x) - _left(x, gate)[0]


@compiled
def gated_slope(x: Vector, gate: Any) -> Vector:
    slope = _left(x, gate)[1]
    return where(x < 0, slope, 1 - slope)


def gate_of(logit: Logit | None = None) -> tuple[float, float, float]:
    return (float(logit.linear), float(logit.cubic), _LIMITS[logit]) if logit else (0.0, 0.0, 0.0)


@native(x="rows n", y="rows n")
def _values(task: Task, x: Buffer, y: Buffer, gate: Any) -> None:
    source, target = viewed(x), viewed(y)
    for vector in range(*share(task, blocks(len(source), LANES))):
        i = vector * LANES
        prefetch(source, i + _AHEAD, 1)
        prefetch(target, i + _AHEAD, 1)
        store(target, i, gated_vector(load(source, i), gate))


@native(g="rows n", x="rows n", dx="rows n")
def _gradients(task: Task, g: Buffer, x: Buffer, dx: Buffer, gate: Any) -> None:
    cotangents, source, target = viewed(g), viewed(x), viewed(dx)
    for vector in range(*share(task, blocks(len(source), LANES))):
        i = vector * LANES
        prefetch(cotangents, i + _AHEAD, 1)
        prefetch(source, i + _AHEAD, 1)
        prefetch(target, i + _AHEAD, 1)
        store(target, i, load(cotangents, i) * gated_slope(load(source, i), gate))


def _entry_by_entry(loop: Any, arrays: list[Array], logit: Logit | None) -> Array:
    x, gate = arrays[0], gate_of(logit)
    in_pixels = x.shape in shapes_channels_last()
    matrices = [channels_last(x) if in_pixels else x for x in arrays]
    matrices = [x.reshape(-1, *x.shape[-1:] or (1,)) for x in matrices]
    y = loop(*matrices, Result(matrices[0].shape, x.dtype), gate, tasks=tasks_for(x.size, x.size))
    return from_pixels(y, x.shape) if in_pixels else y.reshape(x.shape)


def gated(x: Array, *, logit: Logit) -> Array:
    return _entry_by_entry(_values, [x], logit)


def gated_backward(g: Array, x: Array, *, logit: Logit) -> Array:
    return _entry_by_entry(_gradients, [g, x], logit)


def normal_gated(x: Array) -> Array:
    return _entry_by_entry(_values, [x], None)


def normal_gated_backward(g: Array, x: Array) -> Array:
    return _entry_by_entry(_gradients, [g, x], None)
