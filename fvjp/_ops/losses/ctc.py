"""The connectionist temporal classification loss (Graves and others, 2006)."""

from collections.abc import Sequence
from typing import Any, TypeAlias

import jax.numpy as jnp
import numpy as np
from jax import Array

from fvjp._core import (
    check_indices,
    check_values,
    converted,
    default_int,
    is_integer,
    op,
    poison,
    require_floating,
    staged,
    wide,
)
from fvjp._jax import is_traced, min_dim
from fvjp._ops.losses.ctc_alignments import Target, alignment_losses
from fvjp._ops.losses.reduction import Reduction, reduce_losses

Lengths: TypeAlias = Array | int | Sequence[int]


def _integers(name: str, given: Any) -> Any:
    """As a NumPy array if the values are known, so that they can be checked under `jit` too."""
    x = given if is_traced(given) else np.asarray(given)
    if not is_integer(x.dtype) and x.size:
        raise TypeError(f"{name} must hold integers, not {x.dtype}")
    return x


def _lengths(name: str, given: Lengths, batch: int, most: int) -> Any:
    lengths = _integers(name, given).ravel()
    if lengths.size != batch:
        raise ValueError(f"{name} must hold {batch} numbers, one an example, not {lengths.size}")
    if not is_traced(lengths) and (bad := lengths[(lengths < 0) | (lengths > most)]).size:
        raise ValueError(f"{name} must be between 0 and {most}, but it holds {bad[0]}")
    return lengths


def _check_labels(targets: Any, lengths: Any, classes: int, blank: int) -> None:
    """Refuse what the values show to be wrong, as far as they are known."""
    if is_traced(lengths):
        return
    if targets.ndim == 1 and lengths.sum() != targets.size:
        raise ValueError(
            f"target_lengths must add up to the {targets.size} labels of concatenated targets, "
            f"not to {lengths.sum()}"
        )
    if not is_traced(targets):
        is_label = np.arange(targets.shape[-1]) < lengths[:, None] if targets.ndim == 2 else ...
        check_indices(targets[is_label], classes, "target")
        if (targets[is_label] == blank).any():
            raise ValueError(f"targets must not hold the blank, {blank}, within target_lengths")


@staged
def _loss(
    log_probs: Array,
    targets: Array,
    frames: Array,
    lengths: Array,
    longest: int,
    blank: int,
    reduction: Reduction,
    zero_infinity: bool,
) -> Array:
    require_floating(log_probs=log_probs)
    x = wide(log_probs if log_probs.ndim == 3 else log_probs[:, None])
    targets, frames, lengths = (converted(a, default_int()) for a in (targets, frames, lengths))
    bad = (frames < 0) | (frames > x.shape[0]) | (lengths < 0) | (lengths > targets.shape[-1])

    # A target with more labels than there are frames has no alignment, and need not be read.
    place = jnp.arange(min_dim(longest, x.shape[0] + 1) + 1)
    padded = jnp.pad(targets, [(0, 0)] * (targets.ndim - 1) + [(0, 1)])
    if targets.ndim == 2:
        labels = padded[:, : place.size]
    else:
        labels = padded.take((lengths.cumsum() - lengths)[:, None] + place, mode="clip")
        bad |= (lengths < 0).any() | (lengths.sum() != targets.size)
    is_no_label = (labels < 0) | (labels >= x.shape[2]) | (labels == blank)
    bad |= (is_no_label & (place < lengths[:, None])).any(1)
    check_values(lambda bad: bad, "a length is out of range, or a label is blank or no class", bad)
    target = Target(
        jnp.clip(labels, 0, x.shape[2] - 1),
        jnp.clip(lengths, 0, place.size - 1),
        jnp.where(bad, x.shape[0], frames),
    )

    losses = poison(alignment_losses(x, target, blank=blank), bad)
    if zero_infinity:
        losses = jnp.where(losses == jnp.inf, 0, losses)
    if reduction == "mean":
        losses = losses / jnp.maximum(lengths, 1).astype(losses.dtype)
    losses = losses if log_probs.ndim == 3 else losses[0]
    return reduce_losses(losses, reduction=reduction).astype(log_probs.dtype)


@op(jit=False)
def ctc_loss(
    log_probs: Array,
    targets: Array,
    input_lengths: Lengths,
    target_lengths: Lengths,
    blank: int = 0,
    reduction: Reduction = "mean",
    zero_infinity: bool = False,
) -> Array:
    """`−log` of the total probability of the alignments of `[frames, batch, classes]` to a target.

    The batch may be left out. `targets` are padded rows, or one vector of all labels; under `jit`
    with traced lengths, rows cost less. `"mean"` first divides each loss by its target's length. A
    target that no alignment reaches has a loss of `inf`, or 0 with `zero_infinity`. A length out of
    range, or a label that is the blank or no class, raises, and under `jit` makes its loss NaN.

    Backward: `−g` times the share of that total which emits each class at each frame, and 0 where
    there is no alignment. PyTorch adds `g·exp(log_probs)`, which `log_softmax` takes off again.
    """
    shape = np.shape(log_probs)
    if len(shape) not in (2, 3) or 0 in (shape[0], shape[-1]):
        raise ValueError(
            f"log_probs must have frames, a batch if any, and classes, not the shape {shape}"
        )
    batch, classes = shape[1] if len(shape) == 3 else 1, shape[-1]
    if not 0 <= blank < classes:
        raise IndexError(f"blank {blank} is out of range for {classes} classes")
    labels = _integers("targets", targets)
    if len(shape) == 2 and labels.ndim == 1:
        labels = labels[None]
    if not labels.ndim or labels.shape[:-1] not in ((), (batch,)):
        raise ValueError(f"targets must be a vector or {batch} rows, not of shape {labels.shape}")
    frames = _lengths("input_lengths", input_lengths, batch, shape[0])
    lengths = _lengths("target_lengths", target_lengths, batch, labels.shape[-1])
    _check_labels(labels, lengths, classes, blank)
    is_measurable = labels.ndim == 1 and not is_traced(lengths)
    longest = int(lengths.max(initial=0)) if is_measurable else labels.shape[-1]
    return _loss(log_probs, labels, frames, lengths, longest, blank, reduction, zero_infinity)
