"""The GRU and the LSTM: single cells, and stacks of layers over a sequence."""

from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from fvjp._core import (
    Shape,
    op,
    require_between,
    require_inexact,
    require_same_dtype,
)
from fvjp._ops.layers.dropout import dropout as drop
from fvjp._ops.layers.dropout import is_off, require_key
from fvjp._ops.layers.recurrent_rules import GRU, LSTM, Cell, State, over_sequence, step
from fvjp._ops.products.linear import linear

Weights = dict[str, Array | None]


def _require_shape(name: str, x: Array | None, shape: Shape) -> None:
    if x is not None and x.shape != shape:
        raise ValueError(f"{name} must have shape {shape}, not {x.shape}")


def _sizes(input: Array, state: State, lead: Shape) -> tuple[int, int]:
    """The sizes of `h` and of each gate, for a state whose other dims must be `lead`."""
    h, c = state
    require_inexact(input=input)
    require_same_dtype(input=input, h=h, c=c)
    for name, x in ({"hx": h} if c is None else {"hx[0]": h, "hx[1]": c}).items():
        if x.ndim == 0 or x.shape[:-1] != lead:
            wanted = ", ".join([*map(str, lead), "hidden size"])
            raise ValueError(
                f"{name} must have shape ({wanted}) for input of shape {input.shape}, not {x.shape}"
            )
    return h.shape[-1], (h if c is None else c).shape[-1]


def _check_weights(
    cell: Cell, weights: Weights, x: Array, h_size: int, gate_size: int, place: str = ""
) -> None:
    rows = cell.gates * gate_size
    shapes = {
        "w_ih": (rows, x.shape[-1]),
        "w_hh": (rows, h_size),
        "b_ih": (rows,),
        "b_hh": (rows,),
        "w_hr": (h_size, gate_size),
    }
    for name, weight in weights.items():
        _require_shape(name + place, weight, shapes[name])
    require_same_dtype(input=x, **weights)


def _as_state(hx: Sequence[Array]) -> State:
    if len(hx) != 2:
        raise ValueError(f"hx must be the pair (h, c), but it has {len(hx)} items")
    return hx[0], hx[1]


def _cell(cell: Cell, x: Array, state: State, **weights: Any) -> State:
    if x.ndim not in (1, 2):
        raise ValueError(f"input must have shape (batch, features) or (features,), not {x.shape}")
    _, size = _sizes(x, state, x.shape[:-1])
    _require_shape("hx[0]", state[0], (*x.shape[:-1], size))
    _check_weights(cell, weights, x, size, size)
    from_x = linear(x, weights["w_ih"], weights["b_ih"])
    from_h = linear(state[0], weights["w_hh"], weights["b_hh"])
    return step(from_x, from_h, *state, cell=cell)


@op(complex=True)
def gru_cell(
    input: Array,
    hx: Array,
    w_ih: Array,
    w_hh: Array,
    b_ih: Array | None = None,
    b_hh: Array | None = None,
) -> Array:
    """One step of a GRU: `z·h + (1 − z)·n`. The weights' rows are the gates `r`, `z` and `n`.

    Backward: `g` through each gate, whose slope is formed from its input, then that of `linear`.
    """
    return _cell(GRU, input, (hx, None), w_ih=w_ih, w_hh=w_hh, b_ih=b_ih, b_hh=b_hh)[0]


@op(complex=True)
def lstm_cell(
    input: Array,
    hx: Sequence[Array],
    w_ih: Array,
    w_hh: Array,
    b_ih: Array | None = None,
    b_hh: Array | None = None,
) -> tuple[Array, Array]:
    """One step of an LSTM, from `hx = (h, c)` to the next pair. The gates are `i`, `f`, `g`, `o`.

    Backward: `g` through each gate, whose slope is formed from its input, then that of `linear`.
    """
    return _cell(LSTM, input, _as_state(hx), w_ih=w_ih, w_hh=w_hh, b_ih=b_ih, b_hh=b_hh)


def _grouped(params: Sequence[Array], count: int, biases: bool, projects: bool) -> list[Weights]:
    """PyTorch's flat list of weights, as one dict for each layer and direction."""
    names = ["w_ih", "w_hh", *["b_ih", "b_hh"] * biases, *["w_hr"] * projects]
    if len(params) != count * len(names):
        raise ValueError(
            f"params must hold {count * len(names)} tensors, ({', '.join(names)}) for each layer "
            f"and direction, but it holds {len(params)}"
        )
    return [dict(zip(names, params[i * len(names) :])) for i in range(count)]


def _stack(
    cell: Cell,
    input: Array,
    state: State,
    params: Sequence[Array],
    has_biases: bool,
    num_layers: int,
    dropout: Array | float,
    train: bool,
    bidirectional: bool,
    batch_first: bool,
    key: Array | None,
) -> tuple[Array, State]:
    if input.ndim != 3 or input.shape[int(batch_first)] == 0:
        layout = "batch, time" if batch_first else "time, batch"
        raise ValueError(
            f"input must have shape ({layout}, features) and at least one step, not {input.shape}"
        )
    if num_layers < 1:
        raise ValueError(f"num_layers must be at least 1, not {num_layers}")
    x = input.swapaxes(0, 1) if batch_first else input
    directions = 2 if bidirectional else 1
    h_size, gate_size = _sizes(input, state, (num_layers * directions, x.shape[1]))
    groups = _grouped(params, num_layers * directions, has_biases, h_size != gate_size)

    h, c = state
    last_states: list[State] = []
    for layer in range(num_layers):
        if layer and train and not is_off(dropout):
            x = drop(x, dropout, key=jax.random.fold_in(require_key(key), layer))
        outputs = []
        for direction in range(directions):
            index = layer * directions + direction
            weights: Any = groups[index]
            _check_weights(cell, weights, x, h_size, gate_size, f" of layer {layer}")
            output, last = over_sequence(
                linear(x, weights["w_ih"], weights.get("b_ih")),
                h[index],
                None if c is None else c[index],
                *map(weights.get, ("w_hh", "b_hh", "w_hr")),
                cell=cell,
                reverse=direction == 1,
            )
            outputs.append(output)
            last_states.append(last)
        x = jnp.concatenate(outputs, -1)
    stacked = jax.tree.map(lambda *parts: jnp.stack(parts), *last_states)
    return x.swapaxes(0, 1) if batch_first else x, stacked


@op(check=lambda dropout: require_between("dropout", dropout, 0, 1), complex=True)
def gru(
    input: Array,
    hx: Array,
    params: Sequence[Array],
    has_biases: bool,
    num_layers: int,
    dropout: Array | float,
    train: bool,
    bidirectional: bool,
    batch_first: bool,
    *,
    key: Array | None = None,
) -> tuple[Array, Array]:
    """Layers of `gru_cell` over a sequence, as a `scan`. Returns `(output, h_n)`.

    `params` lists `w_ih, w_hh, b_ih, b_hh` for each layer and direction, in the order of
    `nn.GRU.parameters()`. Dropout between the layers needs `key`. Packed sequences are not
    supported.

    Backward: that of `gru_cell` in a reverse `scan`, then one product for each weight.
    """
    options = has_biases, num_layers, dropout, train, bidirectional, batch_first
    output, (h, _) = _stack(GRU, input, (hx, None), params, *options, key)
    return output, h


@op(check=lambda dropout: require_between("dropout", dropout, 0, 1), complex=True)
def lstm(
    input: Array,
    hx: Sequence[Array],
    params: Sequence[Array],
    has_biases: bool,
    num_layers: int,
    dropout: Array | float,
    train: bool,
    bidirectional: bool,
    batch_first: bool,
    *,
    key: Array | None = None,
) -> tuple[Array, Array, Array]:
    """Layers of `lstm_cell` over a sequence, as a `scan`. Returns `(output, h_n, c_n)`.

    The arguments are those of `gru`, with `hx = (h, c)`. Where `h` and `c` differ in size, each
    group of `params` ends with the projection `w_hr`, as with `nn.LSTM`'s `proj_size`.

    Backward: that of `lstm_cell` in a reverse `scan`, then one product for each weight.
    """
    options = has_biases, num_layers, dropout, train, bidirectional, batch_first
    output, (h, c) = _stack(LSTM, input, _as_state(hx), params, *options, key)
    return output, h, c
