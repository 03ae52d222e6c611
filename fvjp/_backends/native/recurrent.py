"""A GRU or an LSTM over a whole sequence. A task takes a few examples through every step, so no
thread waits for another, and the weight is packed once for all the steps.
"""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from fvjp._backends.native.functions import copy, exp
from fvjp._backends.native.multiplying import (
    PANEL,
    ceiling,
    factor_dtype,
    multiply_block,
    multiply_row,
    numbers_per_word,
    pack_columns,
    pack_rows,
    rounded_up,
    staggered,
    word_dtype,
)
from fvjp._backends.native.runtime import (
    LANES,
    THREADS,
    TILE_ROWS,
    Buffer,
    Result,
    Scratch,
    Task,
    Vector,
    as_words,
    compiled,
    like,
    load,
    native,
    share,
    store,
    tasks_for,
    viewed,
    where,
)
from fvjp._ops.layers.recurrent_rules import LSTM, Cell, History, State

_MOST_EXAMPLES = 8 * TILE_ROWS


@compiled
def _logistic(x: Vector) -> tuple[Vector, Vector]:
    """`σ(x)` and `σ(−x)`, whose product is the slope."""
    decay = exp(-abs(x))
    high = 1 / (1 + decay)
    return where(x < 0, decay * high, high), where(x < 0, high, decay * high)


@compiled
def _tanh(x: Vector) -> tuple[Vector, Vector]:
    """The value and the slope."""
    up, down = _logistic(2 * x)
    # Near 0 their difference cancels, and a minimax fit takes its place.
    z = x * x
    series = (
        ((-0.00627423541 * z + 0.0210716762) * z - 0.0538523092) * z + 0.133325861
    ) * z - 0.333333176
    return where(abs(x) < 0.55, x + x * z * series, up - down), 4 * up * down


@compiled
def _lstm_step(from_x: Buffer, from_h: Buffer, saved: Buffer, h: Buffer, c: Buffer) -> None:
    """The first three have a row for each gate. The state is updated."""
    for i in range(0, len(h), LANES):
        for gate in range(4):
            store(saved[gate], i, load(from_x[gate], i) + load(from_h[gate], i))
        write, keep = _logistic(load(saved[0], i))[0], _logistic(load(saved[1], i))[0]
        following = keep * load(c, i) + write * _tanh(load(saved[2], i))[0]
        store(c, i, following)
        store(h, i, _logistic(load(saved[3], i))[0] * _tanh(following)[0])


@compiled
def _lstm_step_back(saved: Buffer, c: Buffer, g_h: Buffer, g_c: Buffer, d_gates: Buffer) -> None:
    for i in range(0, len(c), LANES):
        (write, unwritten), (keep, forget) = (
            _logistic(load(saved[0], i)),
            _logistic(load(saved[1], i)),
        )
        (new, new_slope), (show, hide) = _tanh(load(saved[2], i)), _logistic(load(saved[3], i))
        content, content_slope = _tanh(keep * load(c, i) + write * new)
        to_c = load(g_c, i) + load(g_h, i) * show * content_slope
        store(d_gates[0], i, to_c * new * (write * unwritten))
        store(d_gates[1], i, to_c * load(c, i) * (keep * forget))
        store(d_gates[2], i, to_c * write * new_slope)
        store(d_gates[3], i, load(g_h, i) * content * (show * hide))
        store(g_c, i, to_c * keep)
        store(g_h, i, 0.0)


@compiled
def _gru_step(from_x: Buffer, from_h: Buffer, saved: Buffer, h: Buffer) -> None:
    for i in range(0, len(h), LANES):
        reset, keep = (
            load(from_x[0], i) + load(from_h[0], i),
            load(from_x[1], i) + load(from_h[1], i),
        )
        new = load(from_x[2], i) + _logistic(reset)[0] * load(from_h[2], i)
        for place, each in enumerate((reset, keep, new, load(from_h[2], i))):
            store(saved[place], i, each)
        kept, replaced = _logistic(keep)
        store(h, i, kept * load(h, i) + replaced * _tanh(new)[0])


@compiled
def _gru_step_back(
    saved: Buffer, h: Buffer, g_h: Buffer, d_from_x: Buffer, d_from_h: Buffer
) -> None:
    for i in range(0, len(h), LANES):
        (reset, unset), (kept, replaced) = (
            _logistic(load(saved[0], i)),
            _logistic(load(saved[1], i)),
        )
        (new, new_slope), g = _tanh(load(saved[2], i)), load(g_h, i)
        d_new, d_keep = g * replaced * new_slope, g * (load(h, i) - new) * (kept * replaced)
        d_reset = d_new * load(saved[3], i) * (reset * unset)
        for gate, (to_x, to_h) in enumerate(
            ((d_reset, d_reset), (d_keep, d_keep), (d_new, d_new * reset))
        ):
            store(d_from_x[gate], i, to_x)
            store(d_from_h[gate], i, to_h)
        store(g_h, i, g * kept)


@compiled
def _multiply(factors: Buffer, panels: Buffer, width: int, sums: Buffer, step: int) -> None:
    if len(factors) > 2:
        multiply_block(factors, 0, panels, panels.shape[1], width, sums)
        return
    for turn in range(len(panels)):
        # To and fro, so that a step begins with the panels that are still in the cache.
        panel = len(panels) - 1 - turn if step % 2 else turn
        for b in range(len(factors)):
            multiply_row(factors[b], panels[panel], sums[b:], panel * PANEL)


@native(
    from_x="time batch gates size",
    start="parts batch size",
    bias="terms",
    outputs="time batch size",
    last="parts batch size",
    saved="time batch four size",
    hs="time batch size",
)
def _forward(
    task: Task,
    from_x: Buffer,
    start: Buffer,
    panels: Buffer,
    bias: Buffer,
    outputs: Buffer,
    last: Buffer,
    saved: Buffer,
    hs: Buffer,
    cs: Buffer,
    factors: Buffer,
    sums: Buffer,
    reverse: bool,
) -> None:
    """A state is `[h]` or `[h, c]`. `last` is the state while the steps go on."""
    steps, batch, gates, size = from_x.shape
    first = task.number * len(factors)
    count = min(len(factors), batch - first)
    for part in range(len(start)):
        copy(viewed(start[part][first : first + count]), viewed(last[part][first : first + count]))
    for step in range(steps):
        t = steps - 1 - step if reverse else step
        for b in range(count):
            copy(last[0, first + b], factors[b])
            copy(last[0, first + b], hs[t, first + b])
        _multiply(factors[:count], panels, len(bias), sums, step)
        for b in range(first, first + count):
            terms = sums[b - first]
            for i in range(0, len(bias), LANES):
                store(terms, i, load(terms, i) + load(bias, i))
            if gates == 4:
                copy(last[1, b], cs[t, b])
                _lstm_step(
                    from_x[t, b], viewed(terms, gates, size), saved[t, b], last[0, b], last[1, b]
                )
            else:
                _gru_step(from_x[t, b], viewed(terms, gates, size), saved[t, b], last[0, b])
            copy(last[0, b], outputs[t, b])


@native(
    g="time batch size",
    g_last="parts batch size",
    saved="time batch four size",
    hs="time batch size",
    g_state="parts batch size",
    d_from_x="time batch gates size",
)
def _backward(
    task: Task,
    g: Buffer,
    g_last: Buffer,
    saved: Buffer,
    hs: Buffer,
    cs: Buffer,
    panels: Buffer,
    g_state: Buffer,
    d_from_x: Buffer,
    d_from_h: Buffer,
    factors: Buffer,
    sums: Buffer,
    reverse: bool,
) -> None:
    steps, batch, gates, size = d_from_x.shape
    first = task.number * len(factors)
    count = min(len(factors), batch - first)
    for part in range(len(g_last)):
        copy(
            viewed(g_last[part][first : first + count]),
            viewed(g_state[part][first : first + count]),
        )
    for step in range(steps):
        t = step if reverse else steps - 1 - step
        for b in range(first, first + count):
            _add(g[t, b], g_state[0, b])
            if gates == 4:
                _lstm_step_back(saved[t, b], cs[t, b], g_state[0, b], g_state[1, b], d_from_x[t, b])
            else:
                _gru_step_back(saved[t, b], hs[t, b], g_state[0, b], d_from_x[t, b], d_from_h[t, b])
            copy(viewed((d_from_x if gates == 4 else d_from_h)[t, b]), factors[b - first])
        _multiply(factors[:count], panels, size, sums, step)
        for b in range(count):
            _add(sums[b], g_state[0, first + b])


@compiled
def _add(terms: Buffer, target: Buffer) -> None:
    for i in range(0, len(target), LANES):
        store(target, i, load(target, i) + load(terms, i))


@native(weight="rows columns", panels="panels words width")
def _pack(task: Task, weight: Buffer, panels: Buffer, by_rows: bool) -> None:
    for number in range(*share(task, len(panels))):
        start = number * PANEL
        if by_rows:
            pack_rows(weight, start, min(PANEL, weight.shape[1] - start), panels[number:])
        else:
            pack_columns(
                as_words(weight[start : start + PANEL]), 0, panels.shape[1], panels[number:]
            )


def _setting(w_hh: Array, batch: int, by_rows: bool) -> tuple[Array, Scratch, Scratch, int]:
    """The packed weight, the memory for a product's left factor and its sums, and the tasks."""
    weight, pair = w_hh.astype(factor_dtype(w_hh.dtype)), numbers_per_word(w_hh.dtype)
    depth, width = w_hh.shape if by_rows else w_hh.shape[::-1]
    weight = weight if by_rows else jnp.pad(weight, ((0, 0), (0, -depth % pair)))
    panels = Result((ceiling(width, PANEL), ceiling(depth, pair), PANEL), word_dtype(weight.dtype))
    packed = _pack(weight, panels, by_rows, tasks=tasks_for(weight.size, panels.shape[0]))
    examples = min(rounded_up(ceiling(batch, THREADS), TILE_ROWS), _MOST_EXAMPLES)
    factors = Scratch((examples, staggered(depth + 1)), weight.dtype)
    return (
        packed,
        factors,
        Scratch((examples, staggered(rounded_up(width, PANEL)))),
        ceiling(batch, examples),
    )


def _stacked(state: State) -> Array:
    return jnp.stack(jax.tree.leaves(state)).astype(np.float32)


def sequence_forward(
    from_x: Array,
    state: State,
    w_hh: Array,
    b_hh: Array | None,
    w_hr: Array | None,
    *,
    cell: Cell,
    reverse: bool,
) -> Any:
    if w_hr is not None:
        return NotImplemented
    (steps, batch, _), size, start = from_x.shape, w_hh.shape[1], _stacked(state)
    panels, factors, sums, tasks = _setting(w_hh, batch, by_rows=False)
    each = Result((steps, batch, size), from_x.dtype)
    outputs, last, saved, hs, cs = _forward(
        from_x.reshape(steps, batch, cell.gates, size),
        start,
        panels,
        jnp.zeros(len(w_hh), w_hh.dtype) if b_hh is None else b_hh,
        each,
        like(start),
        Result((steps, batch, 4, size)),
        each,
        Result((steps if cell == LSTM else 0, batch, size)),
        factors,
        sums,
        reverse,
        tasks=tasks,
    )
    return (
        outputs,
        [*last],
        History(saved.reshape(steps, batch, -1), hs, cs if cell == LSTM else None, None),
    )


def sequence_backward(
    g_outputs: Array,
    g_last: State,
    history: History,
    w_hh: Array,
    w_hr: Array | None,
    *,
    cell: Cell,
    reverse: bool,
) -> Any:
    if w_hr is not None:
        return NotImplemented
    (steps, batch, size), last = g_outputs.shape, _stacked(g_last)
    panels, factors, sums, tasks = _setting(w_hh, batch, by_rows=True)
    first, *to_gates = _backward(
        g_outputs,
        last,
        history.saved.reshape(steps, batch, 4, size),
        history.h,
        last if history.c is None else history.c,
        panels,
        like(last),
        Result((steps, batch, cell.gates, size), w_hh.dtype),
        Result((0 if cell == LSTM else steps, batch, cell.gates, size), w_hh.dtype),
        factors,
        sums,
        reverse,
        tasks=tasks,
    )
    return [*first], [d.reshape(steps, batch, -1) for d in to_gates if len(d)]
