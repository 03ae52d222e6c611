"""The sum over alignments in `ctc_loss`, and its gradient.

After each frame an alignment is in one of two states for some place of the target: on the label
there, or on the blank before it. One more place holds the last blank.

The backward needs no second sum in log space. Each state's probability came from two others, so the
share of the total that passes through it goes back to them in that proportion.
"""

from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from fvjp._core import kernel, larger, poison, rule
from fvjp._ops.reductions.reducing import shifted


class States(NamedTuple):
    """A number for each state, with the places last."""

    blank: Array
    label: Array


class Target(NamedTuple):
    labels: Array
    """With a place more than the longest target. Past `length` they hold any class."""
    length: Array
    frames: Array
    """The length of the input."""


def _odds(a: Array, b: Array) -> Array:
    """`exp(−|a − b|)`, and 0 where both are `-inf`, so that no derivative is NaN there."""
    return jnp.exp(jnp.where(larger(a, b) == -jnp.inf, -jnp.inf, jnp.where(a > b, b - a, a - b)))


def _log_add(a: Array, b: Array) -> Array:
    return larger(a, b) + jnp.log1p(_odds(a, b))


def _divided(share: Array, a: Array, b: Array) -> tuple[Array, Array]:
    """`share`, in the proportion of `exp(a)` to `exp(b)`."""
    odds = _odds(a, b)
    most = share / (1 + odds)
    return jnp.where(a > b, most, most * odds), jnp.where(a > b, most * odds, most)


def _level(logs: States) -> Array:
    """A whole number near the largest of `logs`, which can be taken off without rounding."""
    top = lax.stop_gradient(larger(*logs)).max(-1, keepdims=True)
    return jnp.where(jnp.isfinite(top), jnp.round(top), 0)


def _is_new(labels: Array) -> Array:
    """Which labels differ from the one before, and so may follow it without a blank."""
    return labels != shifted(labels, 0, 1, -1)


def _arriving(paths: States, is_new: Array) -> tuple[Array, Array, Array]:
    """The paths on the previous label, those that may take each blank, and may start each label."""
    previous = shifted(paths.label, 0, 1, -jnp.inf)
    to_blank = _log_add(paths.blank, previous)
    return previous, to_blank, jnp.where(is_new, to_blank, paths.blank)


def _is_read(frames: int, target: Target) -> States:
    """Which entries of `[frames, places]` belong to this example."""
    is_frame = jnp.arange(frames)[:, None] < target.frames
    return States(is_frame, is_frame & (jnp.arange(target.labels.shape[0]) < target.length))


def _loss(log_probs: Array, target: Target, blank: int) -> tuple[Array, States]:
    """For `[frames, classes]`: the loss, and the log-probability of each state before each step.

    Those are kept near 0, or a long input would leave float32 no digits for their differences,
    which are all that the gradient depends on.
    """
    # Past its end an input is certain to be blank. One such step joins the two ways to finish.
    read = States(log_probs[:, blank, None], log_probs.take(target.labels, 1, mode="clip"))
    read = States(*(jnp.pad(part, [(0, 1), (0, 0)]) for part in read))
    is_read, is_new = _is_read(log_probs.shape[0] + 1, target), _is_new(target.labels)
    emitted = States(*map(jnp.where, is_read, read, (0, -jnp.inf)))

    def step(paths: States, frame: tuple[States, Array]) -> tuple[States, tuple[States, Array]]:
        (emitted, level), top = frame, _level(paths)
        _, to_blank, to_label = _arriving(paths, is_new)
        after = States(
            (to_blank - top) + (emitted.blank - level),
            (_log_add(paths.label, to_label) - top) + (emitted.label - level),
        )
        return after, (paths, top + level)

    nowhere = jnp.full_like(emitted.label[0], -jnp.inf)
    start = States(nowhere.at[0].set(0), nowhere)
    end, (history, taken_off) = lax.scan(step, start, (emitted, _level(emitted)))
    return -taken_off.sum() - end.blank.at[target.length].get(mode="clip"), history


def _gradient(
    g: Array, loss: Array, history: States, target: Target, classes: int, blank: int
) -> Array:
    is_new = _is_new(target.labels)

    def step_back(shares: States, paths: States) -> tuple[States, States]:
        previous, _, to_label = _arriving(paths, is_new)
        stayed, started = _divided(shares.label, paths.label, to_label)
        joined = shares.blank + jnp.where(is_new, started, 0)
        on_blank, on_previous = _divided(joined, paths.blank, previous)
        before = States(
            on_blank + jnp.where(is_new, 0, started), stayed + shifted(on_previous, 0, -1, 0)
        )
        return before, States(shares.blank.sum(keepdims=True), shares.label)

    is_end = (jnp.arange(target.labels.shape[0]) == target.length) & (loss != jnp.inf)
    end = is_end.astype(loss.dtype)
    _, shares = lax.scan(step_back, States(end, jnp.zeros_like(end)), history, reverse=True)
    frames, g = shares.label.shape[0] - 1, poison(g, jnp.isnan(loss))
    pulls = States(
        *(jnp.where(read, -g * x[:-1], 0) for read, x in zip(_is_read(frames, target), shares))
    )
    grad = jnp.where(jnp.arange(classes) == blank, pulls.blank, 0)
    return grad.at[:, target.labels].add(pulls.label, mode="clip")


@kernel
def ctc_forward(log_probs: Array, target: Target, *, blank: int) -> tuple[Array, States]:
    """For `[frames, batch, classes]`: the losses, and states as `[frames + 1, batch, places]`."""
    return jax.vmap(partial(_loss, blank=blank), (1, 0), (0, 1))(log_probs, target)


@kernel
def ctc_backward(
    g: Array, losses: Array, history: States, target: Target, *, classes: int, blank: int
) -> Array:
    each = partial(_gradient, classes=classes, blank=blank)
    return jax.vmap(each, (0, 0, 1, 0), 1)(g, losses, history, target)


@rule(has_aux=True)
def alignment_losses(log_probs: Array, target: Target, *, blank: int) -> tuple[Array, States]:
    return ctc_forward(log_probs, target, blank=blank)


@alignment_losses.backward
def _(
    g: Array, out: tuple[Array, States], log_probs: Array, target: Target, *, blank: int
) -> tuple[Array, None]:
    return ctc_backward(g, *out, target, classes=log_probs.shape[2], blank=blank), None
