"""The activations `x·gate(x)`, where the gate rises from 0 to 1.

In the left tail the gate underflows before its product with `x` does, so the exponential is
taken as the square of its `root`, and the second factor comes last.
"""

import math
from typing import Any, Literal

import jax.numpy as jnp
from jax import Array, lax

from fvjp._core import Tuned, op, require_floating, rule
from fvjp._ops import self_gated_cpu
from fvjp._ops.polynomials import horner
from fvjp._ops.self_gated_cpu import Logit
from fvjp._ops.sigmoids import folded

SILU = Logit(linear=1.0, cubic=0.0, limit=99.1)
GELU_TANH = Logit(
    linear=math.sqrt(8 / math.pi), cubic=0.044715 * math.sqrt(8 / math.pi), limit=10.49
)
"""`(1 + tanh(u))/2` is `σ(2u)`, which does not cancel."""

_PEAK = 1 / math.sqrt(2 * math.pi)
"""The normal density at 0."""
_TAIL_SERIES = (-945.0, 105.0, -15.0, 3.0, -1.0, 1.0)
"""`−x·Φ(x)/Φ'(x)` far to the left, in powers of `1/x²`."""
_SATURATED = 2000.0
"""Every gate is exactly 0 or 1 beyond this, even in float64. Clipping there avoids `inf·0`."""


def _clipped(x: Array) -> Array:
    return jnp.clip(x, -_SATURATED, _SATURATED)


def _is_float32(x: Array, **_: Any) -> bool:
    return x.dtype == jnp.float32


def _plain_gated(x: Array, *, logit: Logit) -> Array:
    root = jnp.exp(logit(folded(_clipped(x))) / 2)
    return jnp.where(x < 0, _clipped(x) * root * root, x) / (1 + root * root)


def _plain_gated_slope(x: Array, *, logit: Logit) -> Array:
    x = _clipped(x)
    root = jnp.exp(logit(folded(x)) / 2)
    total, stretch = 1 + root * root, logit.stretch(x)
    left, right = (total + stretch) * root * root, total + stretch * root * root
    return jnp.where(x < 0, left, right) / jnp.square(total)


gated = Tuned(_plain_gated, self_gated_cpu.gated, _is_float32, shards=True)
gated_slope = Tuned(_plain_gated_slope, self_gated_cpu.gated_slope, _is_float32, shards=True)


@rule
def _logistic_gate(x: Array, *, logit: Logit) -> Array:
    """`x·σ(logit(x))`."""
    return gated(x, logit=logit)


@_logistic_gate.backward
def _(g: Array, y: Array, x: Array, *, logit: Logit) -> Array:
    return g * gated_slope(x, logit=logit)


@op
def silu(input: Array, inplace: bool = False) -> Array:
    """`x·σ(x)`.

    Backward: `g·σ(x)·(1 + x·σ(−x))`. Only `x` is saved.
    """
    require_floating(input=input)
    return _logistic_gate(input, logit=SILU)


def _far_left(x: Array) -> tuple[Array, Array, Array]:
    """Where `Φ(x)` is about to underflow; and `x` and `−x·Φ(x)/Φ'(x)` there."""
    edge = 1 - math.sqrt(-2 * math.log(jnp.finfo(x.dtype).tiny))
    far = jnp.clip(x, -_SATURATED, edge / 2)
    return x < edge, far, horner(_TAIL_SERIES, 1 / (far * far))


def _plain_gelu(x: Array) -> Array:
    is_far, far, ratio = _far_left(x)
    tail = -_PEAK * ratio * jnp.exp(-far * far / 2)
    return jnp.where(is_far, tail, x * (lax.erfc(-_clipped(x) / math.sqrt(2)) / 2))


def _plain_gelu_slope(x: Array) -> Array:
    x = _clipped(x)
    is_far, far, ratio = _far_left(x)
    root = jnp.exp(-x * x / 4)
    rise = _PEAK * jnp.where(is_far, x - ratio / far, x) * root * root
    return jnp.where(is_far, 0, lax.erfc(-x / math.sqrt(2)) / 2) + rise


normal_gated = Tuned(_plain_gelu, self_gated_cpu.gelu, _is_float32, shards=True)
normal_gated_slope = Tuned(_plain_gelu_slope, self_gated_cpu.gelu_slope, _is_float32, shards=True)


@rule
def _gelu(x: Array) -> Array:
    return normal_gated(x)


@_gelu.backward
def _(g: Array, y: Array, x: Array) -> Array:
    return g * normal_gated_slope(x)


@op
def gelu(input: Array, approximate: Literal["none", "tanh"] = "none") -> Array:
    """`x·Φ(x)`, where `Φ` is the normal distribution function or its `tanh` approximation.

    Backward: `g·(Φ(x) + x·Φ'(x))`, accurate far into the negative tail. Only `x` is saved.
    """
    require_floating(input=input)
    return _logistic_gate(input, logit=GELU_TANH) if approximate == "tanh" else _gelu(input)


def _mish_parts(x: Array) -> tuple[Array, Array, Array]:
    """`root`, `p` and `q`, where `p/q` is `e^x` and neither is above 1."""
    root = jnp.exp(folded(x) / 2)
    return root, jnp.where(x < 0, root * root, 1), jnp.where(x < 0, 1, root * root)


@rule
def _mish(x: Array) -> Array:
    # With e = eˣ, tanh(softplus(x)) is e·(e + 2)/(e·(e + 2) + 2).
    root, p, q = _mish_parts(x)
    share = (p + 2 * q) / (p * (p + 2 * q) + 2 * q * q)
    return jnp.where(x < 0, _clipped(x) * share * root * root, x * share)


@_mish.backward
def _(g: Array, y: Array, x: Array) -> Array:
    root, p, q = _mish_parts(x)
    total = p * (p + 2 * q) + 2 * q * q
    slope = (p + 2 * q + 4 * _clipped(x) * q * q * (p + q) / total) / total
    return g * jnp.where(x < 0, slope * root * root, slope)


@op
def mish(input: Array, inplace: bool = False) -> Array:
    """`x·tanh(softplus(x))`.

    Backward: `g·(t + x·σ(x)·(1 − t²))` with `t = tanh(softplus(x))`, as a ratio of powers of `eˣ`.
    """
    require_floating(input=input)
    return _mish(input)
