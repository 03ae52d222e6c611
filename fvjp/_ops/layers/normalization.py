"""The norm layers."""

from collections.abc import Sequence
from types import NoneType
from typing import Any, Literal

import jax.numpy as jnp
from jax import Array, lax

from fvjp._core import (
    Shape,
    Variants,
    is_complex,
    op,
    require_floating,
    require_inexact,
    wide,
    widened,
)
from fvjp._ops.elementwise.arithmetic import add, mul
from fvjp._ops.elementwise.powers import rsqrt, square
from fvjp._ops.layers.standardize import rescale, standardize
from fvjp._ops.reductions.reducing import count
from fvjp._ops.reductions.sums import mean


def _check(input: Array, shape: Shape, **parameters: Array | None) -> None:
    (require_inexact if is_complex(input.dtype) else require_floating)(input=input, **parameters)
    for name, parameter in parameters.items():
        if parameter is None:
            continue
        if parameter.shape != shape:
            raise ValueError(
                f"{name} must have shape {shape} for input of shape {input.shape}, "
                f"not {parameter.shape}"
            )
        if parameter.dtype not in (input.dtype, widened(input.dtype)):
            raise TypeError(f"input is {input.dtype}, but {name} is {parameter.dtype}")


def _shaped(shape: Shape, *parameters: Array | None) -> list[Array | None]:
    return [None if parameter is None else parameter.reshape(shape) for parameter in parameters]


def _over_last_dims(
    input: Array,
    normalized_shape: int | Sequence[int],
    weight: Array | None,
    bias: Array | None,
    eps: float,
    centre: bool,
) -> Array:
    shape = (normalized_shape,) if isinstance(normalized_shape, int) else tuple(normalized_shape)
    if not shape or input.shape[-len(shape) :] != shape:
        raise ValueError(
            f"normalized_shape {shape} must be the last dims of input, of shape {input.shape}"
        )
    _check(input, shape, weight=weight, bias=bias)
    lead = input.ndim - len(shape)
    weight, bias = _shaped((1,) * lead + shape, weight, bias)
    dims = tuple(range(lead, input.ndim))
    if is_complex(input.dtype):  # Only `rms_norm` has them, and PyTorch's squares x, not |x|.
        y = mul(input, rsqrt(add(mean(square(input), dims, keepdim=True), jnp.asarray(eps))))
        return y if weight is None else mul(y, weight)
    return standardize(input, weight, bias, dims=dims, eps=eps, centre=centre)[0]


@op
def layer_norm(
    input: Array,
    normalized_shape: int | Sequence[int],
    weight: Array | None = None,
    bias: Array | None = None,
    eps: float = 1e-5,
) -> Array:
    """`x̂·weight + bias`, with `x̂ = (x − mean)/√(var + eps)` over the last dims.

    Backward: `(h − mean(h) − x̂·mean(h·x̂))/√(var + eps)` with `h = g·weight`. Only `x` and each
    row's statistics are saved. A large mean, and huge or tiny entries, cost no accuracy.
    """
    return _over_last_dims(input, normalized_shape, weight, bias, eps, centre=True)


@op(complex=True)
def rms_norm(
    input: Array,
    normalized_shape: int | Sequence[int],
    weight: Array | None = None,
    eps: float | None = None,
) -> Array:
    """`x/√(mean(x²) + eps)·weight` over the last dims. `eps` defaults to the arithmetic's own.

    Backward: that of `layer_norm`, without `mean(h)`.
    """
    require_inexact(input=input)
    # PyTorch takes a weight of any float dtype here, unlike in the other norms.
    if weight is not None and not is_complex(input.dtype):
        require_floating(weight=weight)
        weight = weight.astype(widened(input.dtype))
    eps = float(jnp.finfo(widened(input.dtype)).eps) if eps is None else eps
    return _over_last_dims(input, normalized_shape, weight, None, eps, centre=False)


def _channels(input: Array) -> int:
    if input.ndim < 2:
        raise ValueError(f"input must have a batch and a channel dim, not shape {input.shape}")
    return input.shape[1]


@op
def group_norm(
    input: Array,
    num_groups: int,
    weight: Array | None = None,
    bias: Array | None = None,
    eps: float = 1e-5,
) -> Array:
    """Standardize each example's groups of channels, then scale and shift each channel.

    Backward: that of `layer_norm`, over each group.
    """
    channels = _channels(input)
    if num_groups <= 0 or channels % num_groups:
        raise ValueError(
            f"num_groups {num_groups} must divide the channels of input, of shape {input.shape}"
        )
    _check(input, (channels,), weight=weight, bias=bias)
    groups = (num_groups, channels // num_groups)
    x = input.reshape(input.shape[0], *groups, *(input.shape[2:] or (1,)))
    weight, bias = _shaped((1, *groups, *[1] * (x.ndim - 3)), weight, bias)
    y, _, _ = standardize(x, weight, bias, dims=tuple(range(2, x.ndim)), eps=eps, centre=True)
    return y.reshape(input.shape)


def _variants(flag: str, default: bool) -> Variants:
    """The running statistics are returned where they are given and `flag` is true."""
    frozen: Variants = [({flag: Literal[False]}, Array)]
    updating: Variants = [
        ({"running_mean": NoneType}, Array),
        ({"running_mean": Array, flag: Literal[True]}, tuple[Array, Array, Array]),
    ]
    return [*updating, *frozen, ({}, Any)] if default else [*frozen, *updating, ({}, Any)]


def _per_channel(
    input: Array,
    running_mean: Array | None,
    running_var: Array | None,
    weight: Array | None,
    bias: Array | None,
    dims: Shape | None,
    momentum: Array | float,
    eps: float,
) -> Array | tuple[Array, Array, Array]:
    """Normalize over `dims`, or by the running statistics."""
    channels = input.shape[1]
    running = {"running_mean": running_mean, "running_var": running_var}
    _check(input, (channels,), weight=weight, bias=bias, **running)
    if (running_mean is None) != (running_var is None):
        raise ValueError("give both running_mean and running_var, or neither")
    shape = (1, channels, *[1] * (input.ndim - 2))
    weight, bias = _shaped(shape, weight, bias)
    running_mean, running_var = lax.stop_gradient((running_mean, running_var))
    if dims is None:
        if running_mean is None or running_var is None:
            raise ValueError("running_mean and running_var are required outside training")
        scale = lax.rsqrt(wide(running_var).reshape(shape) + eps)
        scale = scale if weight is None else scale * weight
        return rescale(input, running_mean.reshape(shape), scale, bias).astype(input.dtype)
    size = count(input, dims)
    if size == 1 and input.size != 0:
        raise ValueError(
            f"training needs more than one value per channel, but input has shape {input.shape}"
        )
    y, mean, var = standardize(input, weight, bias, dims=dims, eps=eps, centre=True)
    if running_mean is None or running_var is None:
        return y

    def blend(old: Array, new: Array) -> Array:
        blended = (1 - momentum) * wide(old) + momentum * new.mean(0).reshape(channels)
        return old if input.size == 0 else blended.astype(old.dtype)

    unbiased = var if size == 1 else var + var / (size - 1)
    return y, blend(running_mean, mean), blend(running_var, unbiased)


@op(variants=_variants("training", default=False))
def batch_norm(
    input: Array,
    running_mean: Array | None,
    running_var: Array | None,
    weight: Array | None = None,
    bias: Array | None = None,
    training: bool = False,
    momentum: Array | float = 0.1,
    eps: float = 1e-5,
) -> Array | tuple[Array, Array, Array]:
    """Standardize each channel: over the batch in training, else by the running statistics.

    Where it updates the running statistics, it returns `(y, running_mean, running_var)`.

    Backward: that of `layer_norm`, over all dims but the channels. The running statistics take
    and give no gradient.
    """
    if eps < 0:
        raise ValueError(f"eps must not be negative, but it is {eps}")
    if input.shape == (0,):  # PyTorch takes this for an empty batch with no channels.
        y = batch_norm(input[None], running_mean, running_var, weight, bias, training)
        return (y[0][0], *y[1:]) if isinstance(y, tuple) else y[0]
    _channels(input)
    dims = (0, *range(2, input.ndim)) if training else None
    return _per_channel(input, running_mean, running_var, weight, bias, dims, momentum, eps)


@op(variants=_variants("use_input_stats", default=True))
def instance_norm(
    input: Array,
    running_mean: Array | None = None,
    running_var: Array | None = None,
    weight: Array | None = None,
    bias: Array | None = None,
    use_input_stats: bool = True,
    momentum: Array | float = 0.1,
    eps: float = 1e-5,
) -> Array | tuple[Array, Array, Array]:
    """Standardize each channel of each example.

    Where it updates the running statistics, it returns `(y, running_mean, running_var)`.

    Backward: that of `batch_norm`, for each example.
    """
    _channels(input)
    dims = tuple(range(2, input.ndim)) if use_input_stats else None
    return _per_channel(input, running_mean, running_var, weight, bias, dims, momentum, eps)
