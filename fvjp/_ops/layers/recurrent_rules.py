"""The gates of the GRU and the LSTM, with rules for one step and for a whole sequence."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from fvjp._core import (
    rule,
)
from fvjp._ops.activations.sigmoids import logistic, logistic_slope, tanh_slope
from fvjp._ops.products.matrices import tensordot

State = tuple[Array, Any]
"""`(h, c)`. A GRU's `c` is `None`."""
Saved = tuple[Array, ...]

_OVER_STEPS_AND_BATCH = (0, 1), (0, 1)


@dataclass(frozen=True)
class Cell:
    """What a cell does between its matrix products."""

    gates: int
    forward: Callable[[Array, Array, State], tuple[State, Saved]]
    """From the input's and the state's terms of each gate, and the state, to the next state."""
    backward: Callable[[State, Saved], tuple[Array, Array | None, State]]
    """From the next state's cotangent to those of `forward`'s arguments. The second is `None`
    where it equals the first, so that a sequence stores it once."""


def _gru_forward(from_x: Array, from_h: Array, state: State) -> tuple[State, Saved]:
    h, _ = state
    (x_reset, x_keep, x_new), (h_reset, h_keep, h_new) = (
        jnp.split(terms, 3, -1) for terms in (from_x, from_h)
    )
    reset, keep = x_reset + h_reset, x_keep + h_keep
    new = x_new + logistic(reset) * h_new
    following = logistic(keep) * h + logistic(-keep) * jnp.tanh(new)
    return (following, None), (reset, keep, new, h_new, h)


def _gru_backward(cotangent: State, saved: Saved) -> tuple[Array, Array, State]:
    (g, _), (reset, keep, new, h_new, h) = cotangent, saved
    d_new = g * logistic(-keep) * tanh_slope(new)
    d_keep = g * (h - jnp.tanh(new)) * logistic_slope(keep)
    d_reset = d_new * h_new * logistic_slope(reset)
    return (
        jnp.concatenate([d_reset, d_keep, d_new], -1),
        jnp.concatenate([d_reset, d_keep, d_new * logistic(reset)], -1),
        (g * logistic(keep), None),
    )


def _lstm_forward(from_x: Array, from_h: Array, state: State) -> tuple[State, Saved]:
    _, c = state
    gates = from_x + from_h
    write, keep, new, show = jnp.split(gates, 4, -1)
    following = logistic(keep) * c + logistic(write) * jnp.tanh(new)
    return (logistic(show) * jnp.tanh(following), following), (gates, c, following)


def _lstm_backward(cotangent: State, saved: Saved) -> tuple[Array, None, State]:
    (g_h, g_c), (gates, c, following) = cotangent, saved
    write, keep, new, show = jnp.split(gates, 4, -1)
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
    d_from_x, d_from_h, (d_h, d_c) = cell.backward(g, y[1])
    return d_from_x, d_from_x if d_from_h is None else d_from_h, jnp.broadcast_to(d_h, h.shape), d_c


@rule(has_aux=True)
def over_sequence(
    from_x: Array,
    h: Array,
    c: Array | None,
    w_hh: Array,
    b_hh: Array | None,
    w_hr: Array | None,
    *,
    cell: Cell,
    reverse: bool,
) -> Any:
    """Every step's `h`, as `(time, batch, size)` like `from_x`, and the last state."""

    def advance(state: State, from_x: Array) -> tuple[State, Any]:
        from_h = state[0] @ w_hh.T
        (shown, c), saved = cell.forward(from_x, from_h if b_hh is None else from_h + b_hh, state)
        h = shown if w_hr is None else shown @ w_hr.T
        return (h, c), (h, (saved, state[0], shown))

    last, (outputs, by_products) = lax.scan(advance, (h, c), from_x, reverse=reverse)
    return (outputs, last), by_products


@over_sequence.backward
def _(
    g: tuple[Array, State],
    y: Any,
    from_x: Array,
    h: Array,
    c: Array | None,
    w_hh: Array,
    b_hh: Array | None,
    w_hr: Array | None,
    *,
    cell: Cell,
    reverse: bool,
) -> Any:
    (g_outputs, g_last), (_, (saved, previous, shown)) = g, y

    def retreat(g_state: State, at_step: tuple[Array, Saved]) -> tuple[State, Any]:
        g_h = g_state[0] + at_step[0]
        g_shown = g_h if w_hr is None else g_h @ w_hr
        d_from_x, d_from_h, (d_h, d_c) = cell.backward((g_shown, g_state[1]), at_step[1])
        d_h += (d_from_x if d_from_h is None else d_from_h) @ w_hh
        return (d_h, d_c), (d_from_x, d_from_h, g_h)

    (d_h, d_c), (d_from_x, d_from_h, g_h) = lax.scan(
        retreat, g_last, (g_outputs, saved), reverse=not reverse
    )
    d_from_h = d_from_x if d_from_h is None else d_from_h
    # Each weight's gradient is one large product after the loop, not a thin one in every step.
    d_w_hh = tensordot(d_from_h, previous, _OVER_STEPS_AND_BATCH)
    d_w_hr = tensordot(g_h, shown, _OVER_STEPS_AND_BATCH)
    return d_from_x, d_h, d_c, d_w_hh, d_from_h, d_w_hr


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
