"""`gelu` and `silu` in float32, in about thirty vector instructions an element.

Each is `f(x) = x·gate(x)` with `gate(x) = 1 − gate(−x)`. So `f(x) = x + f(−x)` and
`f'(x) = 1 − f'(−x)`, and only the left side, at `−t` for `t = |x|`, has to be computed.
"""

import math
from typing import Any

import jax.numpy as jnp
from jax import Array, lax

from fvjp._backends.cpu.fusion import unshared
from fvjp._ops.activations.self_gated import (
    GELU_TANH,
    SILU,
    Logit,
    gated,
    gated_slope,
    normal_gated,
    normal_gated_slope,
)
from fvjp._ops.elementwise.polynomials import horner

_LOG2_E = 1 / math.log(2)
_LIFT = 2.0**16
"""Keeps an exponential in the normal range for as long as the result it is a factor of."""
_EXP2 = (0.00132186725, 0.00967169794, 0.0555089295, 0.24022238, 0.693146856, 1.0)
"""`2ᶠ` for `|f| ≤ 1/2`, within one rounding."""
_MILLS_ABOVE = (0.0140088274, 0.10650969, 0.339035281, 0.5)
_MILLS_BELOW = (0.0351277365, 0.266558927, 0.890683621, 1.47595332, 1.0)
"""Their ratio is `Φ(−t)·e^(t²/2)`: a minimax fit, a third of a unit off in `gelu` and its slope."""


_LIMITS = {SILU: 99.1, GELU_TANH: 10.49}
"""For each gate `σ(z)`, the `x` at which `e^−z` is `2^−143`."""


def _is_float32(x: Array, **_: Any) -> bool:
    return x.dtype == jnp.float32


def _lifted_exp2(u: Array) -> Array:
    """`_LIFT·2ᵘ` for `u` from 0 down to −143, where it is 0. XLA's `exp` takes twice the work."""
    whole = jnp.rint(u)
    # Added to 2²³, the biased exponent lands in the lowest bits.
    biased = lax.bitcast_convert_type(whole + (2**23 + 127 + math.log2(_LIFT)), jnp.int32)
    return horner(_EXP2, u - whole) * lax.bitcast_convert_type(biased << 23, jnp.float32)


def _distance(x: Array, limit: float) -> Array:
    """`|x|`, up to the limit at which the caller's `_lifted_exp2` is 0."""
    return jnp.where(jnp.abs(x) > limit, limit, jnp.abs(x))


def _value(x: Array, drop: Array) -> Array:
    return jnp.where(x < 0, 0, x) - drop


def _slope(x: Array, left: Array) -> Array:
    # XLA would store a quotient that is read twice, as in `where(x < 0, left, 1 − left)`.
    return jnp.where(x < 0, 1, -1) * left + jnp.where(x < 0, 0, 1)


def _gelu_parts(x: Array) -> tuple[Array, Array, Array, Array]:
    t = _distance(x, 14.08)
    below = horner([_LIFT * c for c in _MILLS_BELOW], t)
    return t, horner(_MILLS_ABOVE, t), below, _lifted_exp2(t * t * (-_LOG2_E / 2))


@normal_gated.implement("cpu", when=_is_float32, shards=True)
def _(x: Array) -> Array:
    t, above, below, bell = _gelu_parts(x)
    return _value(x, above * bell * t / below)


@normal_gated_slope.implement("cpu", when=_is_float32, shards=True)
def _(x: Array) -> Array:
    (x,) = unshared("slope", x)
    t, above, below, bell = _gelu_parts(x)
    return _slope(x, (above / below - t / (_LIFT * math.sqrt(2 * math.pi))) * bell)


@gated.implement("cpu", when=_is_float32, shards=True)
def _(x: Array, *, logit: Logit) -> Array:
    t = _distance(x, _LIMITS[logit])
    decay = _lifted_exp2(logit(t, -_LOG2_E))
    return _value(x, t * decay / (_LIFT + decay))


@gated_slope.implement("cpu", when=_is_float32, shards=True)
def _(x: Array, *, logit: Logit) -> Array:
    (x,) = unshared("slope", x)
    t = _distance(x, _LIMITS[logit])
    decay = _lifted_exp2(logit(t, -_LOG2_E))
    total = _LIFT + decay
    return _slope(x, (total - logit.stretch(t, _LIFT)) * decay / (total * total))
