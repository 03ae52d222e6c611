"""The gates of the GRU and the LSTM, with rules for one step and for a whole sequence."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from fvjp._core import (
    kernel,
    rule,
    wide,
    widened,
)
from fvjp._ops.activations.sigmoids import logistic, logistic_slope, tanh_slope
from fvjp._ops.products.contraction import sum_of_rows
from fvjp._ops.products.matrices import tensordot

State = tuple[Array, Any]
"""`(h, c)`. A GRU's `c` is `None`."""

_OVER_STEPS_AND_BATCH = (0, 1), (0, 1)


@dataclass(frozen=True)
class Cell:
    """What a cell does between its matrix products."""

    gates: int
    forward: Callable[[Array, Array, State], tuple[State, Array]]
    """From the input's and the state's terms of each gate, and the state, to the next state and
    four arrays, side by side, that the backward needs."""
    backward: Callable[[State, Array, State], tuple[Array, Array | None, State]]
    """From the next state's cotangent, those arrays and the state, to the cotangents of `forward`'s
    arguments. The second is `None` where it equals the first, so that a sequence stores it once."""


def _gru_forward(from_x: Array, from_h: Array, state: State) -> tuple[State, Array]:
    (x_reset, x_keep, x_new), (h_reset, h_keep, h_new) = (
        jnp.split(terms, 3, -1) for terms in (from_x, from_h)
    )
    reset, keep = x_reset + h_reset, x_keep + h_keep
    new = x_new + logistic(reset) * h_new
    following = logistic(keep) * state[0] + logistic(-keep) * jnp.tanh(new)
    return (following, None), jnp.concatenate([reset, keep, new, h_new], -1)


def _gru_backward(cotangent: State, saved: Array, state: State) -> tuple[Array, Array, State]:
    (g, _), (reset, keep, new, h_new) = cotangent, jnp.split(saved, 4, -1)
    d_new = g * logistic(-keep) * tanh_slope(new)
    d_keep = g * (state[0] - jnp.tanh(new)) * logistic_slope(keep)
    d_reset = d_new * h_new * logistic_slope(reset)
    return (
        jnp.concatenate([d_reset, d_keep, d_new], -1),
        jnp.concatenate([d_reset, d_keep, d_new * logistic(reset)], -1),
        (g * logistic(keep), None),
    )


def _lstm_forward(from_x: Array, from_h: Array, state: State) -> tuple[State, Array]:
    gates = from_x + from_h
    write, keep, new, show = jnp.split(gates, 4, -1)
    following = logistic(keep) * state[1] + logistic(write) * jnp.tanh(new)
    return (logistic(show) * jnp.tanh(following), following), gates


def _lstm_backward(cotangent: State, gates: Array, state: State) -> tuple[Array, None, State]:
    (g_h, g_c), c = cotangent, state[1]
    write, keep, new, show = jnp.split(gates, 4, -1)
    following = logistic(keep) * c + logistic(write) * jnp.tanh(new)
    g_c = g_c + g_h * logistic(show) * tanh_slope(following)
    d_gates = jnp.concatenate(
        [
            g_c * jnp.tanh(new) * logistic_slope(write),
            g_c * c * logistic_slope(keep),
            g_c * logistic(write) * tanh_slope(new),
            g_h * jnp.tanh(following) * logistic_slope(show),
        ],
        -1,
    )
    return d_gates, None, (jnp.zeros_like(c, shape=()), g_c * logistic(keep))


GRU = Cell(3, _gru_forward, _gru_backward)
LSTM = Cell(4, _lstm_forward, _lstm_backward)


@rule(has_aux=True)
def step(from_x: Array, from_h: Array, h: Array, c: Array | None, *, cell: Cell) -> Any:
    return cell.forward(from_x, from_h, (h, c))


@step.backward
def _(g: State, y: Any, from_x: Array, from_h: Array, h: Array, c: Any, *, cell: Cell) -> Any:
    d_from_x, d_from_h, (d_h, d_c) = cell.backward(g, y[1], (h, c))
    return d_from_x, d_from_x if d_from_h is None else d_from_h, jnp.broadcast_to(d_h, h.shape), d_c


class History(NamedTuple):
    """For each step: what its cell saved, the state before it, and its `h` before a projection."""

    saved: Array
    h: Array
    c: Array | None
    shown: Array | None


def _times(a: Array, weight: Array) -> Array:
    """In the weight's dtype, summed in at least float32."""
    return jnp.matmul(a.astype(weight.dtype), weight, preferred_element_type=widened(weight.dtype))


@kernel
def sequence_forward(
    from_x: Array,
    state: State,
    w_hh: Array,
    b_hh: Array | None,
    w_hr: Array | None,
    *,
    cell: Cell,
    reverse: bool,
) -> tuple[Array, State, History]:
    """Every step's `h`, and the last state. The state is carried in at least float32."""
    dtype = from_x.dtype

    def advance(state: State, from_x: Array) -> tuple[State, Any]:
        from_h = _times(state[0], w_hh.T)
        (shown, c), saved = cell.forward(
            wide(from_x), from_h if b_hh is None else from_h + b_hh, state
        )
        h = shown if w_hr is None else _times(shown, w_hr.T)
        history = History(
            saved, state[0].astype(dtype), state[1], None if w_hr is None else shown.astype(dtype)
        )
        return (h, c), (h.astype(dtype), history)

    last, (outputs, history) = lax.scan(advance, jax.tree.map(wide, state), from_x, reverse=reverse)
    return outputs, last, history


@kernel
def sequence_backward(
    g_outputs: Array,
    g_last: State,
    history: History,
    w_hh: Array,
    w_hr: Array | None,
    *,
    cell: Cell,
    reverse: bool,
) -> tuple[State, Array, Array | None, Array | None]:
    """The cotangents of the first state, and of each `from_x`, `from_h` and projected `h`."""

    def retreat(g_state: State, at_step: tuple[Array, History]) -> tuple[State, Any]:
        g_h, (saved, h, c, _) = g_state[0] + at_step[0], at_step[1]
        g_shown = g_h if w_hr is None else _times(g_h, w_hr)
        d_from_x, d_from_h, (d_h, d_c) = cell.backward((g_shown, g_state[1]), saved, (wide(h), c))
        d_h += _times(d_from_x if d_from_h is None else d_from_h, w_hh)
        each = d_from_x, d_from_h, None if w_hr is None else g_h
        return (d_h, d_c), jax.tree.map(lambda x: x.astype(w_hh.dtype), each)

    first, (d_from_x, d_from_h, d_projected) = lax.scan(
        retreat, jax.tree.map(wide, g_last), (g_outputs, history), reverse=not reverse
    )
    return first, d_from_x, d_from_h, d_projected


@rule(has_aux=True, widen=False)
def over_sequence(
    from_x: Array,
    h: Array,
    c: Array | None,
    w_hh: Array,
    b_hh: Array | None,
    w_hr: Array | None,
    **static: Any,
) -> Any:
    """Every step's `h`, as `(time, batch, size)` like `from_x`, and the last state."""
    outputs, last, history = sequence_forward(from_x, (h, c), w_hh, b_hh, w_hr, **static)
    return (outputs, jax.tree.map(lambda x: x.astype(h.dtype), last)), history


@over_sequence.backward
def _(
    g: tuple[Array, State],
    out: Any,
    from_x: Array,
    h: Array,
    c: Any,
    w_hh: Array,
    b_hh: Any,
    w_hr: Any,
    **static: Any,
) -> Any:
    history = out[1]
    (d_h, d_c), d_from_x, d_from_h, g_h = sequence_backward(*g, history, w_hh, w_hr, **static)
    d_from_h = d_from_x if d_from_h is None else d_from_h
    # Each weight's gradient is one large product after the loop, not a thin one in every step.
    d_w_hh = tensordot(d_from_h, history.h, _OVER_STEPS_AND_BATCH)
    d_w_hr = None if g_h is None else tensordot(g_h, history.shown, _OVER_STEPS_AND_BATCH)
    return d_from_x, d_h, d_c, d_w_hh, sum_of_rows(d_from_h), d_w_hr


@over_sequence.vmap
def _(mapped: Sequence[bool], from_x: Array, h: Array, c: Any, *weights: Any, **static: Any) -> Any:
    """With shared weights the new dim joins the batch, so that each gets a single gradient."""
    if any(mapped[3:]):
        return None
    count, batch = len((from_x, h, c)[mapped.index(True)]), h.shape[-2]

    def fold(x: Array, is_mapped: bool) -> Array:
        x = jnp.moveaxis(x if is_mapped else lax.broadcast(x, (count,)), 0, -3)
        return x.reshape(*x.shape[:-3], count * batch, x.shape[-1])

    def unfold(y: Array) -> Array:
        return jnp.moveaxis(y.reshape(*y.shape[:-2], count, batch, y.shape[-1]), -3, 0)

    joined: Any = [x if x is None else fold(x, is_in) for x, is_in in zip((from_x, h, c), mapped)]
    return jax.tree.map(unfold, over_sequence(*joined, *weights, **static))
