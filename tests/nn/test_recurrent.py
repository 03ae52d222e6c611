"""The recurrent layers' dropout, batching, saturation and errors."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import fvjp

rng = np.random.default_rng(0)


def normal(*shape):
    return rng.standard_normal(shape, np.float32)


def weights(gates, size=3):
    return [normal(gates * size, size), normal(gates * size, size), *normal(2, gates * size)]


def gru(x, h, params, layers=1, dropout=0.0, train=True, **key):
    return fvjp.gru(x, h, params, True, layers, dropout, train, False, False, **key)


x, h, GRU, LSTM = normal(4, 2, 3), normal(2, 2, 3), weights(3), weights(4)


def test_dropout_acts_between_the_layers_only():
    output, last = gru(x, h, GRU + GRU, 2, 1.0, key=jax.random.key(0))
    np.testing.assert_allclose(last[:1], gru(x, h[:1], GRU)[1], rtol=1e-5)
    np.testing.assert_allclose(output, gru(0 * x, h[1:], GRU)[0], rtol=1e-5)


def test_mapping_with_shared_weights_builds_no_gradient_for_each_example():
    def loss(params, x):
        return fvjp.lstm(x, (h[:1], h[1:]), params, True, 1, 0.0, True, False, False)[0].sum()

    xs = normal(7, *x.shape)
    mapped = jax.jit(jax.grad(lambda params: jax.vmap(loss, (None, 0))(params, xs).sum()))
    lowered = mapped.lower(LSTM)
    assert "7x12x3x" not in lowered.as_text()
    assert "7x3x12x" not in lowered.as_text()
    one = jax.jit(jax.grad(loss))
    for got, *parts in zip(lowered.compile()(LSTM), *(one(LSTM, x) for x in xs)):
        np.testing.assert_allclose(got, sum(parts), rtol=1e-4, atol=1e-5)


def test_a_saturated_gate_keeps_its_gradient():
    def state(bias):
        return fvjp.gru_cell(jnp.zeros(1), jnp.ones(1), *jnp.zeros((2, 3, 1)), bias).sum()

    slopes = jax.grad(state)(jnp.array([0.0, 30, 0]))
    np.testing.assert_allclose(slopes, [0, np.exp(-30), np.exp(-30)], rtol=1e-5)


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: fvjp.gru_cell(x, h, *GRU), ValueError, "gru_cell: input must have shape"),
        (lambda: fvjp.gru_cell(x[0], h[0, :1], *GRU), ValueError, r"hx must have shape \(2, "),
        (lambda: fvjp.gru_cell(x[0], h[0], *LSTM), ValueError, r"w_ih must have shape \(9, 3\)"),
        (lambda: fvjp.gru_cell(x[0], np.float16(h[0]), *GRU), TypeError, "one dtype"),
        (lambda: fvjp.lstm_cell(x[0], h, *LSTM), TypeError, "hx must be a sequence"),
        (lambda: fvjp.lstm_cell(x[0], [h[0]], *LSTM), ValueError, r"the pair \(h, c\)"),
        (lambda: gru(x, h, GRU), ValueError, r"hx must have shape \(1, 2, hidden size\)"),
        (lambda: gru(x, h, GRU, 2), ValueError, "params must hold 8 tensors"),
        (lambda: gru(x, h, GRU + LSTM, 2), ValueError, "w_ih of layer 1 must have shape"),
        (lambda: gru(x[:0], h[:1], GRU), ValueError, "at least one step"),
        (lambda: gru(x, h, GRU + GRU, 2, 0.5), ValueError, "gru: dropout needs a random key"),
    ],
)
def test_bad_input_is_refused(call, error, message):
    with pytest.raises(error, match=message):
        call()
