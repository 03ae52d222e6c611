"""The activations `x·gate(x)`, where the gate rises from 0 to 1.

In the left tail the gate underflows before its product with `x` does, so the exponential is
taken as the square of its `root`, and the second factor comes last.
"""

import math
from typing import Literal

import jax.numpy as jnp
from jax import Array, lax

from fvjp._core import op, require_floating, rule
from fvjp._ops.sigmoids import folded

_CUBIC = 0.044715
_SCALE = 2 * math.sqrt(2 / math.pi)
"""gelu's tanh form is `x·σ(_SCALE·(x + _CUBIC·x³))`: `1 + tanh` would cancel."""
_PEAK = 1 / math.sqrt(2 * math.pi)
"""The normal density at 0."""
_SATURATED = 2000.0
"""Every gate is exactly 0 or 1 beyond this, even in float64. Clipping there avoids `inf·0`."""


def _clipped(x: Array) -> Array:
    return jnp.clip(x, -_SATURATED, _SATURATED)


def _gated(x: Array, z: Array) -> Array:
    """`x·σ(z)`, for a `z` with the sign of `x`."""
    root = jnp.exp(folded(z) / 2)
    return jnp.where(z < 0, _clipped(x) * root * root, x) / (1 + root * root)


def _gated_slope(z: Array, stretch: Array) -> Array:
    """The slope of `x·σ(z)`, given `stretch = x·dz/dx`."""
    root = jnp.exp(folded(z) / 2)
    total = 1 + root * root
    left, right = (total + stretch) * root * root, total + stretch * root * root
    return jnp.where(z < 0, left, right) / jnp.square(total)


@rule
def _silu(x: Array) -> Array:
    return _gated(x, x)


@_silu.backward
def _(g: Array, y: Array, x: Array) -> Array:
    return g * _gated_slope(x, _clipped(x))


@op
def silu(input: Array, inplace: bool = False) -> Array:
    """`x·σ(x)`.

    Backward: `g·σ(x)·(1 + x·σ(−x))`. Only `x` is saved.
    """
    require_floating(input=input)
    return _silu(input)


@rule
def _gelu_tanh(x: Array) -> Array:
    near = _clipped(x)
    return _gated(x, near * (_SCALE + _SCALE * _CUBIC * (near * near)))


@_gelu_tanh.backward
def _(g: Array, y: Array, x: Array) -> Array:
    x = _clipped(x)
    z = x * (_SCALE + _SCALE * _CUBIC * (x * x))
    return g * _gated_slope(z, x * (_SCALE + 3 * _SCALE * _CUBIC * (x * x)))


@rule
def _gelu(x: Array) -> Array:
    return x / 2 * lax.erfc(-x / math.sqrt(2))


@_gelu.backward
def _(g: Array, y: Array, x: Array) -> Array:
    x = _clipped(x)
    root = jnp.exp(-x * x / 4)
    return g * (lax.erfc(-x / math.sqrt(2)) / 2 + _PEAK * x * root * root)


@op
def gelu(input: Array, approximate: Literal["none", "tanh"] = "none") -> Array:
    """`x·Φ(x)`, where `Φ` is the normal distribution function or its `tanh` approximation.

    Backward: `g·(Φ(x) + x·Φ'(x))`, accurate far into the negative tail. Only `x` is saved.
    """
    require_floating(input=input)
    return _gelu_tanh(input) if approximate == "tanh" else _gelu(input)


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
