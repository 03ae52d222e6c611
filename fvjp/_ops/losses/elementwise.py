"""The losses that compare `input` with `target` element by element."""

from collections.abc import Callable
from functools import partial
from typing import Literal

import jax.numpy as jnp
import numpy as np
from jax import Array

from fvjp._core import (
    broadcast_shapes,
    broadcasts_to,
    converted,
    is_complex,
    larger,
    op,
    require_floating,
    require_real,
    result_type,
    rule,
    widened,
)
from fvjp._jax import is_on_host
from fvjp._ops.activations.sigmoids import log1p_exp, logistic
from fvjp._ops.elementwise.arithmetic import div, mul, sub
from fvjp._ops.elementwise.clamps import abs
from fvjp._ops.elementwise.operands import joined
from fvjp._ops.elementwise.powers import square
from fvjp._ops.elementwise.rounding import signum
from fvjp._ops.losses.reduction import (
    Reduction,
    chosen_reduction,
    reduce_losses,
    weighted_mean,
)

_LOG_FLOOR = -100.0
_VARIANCE_FLOOR = float(np.float32(1e-12))
"""PyTorch's floors in `binary_cross_entropy`: under each logarithm, and under `x·(1 − x)`."""


def _loss(
    each: Callable[[Array, Array], Array],
    input: Array,
    target: Array,
    weight: Array | None,
    reduction: Reduction,
    *,
    mean_by_weight: bool = False,
) -> Array:
    """`each(input, target)`, weighted and reduced. Half precision is rounded once, at the end."""
    x, t = joined(input=input, target=target)
    require_floating(input=x)
    dtype = result_type(input, target)
    losses = each(x.astype(widened(dtype)), t.astype(widened(dtype)))
    if weight is not None:
        weight = converted(weight, losses.dtype)
        losses = mul(losses, weight)
        if mean_by_weight and reduction == "mean":
            return weighted_mean(reduce_losses(losses, reduction="sum"), weight).astype(dtype)
    return reduce_losses(losses, reduction=reduction).astype(dtype)


def _check_regression(input: Array, target: Array, weight: Array | None) -> None:
    if weight is not None and weight.shape != input.shape:
        raise ValueError(f"weight must have input's shape {input.shape}, not {weight.shape}")
    if broadcast_shapes(input=input, target=target) not in (input.shape, target.shape):
        raise ValueError(
            f"input of shape {input.shape} and target of shape {target.shape} would stretch each "
            "other, and compare every prediction with every target; give them one shape"
        )


@op
def mse_loss(
    input: Array,
    target: Array,
    size_average: bool | None = None,
    reduce: bool | None = None,
    reduction: Reduction = "mean",
    weight: Array | None = None,
) -> Array:
    """`(input − target)²`. With `weight`, the mean divides by the weights' sum.

    Backward: `±2·g·(input − target)`.
    """
    _check_regression(input, target, weight)
    reduction = chosen_reduction(size_average, reduce, reduction)
    return _loss(
        lambda x, t: square(sub(x, t)), input, target, weight, reduction, mean_by_weight=True
    )


@op(complex=True)
def l1_loss(
    input: Array,
    target: Array,
    size_average: bool | None = None,
    reduce: bool | None = None,
    reduction: Reduction = "mean",
    weight: Array | None = None,
) -> Array:
    """`|input − target|`. With `weight`, the mean divides by the weights' sum.

    Backward: `±g·sign(input − target)`, which is 0 where they are equal.
    """
    _check_regression(input, target, weight)
    reduction = chosen_reduction(size_average, reduce, reduction)
    require_real(weight=weight)
    if is_complex(result_type(input, target)):
        input, target = abs(sub(input, target)), jnp.asarray(0.0)
    return _loss(lambda x, t: abs(sub(x, t)), input, target, weight, reduction, mean_by_weight=True)


@rule
def _huber(x: Array, t: Array, *, delta: float, steepest: float) -> Array:
    """A parabola within `delta` of `t`, and lines of slope `±steepest` beyond."""
    gap = x - t
    is_far = jnp.abs(gap) >= delta
    near = jnp.where(is_far, 0, gap)
    line = steepest * (jnp.abs(gap) - delta / 2)
    return jnp.where(is_far, line, steepest / delta / 2 * near * near)


@_huber.backward
def _(
    g: Array, y: Array, x: Array, t: Array, *, delta: float, steepest: float
) -> tuple[Array, ...]:
    gap = x - t
    grad = g * jnp.where(jnp.abs(gap) >= delta, steepest * signum(gap), steepest / delta * gap)
    return grad, -grad


@op
def smooth_l1_loss(
    input: Array,
    target: Array,
    size_average: bool | None = None,
    reduce: bool | None = None,
    reduction: Reduction = "mean",
    beta: float = 1.0,
) -> Array:
    """`d²/(2·beta)` where `d = input − target` is within `beta` of 0, else `|d| − beta/2`.

    Backward: `±g·clamp(d/beta, −1, 1)`.
    """
    if beta < 0:
        raise ValueError(f"beta must not be negative, but it is {beta}")
    reduction = chosen_reduction(size_average, reduce, reduction)
    if beta == 0:
        return l1_loss(input, target, reduction=reduction)
    _check_regression(input, target, None)
    return _loss(partial(_huber, delta=beta, steepest=1.0), input, target, None, reduction)


@op
def huber_loss(
    input: Array,
    target: Array,
    reduction: Reduction = "mean",
    delta: float = 1.0,
    weight: Array | None = None,
) -> Array:
    """`d²/2` where `d = input − target` is within `delta` of 0, else `delta·(|d| − delta/2)`.

    Backward: `±g·clamp(d, −delta, delta)`.
    """
    if delta <= 0:
        raise ValueError(f"delta must be positive, not {delta}")
    _check_regression(input, target, weight)
    return _loss(partial(_huber, delta=delta, steepest=delta), input, target, weight, reduction)


def _check_binary(input: Array, target: Array, **weights: Array | None) -> None:
    if target.shape != input.shape:
        raise ValueError(f"target must have input's shape {input.shape}, not {target.shape}")
    for name, weight in weights.items():
        if weight is not None and not broadcasts_to(weight.shape, input.shape):
            raise ValueError(
                f"{name} of shape {weight.shape} does not broadcast to input's shape {input.shape}"
            )


def _nan_unless_probabilities(x: Array, t: Array) -> Array:
    return jnp.where((x < 0) | (x > 1) | (t < 0) | (t > 1), jnp.nan, 1)


@rule
def _binary_cross_entropy(x: Array, t: Array) -> Array:
    log_yes, log_no = larger(jnp.log(x), _LOG_FLOOR), larger(jnp.log1p(-x), _LOG_FLOOR)
    return ((t - 1) * log_no - t * log_yes) * _nan_unless_probabilities(x, t)


@_binary_cross_entropy.backward
def _(g: Array, y: Array, x: Array, t: Array) -> tuple[Array, Array]:
    g = g * _nan_unless_probabilities(x, t)
    return g * ((x - t) / larger(x * (1 - x), _VARIANCE_FLOOR)), -g * jnp.log(x / (1 - x))


@_binary_cross_entropy.inexact_where
def _(x: Array, t: Array) -> Array:
    return x * (1 - x) < _VARIANCE_FLOOR


def _check_probabilities(input: Array, target: Array) -> None:
    for name, x in (("input", input), ("target", target)):
        if is_on_host(x):
            values = np.asarray(x)
            outside = values[(values < 0) | (values > 1)]
            if outside.size:
                raise ValueError(f"{name} must be between 0 and 1, but it holds {outside[0]}")


@op(check=_check_probabilities)
def binary_cross_entropy(
    input: Array,
    target: Array,
    weight: Array | None = None,
    size_average: bool | None = None,
    reduce: bool | None = None,
    reduction: Reduction = "mean",
) -> Array:
    """`−t·log(x) − (1 − t)·log(1 − x)`, with each logarithm floored at −100.

    An input or target outside `[0, 1]` is a `ValueError`, and gives NaN under `jit`.

    Backward: `g·(x − t)/max(x·(1 − x), 1e-12)`, with PyTorch's floor, and `−g·logit(x)`.
    """
    _check_binary(input, target, weight=weight)
    reduction = chosen_reduction(size_average, reduce, reduction)
    return _loss(_binary_cross_entropy, input, target, weight, reduction)


def _negative_logs(x: Array, t: Array) -> tuple[Array, Array]:
    """`−log σ(x)` and `−log σ(−x)`. One that is infinite but has no weight is taken as 0."""
    yes = log1p_exp(jnp.where((x == -jnp.inf) & (t == 0), -jnp.inf, -x))
    no = log1p_exp(jnp.where((x == jnp.inf) & (t == 1), -jnp.inf, x))
    return yes, no


@rule
def _binary_cross_entropy_with_logits(x: Array, t: Array, boost: Array | float) -> Array:
    yes, no = _negative_logs(x, t)
    return boost * t * yes + (1 - t) * no


@_binary_cross_entropy_with_logits.backward
def _(g: Array, y: Array, x: Array, t: Array, boost: Array) -> tuple[Array, Array, Array]:
    yes, _ = _negative_logs(x, t)
    # σ(x) − t would cancel where a logit is confident and right.
    slope = (1 - t) * logistic(x) - boost * t * logistic(-x)
    return g * slope, g * ((boost - 1) * yes - x), g * t * yes


@op
def binary_cross_entropy_with_logits(
    input: Array,
    target: Array,
    weight: Array | None = None,
    size_average: bool | None = None,
    reduce: bool | None = None,
    reduction: Reduction = "mean",
    pos_weight: Array | None = None,
) -> Array:
    """`−p·t·log σ(x) − (1 − t)·log σ(−x)`, where `p` is `pos_weight` or 1.

    Backward: `g·((1 − t)·σ(x) − p·t·σ(−x))`, which keeps the tiny gradient of a confident logit.
    """
    _check_binary(input, target, weight=weight, pos_weight=pos_weight)

    def each(x: Array, t: Array) -> Array:
        boost = 1.0 if pos_weight is None else converted(pos_weight, x.dtype)
        return _binary_cross_entropy_with_logits(x, t, boost)

    return _loss(each, input, target, weight, chosen_reduction(size_average, reduce, reduction))


def _log_ratio(x: Array, log_t: Array) -> Array:
    """`log_t − x`, with a finite stand-in for a class that the target rules out."""
    return jnp.where((log_t == -jnp.inf) & ~jnp.isnan(x), 0, log_t - x)


@rule
def _kl_div(x: Array, t: Array, *, log_target: bool) -> Array:
    if log_target:
        return jnp.exp(t) * _log_ratio(x, t)
    return t * _log_ratio(x, jnp.log(t))


@_kl_div.backward
def _(g: Array, y: Array, x: Array, t: Array, *, log_target: bool) -> tuple[Array, Array]:
    if log_target:
        return -g * jnp.exp(t), g * (jnp.exp(t) * (_log_ratio(x, t) + 1))
    return -g * t, g * (jnp.log(t) - x + jnp.where(t == 0, jnp.nan, 1))


@op
def kl_div(
    input: Array,
    target: Array,
    size_average: bool | None = None,
    reduce: bool | None = None,
    reduction: Literal["none", "mean", "sum", "batchmean"] = "mean",
    log_target: bool = False,
) -> Array:
    """`t·(log t − x)` for log-probabilities `x`, and 0 where `t` is 0, even if `x` is `−inf`.

    `"batchmean"` divides the sum by the first dim's size, which gives the mean divergence.

    Backward: `−g·t`, and `g·(log t − x + 1)` for the target, which has none at 0 (NaN).
    """
    require_floating(input=input, target=target)
    each = partial(_kl_div, log_target=log_target)
    if reduction != "batchmean":
        return _loss(each, input, target, None, chosen_reduction(size_average, reduce, reduction))
    batch = jnp.asarray(input.shape[0] if input.ndim else 1)
    summed: Reduction = chosen_reduction(size_average, reduce, "sum")
    return _loss(lambda x, t: div(each(x, t), batch), input, target, None, summed)
