"""A GRU or an LSTM over a whole sequence, with the weight packed once for all the steps.

A task takes a few examples through every step, so no thread waits for another. Where there are too
few for that, the threads share each step's product.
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
_BYTES_A_SHARER = 1 << 19
"""Of the weight, that take far longer to read than threads take to wait for each other."""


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
def _work_of(task: Task, sharers: int, steps: int) -> tuple[int, range, Task]:
    """A task's group of examples, its stages, and its part of a product.

    The odd stages are the steps' products, and an even one is all that lies between two.
    """
    if sharers == 1:
        return task.number, range(2 * steps + 1), Task(0, 1)
    stage, part = divmod(task.number, sharers)
    return 0, range(stage, stage + 1), Task(part, sharers)


@compiled
def _multiply(
    part: Task, factors: Buffer, panels: Buffer, width: int, sums: Buffer, step: int, batch: int
) -> None:
    first, last = share(part, len(panels))
    if batch > 2:
        stop = min(last * PANEL, width)
        multiply_block(factors, 0, panels, panels.shape[1], stop, sums, first * PANEL)
        return
    for turn in range(last - first):
        # To and fro, so that a step begins with the panels that are still in the cache.
        panel = last - 1 - turn if step % 2 else first + turn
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
    sharers: int,
    reverse: bool,
) -> None:
    """A state is `[h]` or `[h, c]`. `last` is the state while the steps go on."""
    steps, batch, gates, size = from_x.shape
    group, stages, part = _work_of(task, sharers, steps)
    first = group * len(factors)
    count = min(len(factors), batch - first)
    for stage in stages:
        step, is_product = divmod(stage, 2)
        if is_product:
            _multiply(part, factors[:count], panels, len(bias), sums, step, batch)
            continue
        for b in range(*share(part, count)):
            row, t = first + b, steps - step if reverse else step - 1
            if step == 0:
                for i in range(len(start)):
                    copy(start[i, row], last[i, row])
            else:
                _add(bias, sums[b][: len(bias)])
                from_h, h = viewed(sums[b], gates, size), last[0, row]
                copy(h, hs[t, row])
                if gates == 4:
                    copy(last[1, row], cs[t, row])
                    _lstm_step(from_x[t, row], from_h, saved[t, row], h, last[1, row])
                else:
                    _gru_step(from_x[t, row], from_h, saved[t, row], h)
                copy(h, outputs[t, row])
            copy(last[0, row], factors[b])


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
    sharers: int,
    reverse: bool,
) -> None:
    steps, batch, gates, size = d_from_x.shape
    group, stages, part = _work_of(task, sharers, steps)
    first = group * len(factors)
    count = min(len(factors), batch - first)
    for stage in stages:
        step, is_product = divmod(stage, 2)
        if is_product:
            _multiply(part, factors[:count], panels, size, sums, step, batch)
            continue
        for b in range(*share(part, count)):
            row, t = first + b, step if reverse else steps - 1 - step
            g_h = g_state[0, row]
            if step == 0:
                for i in range(len(g_last)):
                    copy(g_last[i, row], g_state[i, row])
            else:
                _add(sums[b], g_h)
            if step == steps:
                continue
            _add(g[t, row], g_h)
            if gates == 4:
                _lstm_step_back(saved[t, row], cs[t, row], g_h, g_state[1, row], d_from_x[t, row])
            else:
                _gru_step_back(saved[t, row], hs[t, row], g_h, d_from_x[t, row], d_from_h[t, row])
            copy(viewed((d_from_x if gates == 4 else d_from_h)[t, row]), factors[b])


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


def _setting(
    w_hh: Array, steps: int, batch: int, by_rows: bool
) -> tuple[Array, Any, dict[str, Any]]:
    """The packed weight, the room for a product with the count of its sharers, and the tasks."""
    weight, pair = w_hh.astype(factor_dtype(w_hh.dtype)), numbers_per_word(w_hh.dtype)
    depth, width = w_hh.shape if by_rows else w_hh.shape[::-1]
    weight = weight if by_rows else jnp.pad(weight, ((0, 0), (0, -depth % pair)))
    panels = Result((ceiling(width, PANEL), ceiling(depth, pair), PANEL), word_dtype(weight.dtype))
    packed = _pack(weight, panels, by_rows, tasks=tasks_for(weight.size, panels.shape[0]))
    examples = min(rounded_up(ceiling(batch, THREADS), TILE_ROWS), _MOST_EXAMPLES)
    groups = ceiling(batch, examples)
    sharers = min(THREADS, weight.nbytes // _BYTES_A_SHARER) if groups == 1 else 1
    memory = Result if sharers > 1 else Scratch
    factors = memory((examples, staggered(depth + 1)), weight.dtype)
    sums = memory((examples, staggered(rounded_up(width, PANEL))))
    if sharers > 1:
        return (
            packed,
            (factors, sums, sharers),
            {"tasks": (2 * steps + 1) * sharers, "stage": sharers},
        )
    return packed, (factors, sums, 1), {"tasks": groups}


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
    panels, room, tasks = _setting(w_hh, steps, batch, by_rows=False)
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
        *room,
        reverse,
        **tasks,
    )[:5]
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
    panels, room, tasks = _setting(w_hh, steps, batch, by_rows=True)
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
        *room,
        reverse,
        **tasks,
    )[:3]
    return [*first], [d.reshape(steps, batch, -1) for d in to_gates if len(d)]
