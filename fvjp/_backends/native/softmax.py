"""The softmaxes and cross entropy over the last dim, a row at a time while it is in the cache."""

import math
from typing import Any

import jax
import numpy as np
from jax import Array

from fvjp._backends.native.functions import RUN, exp, fetch_next, fill, larger, largest
from fvjp._backends.native.runtime import (
    LANES,
    Buffer,
    Result,
    Scratch,
    Task,
    compiled,
    floats,
    highest,
    lanes,
    like,
    load,
    native,
    share,
    store,
    tasks_for,
    total,
    where,
)
from fvjp._core import Shape
from fvjp._ops.activations.softmax import LOG_LIKELY
from fvjp._ops.losses.classification import Softmax

_SHORTEST = 8
"""On shorter rows XLA does better, since it takes several rows in a vector."""


def _are_rows(x: Array, dims: Shape) -> bool:
    return dims == (x.ndim - 1,) and _SHORTEST <= x.shape[-1] < 2**31


def _by_rows(loop: Any, arrays: list[Array], *others: Any) -> Any:
    """Runs `loop` on the arrays as matrices. `Result`s have a row for each of theirs."""
    matrices = [x.reshape(-1, x.shape[-1]) for x in arrays]
    lead, rows = arrays[0].shape[:-1], len(matrices[0])
    given = [Result((rows, x.shape[-1]), x.dtype) if type(x) is Result else x for x in others]
    found = loop(*matrices, *given, tasks=tasks_for(arrays[0].size, rows))
    return jax.tree.map(lambda y: y.reshape(*lead, -1), found)


_COLUMN = Result((1,))


@native(x="rows n", y="rows n", terms="n")
def _softmax(task: Task, x: Buffer, y: Buffer, terms: Buffer) -> None:
    n = len(terms)
    for r in range(*share(task, len(x))):
        row, top, whole = x[r], largest(x[r]), 0.0
        for start in range(0, n, RUN):
            sums = floats(0)
            for i in range(start, min(start + RUN, n), LANES):
                term = exp(load(row, i, -math.inf) - top)
                store(terms, i, term)
                fetch_next(row, i)
                sums += term
            whole += total(sums)
        for i in range(0, n, LANES):
            fetch_next(y[r], i)
            store(y[r], i, load(terms, i) * (1 / whole))


def softmax_forward(x: Array, *, dims: Shape) -> Any:
    if not _are_rows(x, dims):
        return NotImplemented
    return _by_rows(_softmax, [x], like(x), Scratch(x.shape[-1:]))


@compiled
def mean_under(p: Buffer, g: Buffer, centre: Any, fetched: Buffer = None) -> np.float32:
    """`Σ p·(g − centre)`. The row after `fetched` comes from memory meanwhile."""
    whole = 0.0
    for start in range(0, len(p), RUN):
        even = odd = floats(0)
        for i in range(start, min(start + RUN, len(p)), 2 * LANES):
            if fetched is not None:
                fetch_next(fetched, i)
                fetch_next(fetched, i + LANES)
            even += (load(g, i, centre) - centre) * load(p, i)
            odd += (load(g, i + LANES, centre) - centre) * load(p, i + LANES)
        whole += total(even + odd)
    return np.float32(whole)


@native(g="rows n", y="rows n", dx="rows n")
def _softmax_backward(task: Task, g: Buffer, y: Buffer, dx: Buffer) -> None:
    for r in range(*share(task, len(g))):
        mean = mean_under(y[r], g[r], 0.0, g[r])
        rest = mean_under(y[r], g[r], mean, y[r])
        for i in range(0, g.shape[1], LANES):
            fetch_next(dx[r], i)
            store(dx[r], i, load(y[r], i) * ((load(g[r], i) - mean) - rest))


def softmax_backward(g: Array, y: Array, *, dims: Shape) -> Any:
    return _by_rows(_softmax_backward, [g, y], like(g)) if _are_rows(g, dims) else NotImplemented


@compiled
def _others(row: Buffer, top: float, left_out: int) -> float:
    """`Σ exp(row − top)` without the entry `left_out`."""
    whole = 0.0
    for start in range(0, len(row), RUN):
        sums = floats(0)
        for i in range(start, min(start + RUN, len(row)), LANES):
            fetch_next(row, i)
            sums += where(lanes() == left_out - i, 0, exp(load(row, i, -math.inf) - top))
        whole += total(sums)
    return whole


@compiled
def _log_total(row: Buffer, top: float) -> float:
    """`log Σ exp(row − top)`. The maxima are counted apart, or small terms would be lost."""
    others, maxima = 0.0, 0.0
    for start in range(0, len(row), RUN):
        sums = counts = floats(0)
        for i in range(start, min(start + RUN, len(row)), LANES):
            fetch_next(row, i)
            gap = load(row, i, -math.inf) - top
            sums += where(gap == 0, 0, exp(gap))
            counts += where(gap == 0, 1, 0)
        others, maxima = others + total(sums), maxima + total(counts)
    return math.log1p(others + (maxima - 1))


@native(x="rows n", y="rows n")
def _log_softmax(task: Task, x: Buffer, y: Buffer) -> None:
    for r in range(*share(task, len(x))):
        top = largest(x[r])
        log_total = _log_total(x[r], top)
        for i in range(0, x.shape[1], LANES):
            fetch_next(y[r], i)
            store(y[r], i, (load(x[r], i) - top) - log_total)


def log_softmax_forward(x: Array, *, dims: Shape) -> Any:
    return _by_rows(_log_softmax, [x], like(x)) if _are_rows(x, dims) else NotImplemented


@native(x="rows n", tops="rows one", log_totals="rows one")
def _logsumexp(task: Task, x: Buffer, tops: Buffer, log_totals: Buffer) -> None:
    for r in range(*share(task, len(x))):
        tops[r, 0] = top = largest(x[r])
        log_totals[r, 0] = _log_total(x[r], top)


def split_logsumexp(x: Array, *, dims: Shape) -> Any:
    return _by_rows(_logsumexp, [x], _COLUMN, _COLUMN) if _are_rows(x, dims) else NotImplemented


@native(g="rows n", y="rows n", dx="rows n")
def _log_softmax_backward(task: Task, g: Buffer, y: Buffer, dx: Buffer) -> None:
    n = g.shape[1]
    for r in range(*share(task, len(g))):
        others, likely, peak = 0.0, 0.0, floats(-math.inf)
        for start in range(0, n, RUN):
            of_others = of_likely = floats(0)
            for i in range(start, min(start + RUN, n), LANES):
                fetch_next(g[r], i)
                log_p, each = load(y[r], i, -math.inf), load(g[r], i)
                of_others += where(log_p > LOG_LIKELY, 0, each)
                of_likely += where(log_p > LOG_LIKELY, each, 0)
                peak = larger(log_p, peak)
            others, likely = others + total(of_others), likely + total(of_likely)
        whole = others + likely
        at_peak = -math.expm1(highest(peak)) * whole - others
        for i in range(0, n, LANES):
            fetch_next(y[r], i)
            fetch_next(dx[r], i)
            log_p = load(y[r], i)
            store(dx[r], i, where(log_p > LOG_LIKELY, at_peak, load(g[r], i) - exp(log_p) * whole))


def log_softmax_backward(g: Array, y: Array, *, dims: Shape) -> Any:
    if not _are_rows(g, dims):
        return NotImplemented
    return _by_rows(_log_softmax_backward, [g, y], like(g))


@native(
    x="rows n",
    targets="rows one",
    losses="rows one",
    tops="rows one",
    totals="rows one",
    others="rows one",
)
def _cross_entropy(
    task: Task,
    x: Buffer,
    targets: Buffer,
    losses: Buffer,
    tops: Buffer,
    totals: Buffer,
    others: Buffer,
) -> None:
    for r in range(*share(task, len(x))):
        top, target = largest(x[r]), targets[r, 0]
        is_valid = 0 <= target < x.shape[1]
        rest = _others(x[r], top, target if is_valid else -1)
        gap = np.float64(x[r, target]) - top if is_valid else math.nan
        losses[r, 0] = math.log1p(rest + math.expm1(gap)) - gap
        tops[r, 0], totals[r, 0], others[r, 0] = top, rest + math.exp(gap), rest


def cross_entropy_forward(x: Array, target: Array, *, dim: int) -> Any:
    if not _are_rows(x, (dim,)):
        return NotImplemented
    loss, *found = _by_rows(_cross_entropy, [x, target], *[_COLUMN] * 4)
    return loss, Softmax(*found)


@native(
    x="rows n",
    targets="rows one",
    ignored="rows one",
    tops="rows one",
    totals="rows one",
    others="rows one",
    g="rows one",
    dx="rows n",
)
def _cross_entropy_backward(
    task: Task,
    x: Buffer,
    targets: Buffer,
    ignored: Buffer,
    tops: Buffer,
    totals: Buffer,
    others: Buffer,
    g: Buffer,
    dx: Buffer,
) -> None:
    for r in range(*share(task, len(x))):
        if ignored[r, 0]:
            fill(dx[r], 0.0)
            continue
        top, target, scale = tops[r, 0], targets[r, 0], g[r, 0] / totals[r, 0]
        for i in range(0, x.shape[1], LANES):
            fetch_next(x[r], i)
            fetch_next(dx[r], i)
            store(dx[r], i, exp(load(x[r], i, -math.inf) - top) * scale)
        if 0 <= target < x.shape[1]:
            dx[r, target] = -others[r, 0] * scale


def cross_entropy_backward(
    x: Array, target: Array, ignored: Array, found: Softmax, g: Array, *, dim: int
) -> Any:
    if not _are_rows(x, (dim,)):
        return NotImplemented
    return _by_rows(_cross_entropy_backward, [x, target, ignored, *found, g], like(x))
