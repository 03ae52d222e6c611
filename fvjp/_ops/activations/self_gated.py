"""The activations `x·gate(x)`, where the gate rises from 0 to 1.

In the left tail the gate underflows before its product with `x` does, so the exponential is
taken as the square of its `root`, and the second factor comes last.
"""

import math
from dataclasses import dataclass
from typing import Literal

import jax.numpy as jnp
from jax import Array, lax

from fvjp._core import (
    clipped,
    is_complex,
    kernel,
    op,
    require_floating,
    rule,
)
from fvjp._ops.activations.sigmoids import minus_abs, sigmoid
from fvjp._ops.elementwise.arithmetic import mul
from fvjp._ops.elementwise.form import elementwise
from fvjp._ops.elementwise.polynomials import horner


@dataclass(frozen=True)
class Logit:
    """The `z = linear·x + cubic·x³` of a gate `σ(z)`."""

    linear: float
    cubic: float

    def __call__(self, x: Array, scale: float = 1) -> Array:
        """`scale·z`."""
        return _odd_cubic(x, scale * self.linear, scale * self.cubic)

    def stretch(self, x: Array, scale: float = 1) -> Array:
        """`scale·x·dz/dx`."""
        return _odd_cubic(x, scale * self.linear, 3 * scale * self.cubic)


def _odd_cubic(x: Array, linear: float, cubic: float) -> Array:
    return x * (linear + cubic * (x * x)) if cubic else x * linear


SILU = Logit(linear=1.0, cubic=0.0)
GELU_TANH = Logit(linear=math.sqrt(8 / math.pi), cubic=0.044715 * math.sqrt(8 / math.pi))
"""`(1 + tanh(u))/2` is `σ(2u)`, which does not cancel."""

_PEAK = 1 / math.sqrt(2 * math.pi)
"""The normal density at 0."""
_TAIL_SERIES = (-945.0, 105.0, -15.0, 3.0, -1.0, 1.0)
"""`−x·Φ(x)/Φ'(x)` far to the left, in powers of `1/x²`."""
_SATURATED = 2000.0
"""Every gate is exactly 0 or 1 beyond this, even in float64. Clipping there avoids `inf·0`."""


def _clipped(x: Array) -> Array:
    return clipped(x, -_SATURATED, _SATURATED)


@kernel(widen=True)
def gated(x: Array, *, logit: Logit) -> Array:
    root = jnp.exp(logit(minus_abs(_clipped(x))) / 2)
    return jnp.where(x < 0, _clipped(x) * root * root, x) / (1 + root * root)


@kernel(widen=True)
def gated_backward(g: Array, x: Array, *, logit: Logit) -> Array:
    x = _clipped(x)
    root = jnp.exp(logit(minus_abs(x)) / 2)
    total, stretch = 1 + root * root, logit.stretch(x)
    left, right = (total + stretch) * root * root, total + stretch * root * root
    return g * (jnp.where(x < 0, left, right) / jnp.square(total))


@rule(widen=False)
def _logistic_gate(x: Array, *, logit: Logit) -> Array:
    """`x·σ(logit(x))`."""
    return gated(x, logit=logit)


@_logistic_gate.backward
def _(g: Array, y: Array, x: Array, *, logit: Logit) -> Array:
    return gated_backward(g, x, logit=logit)


@op(complex=True)
def silu(input: Array, inplace: bool = False) -> Array:
    """`x·σ(x)`.

    Backward: `g·σ(x)·(1 + x·σ(−x))`. Only `x` is saved.
    """
    if is_complex(input.dtype):
        return mul(input, sigmoid(input))
    require_floating(input=input)
    return _logistic_gate(input, logit=SILU)


def _far_left(x: Array) -> tuple[Array, Array, Array]:
    """Where `Φ(x)` is about to underflow; and `x` and `−x·Φ(x)/Φ'(x)` there."""
    edge = 1 - math.sqrt(-2 * math.log(jnp.finfo(x.dtype).tiny))
    far = clipped(x, -_SATURATED, edge / 2)
    return x < edge, far, horner(_TAIL_SERIES, 1 / (far * far))


@kernel(widen=True)
def normal_gated(x: Array) -> Array:
    is_far, far, ratio = _far_left(x)
    tail = -_PEAK * ratio * jnp.exp(-far * far / 2)
    return jnp.where(is_far, tail, x * (lax.erfc(-_clipped(x) / math.sqrt(2)) / 2))


@kernel(widen=True)
def normal_gated_backward(g: Array, x: Array) -> Array:
    x = _clipped(x)
    is_far, far, ratio = _far_left(x)
    root = jnp.exp(-x * x / 4)
    rise = _PEAK * jnp.where(is_far, x - ratio / far, x) * root * root
    return g * (jnp.where(is_far, 0, lax.erfc(-x / math.sqrt(2)) / 2) + rise)


@rule(widen=False)
def _gelu(x: Array) -> Array:
    return normal_gated(x)


@_gelu.backward
def _(g: Array, y: Array, x: Array) -> Array:
    return normal_gated_backward(g, x)


@op
def gelu(input: Array, approximate: Literal["none", "tanh"] = "none") -> Array:
    """`x·Φ(x)`, where `Φ` is the normal distribution function or its `tanh` approximation.

    Backward: `g·(Φ(x) + x·Φ'(x))`, accurate far into the negative tail. Only `x` is saved.
    """
    require_floating(input=input)
    return _logistic_gate(input, logit=GELU_TANH) if approximate == "tanh" else _gelu(input)


def _mish_parts(x: Array) -> tuple[Array, Array, Array]:
    """`root`, `p` and `q`, where `p/q` is `e^x` and neither is above 1."""
    root = jnp.exp(minus_abs(x) / 2)
    return root, jnp.where(x < 0, root * root, 1), jnp.where(x < 0, 1, root * root)


def _mish_backward(g: Array, y: Array, x: Array, **_: bool) -> Array:
    root, p, q = _mish_parts(x)
    total = p * (p + 2 * q) + 2 * q * q
    slope = (p + 2 * q + 4 * _clipped(x) * q * q * (p + q) / total) / total
    return g * jnp.where(x < 0, slope * root * root, slope)


@elementwise(_mish_backward, integers=False)
def mish(input: Array, inplace: bool = False) -> Array:
    """`x·tanh(softplus(x))`.

    Backward: `g·(t + x·σ(x)·(1 − t²))` with `t = tanh(softplus(x))`, as a ratio of powers of `eˣ`.
    """
    # With e = eˣ, tanh(softplus(x)) is e·(e + 2)/(e·(e + 2) + 2).
    root, p, q = _mish_parts(input)
    share = (p + 2 * q) / (p * (p + 2 * q) + 2 * q * q)
    return jnp.where(input < 0, _clipped(input) * share * root * root, input * share)
