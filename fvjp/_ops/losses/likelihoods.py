"""Negative log-likelihoods of targets under a distribution that the input describes."""

import math

import jax.numpy as jnp
from jax import Array, lax

from fvjp._core import broadcast_shapes, broadcasts_to, check_values, op, poison, rounded, rule
from fvjp._ops.activations.sigmoids import logsigmoid
from fvjp._ops.elementwise.arithmetic import mul, neg
from fvjp._ops.elementwise.exponentials import log
from fvjp._ops.losses.elementwise import binary_cross_entropy_with_logits
from fvjp._ops.losses.reduction import Reduction, chosen_reduction, in_common_float, reduce_losses
from fvjp._ops.reductions.sums import mean

_HALF_LOG_TAU = math.log(math.tau) / 2


@op
def soft_margin_loss(
    input: Array,
    target: Array,
    size_average: bool | None = None,
    reduce: bool | None = None,
    reduction: Reduction = "mean",
) -> Array:
    """`log(1 + e^(−t·x))`, for targets of 1 or −1.

    Backward: `−g·t·σ(−t·x)`. Neither overflows at a large `x`.
    """
    if not broadcasts_to(target.shape, input.shape):
        raise ValueError(f"target {target.shape} must broadcast to input's shape {input.shape}")
    (x, t), dtype = in_common_float(input, target)
    reduction = chosen_reduction(size_average, reduce, reduction)
    return reduce_losses(neg(logsigmoid(mul(t, x))), reduction=reduction).astype(dtype)


@op
def multilabel_soft_margin_loss(
    input: Array,
    target: Array,
    weight: Array | None = None,
    size_average: bool | None = None,
    reduce: bool | None = None,
    reduction: Reduction = "mean",
) -> Array:
    """`binary_cross_entropy_with_logits`, averaged over the classes in the last dim.

    Backward: that of `binary_cross_entropy_with_logits`.
    """
    if input.ndim == 0:
        raise ValueError("input must have a class dim, but it is 0-d")
    shape = broadcast_shapes(input=input, target=target, weight=weight)
    pair, dtype = in_common_float(input, target)
    x, t = (jnp.broadcast_to(part, shape) for part in pair)
    losses = mean(binary_cross_entropy_with_logits(x, t, weight, reduction="none"), -1)
    reduction = chosen_reduction(size_average, reduce, reduction)
    return reduce_losses(losses, reduction=reduction).astype(dtype)


@rule
def _poisson(x: Array, t: Array, *, log_input: bool, eps: float) -> Array:
    rate, log_rate = (jnp.exp(x), x) if log_input else (x, jnp.log(x + eps))
    # A count of 0 is certain at a rate of 0.
    return rate - t * jnp.where((t == 0) & (log_rate == -jnp.inf), 0, log_rate)


@_poisson.backward
def _(
    g: Array, y: Array, x: Array, t: Array, *, log_input: bool, eps: float
) -> tuple[Array, Array]:
    if log_input:
        return g * (jnp.exp(x) - t), -g * x
    rate = jnp.where((t == 0) & (x + eps == 0), 1, x + eps)
    return g * ((rate - t) / rate), -g * jnp.log(x + eps)


def _stirling(t: Array) -> Array:
    """Stirling's `log(t!)` above 1, and 0 up to there."""
    count = jnp.where(t <= 1, 1, t)
    return jnp.where(t <= 1, 0, (count + 0.5) * log(count) - count + _HALF_LOG_TAU)


@op
def poisson_nll_loss(
    input: Array,
    target: Array,
    log_input: bool = True,
    full: bool = False,
    size_average: bool | None = None,
    eps: float = 1e-8,
    reduce: bool | None = None,
    reduction: Reduction = "mean",
) -> Array:
    """`eˣ − t·x`, or without `log_input` `x − t·log(x + eps)`. `full` adds Stirling's `log(t!)`.

    Backward: `g·(eˣ − t)`, or `g·(1 − t/(x + eps))`. A count of 0 at a rate of 0 stays finite.
    """
    broadcast_shapes(input=input, target=target)
    (x, t), dtype = in_common_float(input, target)
    losses = _poisson(x, t, log_input=log_input, eps=eps)
    reduction = chosen_reduction(size_average, reduce, reduction)
    return reduce_losses(losses + _stirling(t) if full else losses, reduction=reduction).astype(
        dtype
    )


@rule
def _gaussian(gap: Array, var: Array) -> Array:
    # The square of the gap overflows before the loss does.
    return jnp.log(var) / 2 + gap / 2 * rounded(gap / var)


@_gaussian.backward
def _(g: Array, y: Array, gap: Array, var: Array) -> tuple[Array, Array]:
    slope = rounded(gap / var)
    return g * slope, g * (0.5 / var - slope / 2 * slope)


@op(check=lambda var: check_values(lambda var: var < 0, "var must not be negative", var))
def gaussian_nll_loss(
    input: Array,
    target: Array,
    var: Array,
    full: bool = False,
    eps: float = 1e-6,
    reduction: Reduction = "mean",
) -> Array:
    """`(log(v) + (x − t)²/v)/2` with `v = max(var, eps)`. `full` adds `log(2π)/2`.

    `var` is a number, or has input's shape with or without the last dim, or with sizes of 1. A
    negative one is a `ValueError`, and gives NaN under `jit`.

    Backward: `±g·(x − t)/v`, and `g·(1/v − (x − t)²/v²)/2`. As in PyTorch, the floor `eps` changes
    the variance and still lets its gradient through.
    """
    if var.ndim and var.shape == input.shape[:-1]:
        var = var[..., None]
    if var.ndim not in (0, input.ndim) or not broadcasts_to(var.shape, input.shape):
        raise ValueError(f"var of shape {var.shape} does not go with input of shape {input.shape}")
    broadcast_shapes(input=input, target=target)
    (x, t, v), dtype = in_common_float(input, target, var)
    floored = jnp.where(v < eps, eps + (v - lax.stop_gradient(v)), v)
    losses = _gaussian(x - t, poison(floored, v < 0))
    return reduce_losses(losses + full * _HALF_LOG_TAU, reduction=reduction).astype(dtype)
