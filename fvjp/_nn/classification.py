"""Losses over classes."""

from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from fvjp._core import (
    Shape,
    Tuned,
    check_indices,
    default_int,
    fenced,
    is_floating,
    op,
    poison,
    private,
    require_floating,
    rule,
    staged,
    widened,
)
from fvjp._nn.reduction import Reduction, chosen_reduction
from fvjp._ops.softmax import log_softmax
from fvjp._ops.sums import sum

IGNORE_INDEX = -100
SCATTER_SIZE = 1 << 16
"""From this many logits on, comparing each with its target costs more than a second kernel."""


def _class_dim(shape: Shape) -> int:
    return min(len(shape) - 1, 1)


def _at_target(x: Array, target: Array, dim: int) -> Array:
    """NaN for a target out of range."""
    return jnp.take_along_axis(x, target, dim, mode="fill", wrap_negative_indices=False)


def _is_target(x: Array, target: Array, dim: int) -> Array:
    return lax.broadcasted_iota(target.dtype, x.shape, dim) == target


def _selected(x: Array, target: Array, values: Array, *, dim: int) -> Array:
    return jnp.where(_is_target(x, target, dim), values, x)


def _scattered(x: Array, target: Array, values: Array, *, dim: int) -> Array:
    """Writes one entry of each row, where a selection compares them all."""
    others = tuple(d for d in range(x.ndim) if d != dim)
    numbers = lax.ScatterDimensionNumbers((), (dim,), (dim,), others, others)
    return lax.scatter(x, target[..., None], values, numbers, mode="drop")


_at_target_set = Tuned(_selected, _scattered, shards=True, min_size=SCATTER_SIZE)


def _other_terms(x: Array, top: Array, target: Array, dim: int) -> Array:
    """`exp(x − top)` without the target's, so that `1 − p` is a sum and cannot cancel."""
    return _at_target_set(jnp.exp(x - top), target, jnp.zeros_like(top), dim=dim)


@rule(has_aux=True, widen=False)
def _surprise(x: Array, target: Array, ignored: Array, *, dim: int) -> tuple[Array, Any]:
    """`−log_softmax(x)` at `target`, in at least float32."""
    top = lax.stop_gradient(x.max(dim, keepdims=True)).astype(widened(x.dtype))
    terms = _other_terms(x, top, target, dim)
    others, gap = terms.sum(dim, keepdims=True), _at_target(x, target, dim) - top
    loss = jnp.log1p(others + jnp.expm1(gap)) - gap
    return jnp.where(ignored, 0, loss), (top, terms, others, others + jnp.exp(gap))


@_surprise.backward
def _(
    g: Array, out: tuple[Array, Any], x: Array, target: Array, ignored: Array, *, dim: int
) -> tuple[Array, None, None]:
    top, terms, others, total = out[1]
    if x.dtype != terms.dtype:  # Half-precision logits are the smaller thing to save.
        terms = _other_terms(x, private("gradient", top)[0], target, dim)
    # A target out of range has made `total` NaN.
    scale = fenced(g / total)
    dx = jnp.where(ignored, 0, terms * scale)
    return _at_target_set(dx, target, jnp.where(ignored, 0, -others * scale), dim=dim), None, None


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
    return target.astype(default_int())


def losses(
    x: Array,
    target: Array,
    weight: Array | None,
    ignore_index: int,
    smoothing: float,
    from_logits: bool = True,
) -> Array:
    """Each position's weighted loss, in at least float32."""
    dim, wide = _class_dim(x.shape), widened(x.dtype)

    def against(probabilities: Array | float) -> Array:
        log_p = log_softmax(x, dim, wide)
        if weight is not None:
            probabilities = probabilities * _along(weight, x.shape).astype(wide)
        # A class that is masked with -inf and has no probability adds nothing.
        absent = (probabilities == 0) & (log_p == -jnp.inf)
        return -sum(probabilities * jnp.where(absent, 0, log_p), dim)

    if is_floating(target.dtype):
        return against(target.astype(wide) * (1 - smoothing) + smoothing / max(x.shape[dim], 1))
    ignored = _indices(target) == ignore_index
    if not x.size:
        return jnp.where(ignored, 0, jnp.nan).astype(wide)
    index = jnp.expand_dims(jnp.where(ignored, 0, _indices(target)), dim)
    pick = _surprise if from_logits else _negated_at
    found = pick(x, index, jnp.expand_dims(ignored, dim), dim=dim).squeeze(dim).astype(wide)
    if weight is not None:
        found = found * _target_weights(target, weight, ignored, wide)
    if smoothing:
        found = (1 - smoothing) * found + against(smoothing / x.shape[dim])
    return jnp.where(ignored, 0, found)


def mean_of(
    total: Array, shape: Shape, target: Array, weight: Array | None, ignore_index: int
) -> Array:
    """The mean loss, from the total over an input of `shape`."""
    if is_floating(target.dtype):
        classes = shape[_class_dim(shape)]
        return total / (target.size // classes if classes else 0)
    ignored = _indices(target) == ignore_index
    divisor = _target_weights(target, weight, ignored, total.dtype).sum()
    # With every position ignored the mean is NaN, and as in PyTorch its gradient is 0.
    return jnp.where(divisor == 0, jnp.nan, total / jnp.where(divisor == 0, 1, divisor))


def check_targets(
    shape: Shape, target: Array, weight: Array | None, ignore_index: int, smoothing: float
) -> None:
    """Refuse what does not go with logits of `shape`. Looks at the target's values if it can."""
    if not shape:
        raise ValueError("input must have a class dim, but it is 0-d")
    dim = _class_dim(shape)
    if weight is not None and jnp.shape(weight) != (shape[dim],):
        raise ValueError(f"weight must have shape ({shape[dim]},), not {jnp.shape(weight)}")
    if not 0 <= smoothing <= 1:
        raise ValueError(f"label_smoothing must be between 0 and 1, not {smoothing}")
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
    smoothing: float,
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
    label_smoothing: float = 0.0,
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
