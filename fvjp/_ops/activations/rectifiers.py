"""The activations that are defined piece by piece. All of them pass NaN on."""

import jax.numpy as jnp
from jax import Array

from fvjp._core import (
    clipped,
    is_floating,
    kernel,
    op,
    require_floating,
    require_same_dtype,
    rule,
)
from fvjp._ops.elementwise.form import elementwise
from fvjp._ops.elementwise.operands import comparable, factor, refuse_bool

_SELU_ALPHA = 1.6732632423543772848170429916717
_SELU_SCALE = 1.0507009873554804934193349852946


@rule(widen=False)
def _relu(x: Array) -> Array:
    return jnp.where(x <= 0, 0, x)


@_relu.backward
def _(g: Array, y: Array, x: Array) -> Array:
    # From y, which the next layer saves anyway.
    return jnp.where(y <= 0, 0, g)


@op(overflow="estimated")
def relu(input: Array, inplace: bool = False) -> Array:
    """`max(x, 0)`.

    Backward: 0 where `x ≤ 0`, else `g`.
    """
    refuse_bool(input=input)
    return _relu(input)


@rule
def _leaky_relu(x: Array, slope: Array) -> Array:
    return jnp.where(x > 0, x, slope * x)


@_leaky_relu.backward
def _(g: Array, y: Array, x: Array, slope: Array) -> tuple[Array, Array]:
    return jnp.where(x > 0, g, g * slope), jnp.where(x > 0, 0, g * x)


@op
def leaky_relu(input: Array, negative_slope: Array | float = 0.01, inplace: bool = False) -> Array:
    """`x` where it is positive, else `negative_slope·x`.

    Backward: `g` where `x > 0`, else `negative_slope·g`, at 0 too.
    """
    require_floating(input=input)
    return _leaky_relu(input, factor("negative_slope", negative_slope, input))


@op
def prelu(input: Array, weight: Array) -> Array:
    """`leaky_relu` with a learned slope: one in all, or one for each channel (dim 1).

    Backward: as `leaky_relu` for `x`, and the sum of `g·x` where `x ≤ 0` for `weight`.
    """
    require_floating(input=input)
    require_same_dtype(input=input, weight=weight)
    channels = input.shape[1] if input.ndim > 1 else 1
    if weight.ndim > 1 or weight.size not in (1, channels):
        raise ValueError(
            f"weight must hold one slope or one for each of the {channels} channels of input of "
            f"shape {input.shape}, but its shape is {weight.shape}"
        )
    return _leaky_relu(
        input, weight.reshape([weight.size if d == 1 else 1 for d in range(input.ndim)])
    )


@rule
def _elu(x: Array, alpha: Array | float, rate: Array | float, *, scale: float) -> Array:
    return jnp.where(x > 0, scale * x, scale * alpha * jnp.expm1(rate * jnp.where(x > 0, 0, x)))


@_elu.backward
def _(
    g: Array, y: Array, x: Array, alpha: Array, rate: Array, *, scale: float
) -> tuple[Array, ...]:
    left = jnp.where(x >= 0, 0, x)
    # By halves: the exponential underflows before its multiple does.
    root = jnp.exp(rate / 2 * left)
    return (
        g * jnp.where(x > 0, scale, scale * alpha * rate * root * root),
        g * scale * jnp.expm1(rate * left),
        g * scale * alpha * left * root * root,
    )


@op
def elu(input: Array, alpha: Array | float = 1.0, inplace: bool = False) -> Array:
    """`x` where it is positive, else `alpha·(eˣ − 1)`.

    Backward: `g` where `x > 0`, else `g·alpha·eˣ`, from `x` and not from the rounded `y`.
    """
    require_floating(input=input)
    return _elu(input, factor("alpha", alpha, input), 1.0, scale=1.0)


@op
def selu(input: Array, inplace: bool = False) -> Array:
    """`1.0507·elu(x, 1.6733)`, which keeps a mean of 0 and a variance of 1.

    Backward: that of `elu`.
    """
    require_floating(input=input)
    return _elu(input, _SELU_ALPHA, 1.0, scale=_SELU_SCALE)


@op
def celu(input: Array, alpha: Array | float = 1.0, inplace: bool = False) -> Array:
    """`x` where it is positive, else `alpha·(e^(x/alpha) − 1)`.

    Backward: `g` where `x > 0`, else `g·e^(x/alpha)`.
    """
    require_floating(input=input)
    if not isinstance(alpha, Array) and alpha == 0:
        raise ValueError("alpha must not be 0")
    alpha = factor("alpha", alpha, input)
    return _elu(input, alpha, 1 / alpha, scale=1.0)


@kernel
def hardtanh_forward(x: Array, low: Array, high: Array) -> Array:
    return clipped(x, low, high)


@rule(widen=False)
def _hardtanh(x: Array, low: Array, high: Array) -> Array:
    return hardtanh_forward(x, low, high)


@kernel
def hardtanh_backward(g: Array, y: Array, low: Array, high: Array) -> Array:
    return jnp.where((y <= low) | (y >= high), 0, g)


@_hardtanh.backward
def _(g: Array, y: Array, x: Array, low: Array, high: Array) -> tuple[Array, None, None]:
    return hardtanh_backward(g, y, low, high), None, None


@op(overflow="estimated")
def hardtanh(
    input: Array, min_val: float = -1.0, max_val: float = 1.0, inplace: bool = False
) -> Array:
    """`x`, brought into `[min_val, max_val]`.

    Backward: `g` strictly between the bounds, and 0 at them, unlike `clamp`.
    """
    refuse_bool(input=input)
    if min_val > max_val:
        raise ValueError(f"min_val {min_val} must not be greater than max_val {max_val}")
    if not is_floating(input.dtype):
        min_val, max_val = int(min_val), int(max_val)
    return _hardtanh(*comparable(input=input, min_val=min_val, max_val=max_val)).astype(input.dtype)


@op(overflow="estimated")
def relu6(input: Array, inplace: bool = False) -> Array:
    """`x`, brought into `[0, 6]`.

    Backward: that of `hardtanh`.
    """
    return hardtanh(input, 0, 6)


@elementwise(lambda g, y, x, **_: jnp.where((x > -3) & (x < 3), g / 6, 0), integers=False)
def hardsigmoid(input: Array, inplace: bool = False) -> Array:
    """`relu6(x + 3)/6`.

    Backward: `g/6` where `−3 < x < 3`, else 0.
    """
    return clipped(input + 3, 0, 6) / 6


@elementwise(
    lambda g, y, x, **_: jnp.where(x <= -3, 0, g * jnp.where(x < 3, (x + 1.5) / 3, 1)),
    integers=False,
)
def hardswish(input: Array, inplace: bool = False) -> Array:
    """`x·hardsigmoid(x)`.

    Backward: 0 where `x ≤ −3`, `g` where `x ≥ 3`, and `g·(2x + 3)/6` between.
    """
    return jnp.where(input <= -3, 0, jnp.where(input < 3, input * (input + 3) / 6, input))
