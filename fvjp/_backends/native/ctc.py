"""`ctc_loss`'s sums over alignments, one example at a time, with its places in vectors.

A row of scratch named `behind` has `-inf` and then a number for each label, so that a load at a
place gives the previous label's, and a load one further the place's own.
"""

import math
from typing import Any

import numpy as np
from jax import Array

from fvjp._backends.native.functions import copy, exp, fill, larger, largest
from fvjp._backends.native.runtime import (
    LANES,
    Buffer,
    Result,
    Scratch,
    Task,
    Vector,
    compiled,
    floats,
    highest,
    load,
    native,
    share,
    store,
    tasks_for,
    total,
    where,
)
from fvjp._ops.losses.ctc_alignments import Record, States, Target

_STATE_COST = 8
"""A state's exponentials take about as long as this many entries of a plain pass."""


@compiled
def _odds(a: Vector, b: Vector) -> Vector:
    return where((a == -math.inf) & (b == -math.inf), 0, exp(-abs(a - b)))


@compiled
def _log_add(a: Vector, b: Vector) -> Vector:
    # log(1 + x) is 2·atanh(z), whose series is short since z is at most a third.
    odds = _odds(a, b)
    z = odds / (2 + odds)
    s = z * z
    tail = (((s / 15 + 1 / 13) * s + 1 / 11) * s + 1 / 9) * s + 1 / 7
    return larger(a, b) + 2 * z * (((tail * s + 1 / 5) * s + 1 / 3) * s + 1)


@compiled
def _divided(whole: Vector, a: Vector, b: Vector) -> tuple[Vector, Vector]:
    odds = _odds(a, b)
    most = whole / (1 + odds)
    return where(a > b, most, most * odds), where(a > b, most * odds, most)


@compiled
def _level(top: float) -> float:
    return np.rint(top) if abs(top) < math.inf else 0.0


@compiled
def _mark_new(labels: Buffer, is_new: Buffer) -> None:
    for place in range(len(labels)):
        is_new[place] = place == 0 or labels[place] != labels[place - 1]


@compiled
def _advance(
    blanks: Buffer,
    behind: Buffer,
    is_new: Buffer,
    top: float,
    on_blank: float,
    on_labels: Buffer,
    level: float,
) -> float:
    """Takes the paths through one frame, in place, and returns the largest."""
    peak = floats(-math.inf)
    # From the end, so that no place is written before the next has read it.
    for i in range((len(blanks) - 1) // LANES * LANES, -1, -LANES):
        blank, label = load(blanks, i, -math.inf), load(behind, i + 1, -math.inf)
        to_blank = _log_add(blank, load(behind, i, -math.inf))
        label = _log_add(label, where(load(is_new, i) > 0, to_blank, blank))
        blank = (to_blank - top) + (on_blank - level)
        label = (label - top) + (load(on_labels, i, -math.inf) - level)
        store(blanks, i, blank)
        store(behind, i + 1, label)
        peak = larger(blank, larger(label, peak))
    return highest(peak)


@native(
    x="frames batch classes",
    labels="batch places",
    lengths="batch",
    losses="batch",
    before="frames batch places",
    end="batch places",
    rows="places",
)
def _forward(
    task: Task,
    x: Buffer,
    labels: Buffer,
    lengths: tuple[Buffer, Buffer],
    blank: int,
    losses: Buffer,
    before: tuple[Buffer, Buffer],
    end: tuple[Buffer, Buffer],
    rows: tuple[Buffer, Buffer, Buffer],
    behind: Buffer,
) -> None:
    blanks, on_labels, is_new = rows
    for n in range(*share(task, len(losses))):
        length, frames = lengths[0][n], lengths[1][n]
        _mark_new(labels[n], is_new)
        fill(blanks, -math.inf)
        fill(behind, -math.inf)
        blanks[0] = top = taken_off = 0.0
        for t in range(len(x)):
            copy(blanks, before[0][t, n])
            copy(behind[1:], before[1][t, n])
            fill(on_labels, -math.inf)
            for place in range(length if t < frames else 0):
                on_labels[place] = x[t, n, labels[n, place]]
            on_blank = x[t, n, blank] if t < frames else 0.0
            level = _level(max(on_blank, largest(on_labels)))
            taken_off += top + level
            top = _level(_advance(blanks, behind, is_new, top, on_blank, on_labels, level))
        copy(blanks, end[0][n])
        copy(behind[1:], end[1][n])
        finished = _log_add(floats(blanks[length]), floats(behind[length]))
        losses[n] = -(taken_off + total(finished / LANES))


def _tasks(frames: int, target: Target, classes: int) -> int:
    batch, places = target.labels.shape
    return tasks_for(frames * batch * (_STATE_COST * places + classes), batch)


def ctc_forward(log_probs: Array, target: Target, *, blank: int) -> Any:
    frames, (batch, places) = len(log_probs), target.labels.shape
    losses, *states = _forward(
        *(log_probs, target.labels, (target.length, target.frames), blank, Result((batch,))),
        (Result((frames, batch, places)),) * 2,
        (Result((batch, places)),) * 2,
        (Scratch((places,)),) * 3,
        Scratch((places + 1,)),
        tasks=_tasks(frames, target, 0),
    )
    return losses, Record(States(*states[:2]), States(*states[2:]))


@compiled
def _retreat(
    shares: tuple[Buffer, Buffer], blanks: Buffer, labels: Buffer, is_new: Buffer, behind: Buffer
) -> None:
    """Takes the shares back to the states whose paths are `blanks` and `labels`, in place."""
    behind[0] = -math.inf
    copy(labels, behind[1:])
    for i in range(0, len(blanks), LANES):
        blank, previous, new = load(blanks, i), load(behind, i), load(is_new, i) > 0
        to_label = where(new, _log_add(blank, previous), blank)
        stayed, started = _divided(load(shares[1], i), load(labels, i), to_label)
        joined = load(shares[0], i) + where(new, started, 0)
        on_blank, on_previous = _divided(joined, blank, previous)
        store(shares[0], i, on_blank + where(new, 0, started))
        store(shares[1], i, stayed)
        store(behind, i, on_previous)
    for i in range(0, len(blanks), LANES):
        store(shares[1], i, load(shares[1], i) + load(behind[: len(blanks)], i + 1))


@native(
    g="batch",
    losses="batch",
    before="frames batch places",
    end="batch places",
    labels="batch places",
    lengths="batch",
    dx="frames batch classes",
    shares="places",
    is_new="places",
)
def _backward(
    task: Task,
    g: Buffer,
    losses: Buffer,
    before: tuple[Buffer, Buffer],
    end: tuple[Buffer, Buffer],
    labels: Buffer,
    lengths: tuple[Buffer, Buffer],
    blank: int,
    dx: Buffer,
    shares: tuple[Buffer, Buffer],
    is_new: Buffer,
    behind: Buffer,
) -> None:
    for n in range(*share(task, len(g))):
        length, frames = lengths[0][n], lengths[1][n]
        pull = -g[n] if losses[n] == losses[n] else losses[n]
        _mark_new(labels[n], is_new)
        fill(shares[0], 0.0)
        fill(shares[1], 0.0)
        shares[0][length] = losses[n] != math.inf
        _retreat(shares, end[0][n], end[1][n], is_new, behind)
        for t in range(len(dx) - 1, -1, -1):
            row = dx[t, n]
            fill(row, 0.0)
            if t < frames:
                on_blanks = floats(0)
                for i in range(0, len(is_new), LANES):
                    on_blanks += load(shares[0], i)
                row[blank] = pull * total(on_blanks)
                for place in range(length):
                    row[labels[n, place]] += pull * shares[1][place]
            _retreat(shares, before[0][t, n], before[1][t, n], is_new, behind)


def ctc_backward(
    g: Array, losses: Array, record: Record, target: Target, *, classes: int, blank: int
) -> Any:
    frames, batch, places = record.before.label.shape
    return _backward(
        *(g, losses, (*record.before,), (*record.end,)),
        *(target.labels, (target.length, target.frames), blank, Result((frames, batch, classes))),
        (Scratch((places,)),) * 2,
        Scratch((places,)),
        Scratch((places + 1,)),
        tasks=_tasks(frames, target, classes),
    )
