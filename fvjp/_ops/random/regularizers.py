"""Layers that add noise while training: the kin of `dropout`, and `rrelu`."""

import jax
import jax.numpy as jnp
from jax import Array

from fvjp._core import Shape, check_values, op, poison, require_floating, wide
from fvjp._ops.activations.rectifiers import leaky_relu
from fvjp._ops.elementwise.arithmetic import mul
from fvjp._ops.elementwise.operands import factor
from fvjp._ops.layers.dropout import (
    check_rate,
    is_off,
    per_channel,
    require_key,
    survivors,
    survivors_scale,
    thin,
    thinned,
)

_SELU_FLOOR = -1.7580993408473766
"""The limit of `selu` on the left, to which alpha dropout sets what it drops."""


@op(check=check_rate)
def dropout1d(
    input: Array,
    p: Array | float = 0.5,
    training: bool = True,
    inplace: bool = False,
    *,
    key: Array | None = None,
) -> Array:
    """`dropout` of whole channels of `[batch, channels, length]`. The batch may be left out.

    Backward: that of `dropout`.
    """
    if input.ndim not in (2, 3):
        raise ValueError(f"input must have 3 dims, or 2 without a batch, not shape {input.shape}")
    return thinned(input, p, training, key, (*input.shape[:-1], 1))


@op(check=check_rate)
def dropout3d(
    input: Array,
    p: Array | float = 0.5,
    training: bool = True,
    inplace: bool = False,
    *,
    key: Array | None = None,
) -> Array:
    """`dropout` of whole channels of `[batch, channels, depth, height, width]`.

    With any other number of dims there is no batch, and the channels come first.

    Backward: that of `dropout`.
    """
    shape = per_channel(input) if input.ndim == 5 else per_channel(input[None])[1:]
    return thinned(input, p, training, key, shape)


def _alpha_dropout(input: Array, p: Array | float, key: Array | None, shape: Shape) -> Array:
    require_floating(input=input)
    x, keep = wide(input), survivors(key, p, shape)
    p = factor("p", p, x).astype(x.dtype)
    # The affine map that brings mean and variance back to 0 and 1.
    scale = jnp.sqrt(survivors_scale(p) / (1 + p * _SELU_FLOOR**2))
    shift = scale * _SELU_FLOOR * jnp.where(keep, -p, 1 - p)
    return (thin(x, keep, scale) + shift).astype(input.dtype)


@op(check=check_rate)
def alpha_dropout(
    input: Array,
    p: Array | float = 0.5,
    training: bool = False,
    inplace: bool = False,
    *,
    key: Array | None = None,
) -> Array:
    """Dropout for `selu`, which keeps a mean of 0 and a variance of 1.

    Each element is set to `selu`'s lower limit with probability `p`, and all are then scaled and
    shifted. Unlike `dropout`, it does nothing unless `training` is set.

    Backward: `g` times the scale where the element was kept, else 0.
    """
    return _alpha_dropout(input, p, key, input.shape) if training and not is_off(p) else input


@op(check=check_rate, complex=True)
def feature_alpha_dropout(
    input: Array,
    p: Array | float = 0.5,
    training: bool = False,
    inplace: bool = False,
    *,
    key: Array | None = None,
) -> Array:
    """`alpha_dropout` of whole channels: one draw for each position in the first two dims.

    Backward: that of `alpha_dropout`.
    """
    if not training or is_off(p):
        return input
    return _alpha_dropout(input, p, key, per_channel(input))


def _check_slopes(lower: Array | float, upper: Array | float) -> None:
    check_values(lambda a, b: a > b, "lower must not be greater than upper", lower, upper)


@op(check=_check_slopes)
def rrelu(
    input: Array,
    lower: Array | float = 1 / 8,
    upper: Array | float = 1 / 3,
    training: bool = False,
    inplace: bool = False,
    *,
    key: Array | None = None,
) -> Array:
    """`leaky_relu` with a slope between `lower` and `upper`.

    While training each element draws its own, uniformly. Otherwise it is the middle.

    Backward: `g` where `x > 0`, else `g` times the slope.
    """
    require_floating(input=input)
    x = wide(input)
    lower, upper = factor("lower", lower, x), factor("upper", upper, x)
    width = poison(upper - lower, upper < lower)
    if not training:
        return leaky_relu(input, lower + width / 2)
    key = require_key(key, "the slopes need a random key while training")
    slopes = lower + width * jax.random.uniform(key, x.shape, jnp.float32).astype(x.dtype)
    return mul(x, jnp.where(x > 0, 1, slopes)).astype(input.dtype)
