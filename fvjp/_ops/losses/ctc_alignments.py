"""The sum over alignments in `ctc_loss`, and its gradient.

After each frame an alignment is in one of two states for some place of the target: on the label
there, or on the blank before it. One more place holds the last blank.

The backward needs no second sum in log space. Each state's probability came from two others, so the
share of the total that passes through it goes back to them in that proportion.
"""

from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from fvjp._core import kernel, larger, poison, rule
from fvjp._ops.indexing.addressing import Layout
from fvjp._ops.reductions.reducing import shifted

_CLASSES = Layout((2,), paired=True)


class States(NamedTuple):
    """A number for each state, as `[batch, places]`, or with the frames before those."""

    blank: Array
    label: Array


class Record(NamedTuple):
    """The log-probability of each state before each frame, and after the last.

    Each step's are shifted to lie near 0, or a long input would leave float32 no digits for their
    differences, which are all that the gradient depends on.
    """

    before: States
    end: States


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
    return labels != shifted(labels, 1, 1, -1)


def _arriving(paths: States, is_new: Array) -> tuple[Array, Array, Array]:
    """The paths on the previous label, those that may take each blank, and may start each label."""
    previous = shifted(paths.label, 1, 1, -jnp.inf)
    to_blank = _log_add(paths.blank, previous)
    return previous, to_blank, jnp.where(is_new, to_blank, paths.blank)


def _is_read(frames: int, target: Target) -> States:
    """Which entries of `[frames, batch, places]` lie within their example's lengths."""
    is_frame = (jnp.arange(frames)[:, None] < target.frames)[..., None]
    is_label = jnp.arange(target.labels.shape[1]) < target.length[:, None]
    return States(is_frame, is_frame & is_label)


def _in_each_frame(labels: Array, frames: int) -> Array:
    return jnp.broadcast_to(labels[..., None], (frames, *labels.shape, 1))


@kernel
def ctc_forward(log_probs: Array, target: Target, *, blank: int) -> tuple[Array, Record]:
    """The loss of each example of `[frames, batch, classes]`."""
    frames, is_new = log_probs.shape[0], _is_new(target.labels)
    is_read = _is_read(frames, target)
    on_labels = _CLASSES.gather(log_probs, _in_each_frame(target.labels, frames))
    # Past its end an input is certain to be blank, which changes no alignment's probability.
    emitted = States(
        jnp.where(is_read.blank, log_probs[..., blank, None], 0),
        jnp.where(is_read.label, on_labels, -jnp.inf),
    )

    def step(paths: States, frame: tuple[States, Array]) -> tuple[States, Any]:
        (emitted, level), top = frame, _level(paths)
        _, to_blank, to_label = _arriving(paths, is_new)
        after = States(
            (to_blank - top) + (emitted.blank - level),
            (_log_add(paths.label, to_label) - top) + (emitted.label - level),
        )
        return after, (paths, top + level)

    nowhere = jnp.full_like(on_labels[0], -jnp.inf)
    start = States(nowhere.at[:, 0].set(0), nowhere)
    end, (history, taken_off) = lax.scan(step, start, (emitted, _level(emitted)))
    finished = jnp.take_along_axis(
        _arriving(end, is_new)[1], target.length[:, None], 1, mode="clip"
    )
    return -(taken_off.sum(0) + finished)[:, 0], Record(history, end)


@kernel
def ctc_backward(
    g: Array, losses: Array, record: Record, target: Target, *, classes: int, blank: int
) -> Array:
    is_new = _is_new(target.labels)

    def before(shares: States, paths: States) -> States:
        previous, _, to_label = _arriving(paths, is_new)
        stayed, started = _divided(shares.label, paths.label, to_label)
        joined = shares.blank + jnp.where(is_new, started, 0)
        on_blank, on_previous = _divided(joined, paths.blank, previous)
        return States(
            on_blank + jnp.where(is_new, 0, started), stayed + shifted(on_previous, 1, -1, 0)
        )

    def step_back(shares: States, paths: States) -> tuple[States, States]:
        return before(shares, paths), States(shares.blank.sum(1, keepdims=True), shares.label)

    is_last = jnp.arange(target.labels.shape[1]) == target.length[:, None]
    whole = (is_last & (losses != jnp.inf)[:, None]).astype(losses.dtype)
    last = before(States(whole, jnp.zeros_like(whole)), record.end)
    _, shares = lax.scan(step_back, last, record.before, reverse=True)

    frames, g = shares.label.shape[0], poison(g, jnp.isnan(losses))[:, None]
    pulls = States(
        *(jnp.where(read, -g * x, 0) for read, x in zip(_is_read(frames, target), shares))
    )
    grad = jnp.where(jnp.arange(classes) == blank, pulls.blank, 0)
    return _CLASSES.scatter(
        lax.scatter_add, grad, _in_each_frame(target.labels, frames), pulls.label
    )


@rule(has_aux=True)
def alignment_losses(log_probs: Array, target: Target, *, blank: int) -> tuple[Array, Record]:
    return ctc_forward(log_probs, target, blank=blank)


@alignment_losses.backward
def _(
    g: Array, out: tuple[Array, Record], log_probs: Array, target: Target, *, blank: int
) -> tuple[Array, None]:
    return ctc_backward(g, *out, target, classes=log_probs.shape[2], blank=blank), None
