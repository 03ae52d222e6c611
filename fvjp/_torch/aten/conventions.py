"""PyTorch's conventions, where fvjp's op of the same name has others."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from fvjp import _functions as ops
from fvjp._core import is_floating, is_integer
from fvjp._torch.aten.table import translates
from fvjp._torch.graph.gradients import straight_through


def _first_extremum(
    locate: Callable[..., Array], input: Array, dim: int, keepdim: bool
) -> tuple[Array, Array]:
    """At a tie the first entry takes the whole gradient."""
    indices = locate(lax.stop_gradient(input), dim, keepdim=True)
    found = ops.gather(input, dim, indices), indices
    return found if keepdim else (ops.squeeze(found[0], dim), ops.squeeze(indices, dim))


translates("max.dim")(partial(_first_extremum, ops.argmax))
translates("min.dim")(partial(_first_extremum, ops.argmin))


def _redirected(value: Array, surrogate: Array) -> Array:
    """`value`, with the gradient of another spelling, whose own value is never computed."""
    return (
        straight_through(lax.stop_gradient(value), surrogate) if is_floating(value.dtype) else value
    )


@translates("clamp.Tensor", "clip.Tensor")
def _(input: Array, min: Array | None, max: Array | None) -> Array:
    """Below two equal bounds, neither gets the gradient."""
    y = ops.clamp(input, min, max)
    if min is None or max is None:
        return y
    is_lost = ops.logical_and(ops.eq(min, max), ops.lt(input, min))
    return ops.where(is_lost, lax.stop_gradient(y), y)


@translates("scatter_reduce")
def _(input: Array, dim: int, index: Array, src: Array, reduce: Any, include_self: bool) -> Array:
    """An entry that is left out still counts among those that share a tie's gradient."""
    y = ops.scatter_reduce(input, dim, index, src, reduce, include_self=include_self)
    if include_self or reduce not in ("amax", "amin") or not is_floating(y.dtype):
        return y
    used = src[tuple(map(slice, index.shape))] if src.ndim and index.ndim else src
    wins = ops.eq(used, ops.gather(y, dim, index)).astype(y.dtype)
    winners = ops.scatter_add(jnp.zeros_like(y), dim, index, wins)
    share = jnp.where((winners > 0) & (input == y), winners / (winners + 1), 1)
    return _redirected(y, ops.mul(y, share))


@translates("cdist")
def _(x1: Array, x2: Array, p: float, compute_mode: Any = None) -> Array:
    """With `p=inf`, each of the largest differences gets the whole gradient."""
    y = ops.cdist(x1, x2, p)
    if p != math.inf:
        return y
    gaps = ops.abs(ops.sub(ops.unsqueeze(x1, -2), ops.unsqueeze(x2, -3)))
    return _redirected(y, ops.sum(ops.where(ops.eq(gaps, y[..., None]), gaps, 0), -1))


@translates("ctc_loss")
def _(
    log_probs: Array,
    targets: Array,
    input_lengths: Any,
    target_lengths: Any,
    blank: int,
    reduction: str,
    zero_infinity: bool,
) -> Array:
    """The gradient has the probabilities added, which a `log_softmax` before it takes off again."""
    lengths = input_lengths, target_lengths
    losses = ops.ctc_loss(log_probs, targets, *lengths, blank, "none", zero_infinity)
    frames, labels = (jnp.asarray(each).reshape(losses.shape) for each in lengths)
    is_read = jnp.arange(len(log_probs)).reshape(-1, *[1] * losses.ndim) < frames
    is_read = is_read & (losses != 0) if zero_infinity else is_read
    mass = ops.sum(ops.exp(ops.where(is_read[..., None], log_probs, -math.inf)), (0, -1))
    losses = _redirected(losses, ops.add(losses, mass))
    if reduction == "mean":
        return ops.mean(ops.div(losses, jnp.maximum(labels, 1)))
    return ops.sum(losses) if reduction == "sum" else losses


def _compared(compare: Callable[..., Array], input: Array, other: Any) -> Array:
    """A Python int wraps around to a narrow integer tensor's range."""
    if type(other) is int and is_integer(input.dtype) and input.dtype.itemsize < 4:
        other = np.array(other).astype(input.dtype)
    return compare(input, other)


for _name in ("eq", "ne", "lt", "le", "gt", "ge"):
    translates(f"{_name}.Scalar")(partial(_compared, getattr(ops, _name)))
