"""Losses over classes."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from fvjp._core import (
    Shape,
    check_indices,
    converted,
    default_int,
    is_floating,
    kernel,
    op,
    poison,
    require_between,
    require_floating,
    rule,
    staged,
    wide,
    widened,
)
from fvjp._ops.activations.softmax import log_softmax
from fvjp._ops.losses.reduction import Reduction, chosen_reduction, weighted_mean
from fvjp._ops.reductions.sums import sum

IGNORE_INDEX = -100


def _class_dim(shape: Shape) -> int:
    return min(len(shape) - 1, 1)


def _at_target(x: Array, target: Array, dim: int) -> Array:
    """NaN for a target out of range."""
    return jnp.take_along_axis(x, target, dim, mode="fill", wrap_negative_indices=False)


def _is_target(x: Array, target: Array, dim: int) -> Array:
    return lax.broadcasted_iota(target.dtype, x.shape, dim) == target


class Softmax(NamedTuple):
    """A row's probabilities are `exp(x − top)/total`. Each part is in at least float32."""

    top: Array
    total: Array
    others: Array
    """The total without the target's term, so that `1 − p` is a sum and cannot cancel."""


@kernel
def cross_entropy_forward(x: Array, target: Array, *, dim: int) -> tuple[Array, Softmax]:
    """`−log_softmax(x)` at `target`. A target out of range makes it and the total NaN."""
    x = wide(x)
    top = lax.stop_gradient(x.max(dim, keepdims=True))
    others = jnp.where(_is_target(x, target, dim), 0, jnp.exp(x - top)).sum(dim, keepdims=True)
    gap = _at_target(x, target, dim) - top
    return jnp.log1p(others + jnp.expm1(gap)) - gap, Softmax(top, others + jnp.exp(gap), others)


@kernel(widen=True)
def cross_entropy_backward(
    x: Array, target: Array, ignored: Array, found: Softmax, g: Array, *, dim: int
) -> Array:
    """`g·(p − one_hot(target))`."""
    terms = jnp.where(_is_target(x, target, dim), -found.others, jnp.exp(x - found.top))
    return jnp.where(ignored, 0, terms * (g / found.total))


@rule(has_aux=True, widen=False)
def _cross_entropy(x: Array, target: Array, ignored: Array, *, dim: int) -> tuple[Array, Softmax]:
    loss, found = cross_entropy_forward(x, target, dim=dim)
    return jnp.where(ignored, 0, loss), found


@_cross_entropy.backward
def _(
    g: Array, out: tuple[Array, Softmax], x: Array, target: Array, ignored: Array, *, dim: int
) -> tuple[Array, None, None]:
    return cross_entropy_backward(x, target, ignored, out[1], g, dim=dim), None, None


@rule
def _negated_at(x: Array, target: Array, ignored: Array, *, dim: int) -> Array:
    return jnp.where(ignored, 0, -_at_target(x, target, dim))


@_negated_at.backward
def _(
    g: Array, y: Array, x: Array, target: Array, ignored: Array, *, dim: int
) -> tuple[Array, None, None]:
    bad = (target < 0) | (target >= x.shape[dim])
    return jnp.where((_is_target(x, target, dim) | bad) & ~ignored, -poison(g, bad), 0), None, None


def _along(weight: Array, shape: Shape) -> Array:
    """The class weights, shaped to broadcast against the input."""
    return weight.reshape(-1, *(1,) * (len(shape) - 1 - _class_dim(shape)))


def _target_weights(target: Array, weight: Array | None, ignored: Array, dtype: jnp.dtype) -> Array:
    if weight is None:
        return (~ignored).astype(dtype)
    found = weight.at[target].get(mode="fill", wrap_negative_indices=False)
    return jnp.where(ignored, 0, found.astype(dtype))


def _indices(target: Array) -> Array:
    """Wide enough to compare with the number of classes and with `ignore_index`."""
    return converted(target, default_int())


def losses(
    x: Array,
    target: Array,
    weight: Array | None,
    ignore_index: int,
    smoothing: Array | float,
    from_logits: bool = True,
) -> Array:
    """Each position's weighted loss, in at least float32."""
    dim, dtype = _class_dim(x.shape), widened(x.dtype)

    if isinstance(smoothing, Array):
        smoothing = poison(smoothing.astype(dtype), (smoothing < 0) | (smoothing > 1))

    def against(probabilities: Array | float) -> Array:
        log_p = log_softmax(x, dim, dtype)
        if weight is not None:
            probabilities = probabilities * _along(weight, x.shape).astype(dtype)
        # A class that is masked with -inf and has no probability adds nothing.
        absent = (probabilities == 0) & (log_p == -jnp.inf)
        return -sum(probabilities * jnp.where(absent, 0, log_p), dim)

    if is_floating(target.dtype):
        return against(target.astype(dtype) * (1 - smoothing) + smoothing / max(x.shape[dim], 1))
    ignored = _indices(target) == ignore_index
    if not x.size:
        return jnp.where(ignored, 0, jnp.nan).astype(dtype)
    index = jnp.expand_dims(jnp.where(ignored, 0, _indices(target)), dim)
    pick = _cross_entropy if from_logits else _negated_at
    found = pick(x, index, jnp.expand_dims(ignored, dim), dim=dim).squeeze(dim).astype(dtype)
    if weight is not None:
        found = found * _target_weights(target, weight, ignored, dtype)
    if isinstance(smoothing, Array) or smoothing:
        found = (1 - smoothing) * found + against(smoothing / x.shape[dim])
    return jnp.where(ignored, 0, found)


def mean_weights(
    shape: Shape, target: Array, weight: Array | None, ignore_index: int, dtype: jnp.dtype
) -> Array:
    """What each position of an input of `shape` counts for in the mean."""
    if is_floating(target.dtype):
        classes = shape[_class_dim(shape)]
        return jnp.ones(target.size // classes if classes else 0, dtype)
    return _target_weights(target, weight, _indices(target) == ignore_index, dtype)


def mean_of(
    total: Array, shape: Shape, target: Array, weight: Array | None, ignore_index: int
) -> Array:
    """The mean loss, from the total over an input of `shape`."""
    weights = mean_weights(shape, target, weight, ignore_index, total.dtype)
    if is_floating(target.dtype):
        return total / weights.size
    # With every position ignored the mean is NaN, and as in PyTorch its gradient is 0.
    return weighted_mean(total, weights, zero_gradient_if_empty=True)


def check_targets(
    shape: Shape, target: Array, weight: Array | None, ignore_index: int, smoothing: Array | float
) -> None:
    """Refuse what does not go with logits of `shape`. Looks at the target's values if it can."""
    if not shape:
        raise ValueError("input must have a class dim, but it is 0-d")
    dim = _class_dim(shape)
    if weight is not None and jnp.shape(weight) != (shape[dim],):
        raise ValueError(f"weight must have shape ({shape[dim]},), not {jnp.shape(weight)}")
    require_between("label_smoothing", smoothing, 0, 1)
    if is_floating(jax.dtypes.result_type(target)):
        if jnp.shape(target) != shape:
            raise TypeError(
                f"a float target holds probabilities and must have the input's shape, {shape}, "
                f"not {jnp.shape(target)}; class indices must be integers"
            )
        if ignore_index >= 0:
            raise ValueError("ignore_index does not go with a target of probabilities")
        return
    wanted = shape[:dim] + shape[dim + 1 :]
    if jnp.shape(target) != wanted and (wanted, jnp.shape(target)) != ((), (1,)):
        raise ValueError(
            f"target must have shape {wanted} for input of shape {shape}, not {jnp.shape(target)}"
        )
    check_indices(target, shape[dim], "target", ignore=ignore_index)


@staged
def _loss(
    x: Array,
    target: Array,
    weight: Array | None,
    ignore_index: int,
    reduction: Reduction,
    smoothing: Array | float,
    from_logits: bool,
) -> Array:
    require_floating(input=x, weight=weight)
    if x.ndim == 1 and not is_floating(target.dtype):
        target = target.reshape(())
    found = losses(x, target, weight, ignore_index, smoothing, from_logits)
    if reduction != "none":
        found = sum(found)
    if reduction == "mean":
        found = mean_of(found, x.shape, target, weight, ignore_index)
    return found.astype(x.dtype)


@op(jit=False)
def cross_entropy(
    input: Array,
    target: Array,
    weight: Array | None = None,
    size_average: bool | None = None,
    ignore_index: int = IGNORE_INDEX,
    reduce: bool | None = None,
    reduction: Reduction = "mean",
    label_smoothing: Array | float = 0.0,
) -> Array:
    """`−Σ target·log_softmax(input)` over the classes in dim 1, for indices or probabilities.

    Backward: `g·(softmax(x) − target)`, accurate also for a confident, correct prediction. A
    target out of range raises `IndexError`, or under `jit` gives NaN in value and gradient.
    """
    check_targets(jnp.shape(input), target, weight, ignore_index, label_smoothing)
    reduction = chosen_reduction(size_average, reduce, reduction)
    return _loss(input, target, weight, ignore_index, reduction, label_smoothing, True)


@op(jit=False)
def nll_loss(
    input: Array,
    target: Array,
    weight: Array | None = None,
    size_average: bool | None = None,
    ignore_index: int = IGNORE_INDEX,
    reduce: bool | None = None,
    reduction: Reduction = "mean",
) -> Array:
    """`−input` at each target class, for log-probabilities with the classes in dim 1.

    Backward: `−g` at the target. A target out of range is treated as in `cross_entropy`.
    """
    if is_floating(jax.dtypes.result_type(target)):
        raise TypeError("target must hold class indices, which are integers")
    check_targets(jnp.shape(input), target, weight, ignore_index, 0.0)
    reduction = chosen_reduction(size_average, reduce, reduction)
    return _loss(input, target, weight, ignore_index, reduction, 0.0, False)
