import re
from contextlib import contextmanager

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from jax.sharding import AxisType, NamedSharding
from jax.sharding import PartitionSpec as P
from numpy.testing import assert_allclose, assert_array_equal

import fvjp

rng = np.random.default_rng(0)
X, W = rng.normal(size=(24, 5)).astype(np.float32), rng.normal(size=(4, 5)).astype(np.float32)
Y = rng.normal(size=(24, 4)).astype(np.float32)
SGD = optax.sgd(0.1)


def loss(params, x, y):
    return fvjp.mse_loss(fvjp.linear(x, params["w"], params["b"]), y)


def start(optimizer=SGD, **options):
    # The bias is weakly typed, which a step's result is not.
    return fvjp.TrainState.create(
        {"w": fvjp.tensor(W), "b": jnp.full(4, 0.0)}, optimizer, **options
    )


def assert_one_sgd_step(state, value):
    error = X.astype(float) @ W.T - Y
    assert_allclose(value, np.mean(error**2), rtol=1e-5)
    assert_allclose(state.params["w"], W - 0.2 * error.T @ X / error.size, atol=1e-5)


@contextmanager
def compilations():
    found = []

    def listen(event, duration, **details):
        if event.endswith("backend_compile_duration") and "step" in details["fun_name"]:
            found.append(event)

    jax.monitoring.register_event_duration_secs_listener(listen)
    try:
        yield found
    finally:
        jax.monitoring.unregister_event_duration_listener(listen)


@pytest.mark.parametrize("accumulate", [1, 3])
def test_a_step_descends_compiles_once_and_leaves_its_input_usable(accumulate):
    step, first = fvjp.train_step(loss, SGD, accumulate=accumulate), start()
    with compilations() as compiled:
        state, value = step(first, X, Y)
        assert step(state, X, Y)[0].step == 2
    assert len(compiled) == 1
    assert_one_sgd_step(state, value)
    assert_array_equal(first.params["w"], W)


def test_the_loss_is_traced_once():
    calls = []
    fvjp.train_step(lambda *args: calls.append(0) or loss(*args), SGD).trace(start(), X, Y)
    assert len(calls) == 1


def test_without_jit_the_loss_sees_values():
    seen = []
    step = fvjp.train_step(lambda w, x: seen.append(float(x[0])) or w * x[0], SGD)
    with jax.disable_jit():
        step(fvjp.TrainState.create(1.0, SGD), jnp.ones(1))
    assert seen == [1]


def test_a_donated_state_is_given_up():
    first = start()
    assert_one_sgd_step(*fvjp.train_step(loss, SGD, donate=True)(first, X, Y))
    assert first.params["w"].data.is_deleted()


def test_an_optimizer_that_starts_from_the_parameters_themselves_can_be_donated():
    optimizer = optax.GradientTransformation(lambda params: params, lambda g, kept, _: (g, kept))
    state, _ = fvjp.train_step(loss, optimizer, donate=True)(start(optimizer), X, Y)
    assert_array_equal(state.opt_state["w"], W)


def test_steps_run_inside_scan():
    step = fvjp.train_step(loss, SGD)
    state, values = jax.lax.scan(lambda s, batch: step(s, *batch), start(), (X[None], Y[None]))
    assert_one_sgd_step(state, values[0])


@pytest.mark.parametrize(
    "optimizer",
    [
        optax.lbfgs(),
        optax.chain(optax.adam(0.1), optax.contrib.reduce_on_plateau()),
        optax.MultiSteps(optax.adamw(0.1, mask={"w": True, "b": False}), 2),
        optax.inject_hyperparams(optax.sgd)(0.1),
    ],
    ids=["line search", "plateau", "masked multi-step", "injected"],
)
def test_any_optimizer_works_and_compiles_once(optimizer):
    step, state, values = fvjp.train_step(loss, optimizer), start(optimizer), []
    with compilations() as compiled:
        for _ in range(3):
            state, value = step(state, X, Y)
            values.append(value.item())
    assert values[-1] < values[0] and len(compiled) == 1


def test_every_step_and_every_part_gets_its_own_key():
    def noisy(params, x, y, key):
        return loss(params, x, y), jax.random.uniform(key)

    step = fvjp.train_step(noisy, SGD, has_aux=True, accumulate=2)
    state, (_, first) = step(start(), X, Y)
    _, (_, second) = step(state, X, Y)
    assert len({*first.tolist(), *second.tolist()}) == 4
    assert_array_equal(step(start(), X, Y)[1][1], first)


def test_a_batch_argument_named_key_is_left_alone():
    step = fvjp.train_step(lambda params, query, key: loss(params, query, key), SGD)
    assert_one_sgd_step(*step(start(), X, Y))


def test_model_state_passes_through_the_parts_in_turn_and_aux_is_stacked():
    def counting(params, x, y, scale, model_state):
        return loss(params, x, y) * scale, {"rows": fvjp.tensor(model_state["rows"] + len(x))}, x

    step = fvjp.train_step(counting, SGD, has_aux=True, accumulate=3)
    state, (value, parts) = step(start(model_state={"rows": 0}), X, Y, 1.0)
    assert_one_sgd_step(state, value)
    assert isinstance(state.model_state["rows"], jax.Array) and state.model_state["rows"] == 24
    assert_array_equal(parts, [X[i::3] for i in range(3)])


def test_half_precision_gradients_accumulate_in_float32():
    optimizer = optax.sgd(1.0)
    step = fvjp.train_step(lambda w, x: (w * x).sum(), optimizer, accumulate=1024)
    state = fvjp.TrainState.create(fvjp.tensor([0.0], dtype=fvjp.bfloat16), optimizer)
    state, _ = step(state, np.ones(1024, jnp.bfloat16))
    assert state.params.dtype == fvjp.bfloat16 and state.params.item() == -1


@pytest.mark.parametrize("axis_type", [AxisType.Auto, AxisType.Explicit])
@pytest.mark.parametrize("accumulate", [1, 3])
def test_a_sharded_batch_gives_one_devices_step_and_is_never_gathered(axis_type, accumulate):
    mesh = jax.make_mesh((4,), ("batch",), (axis_type,))
    batch = jax.device_put((X, Y), NamedSharding(mesh, P("batch")))
    step = fvjp.train_step(loss, SGD, accumulate=accumulate)
    with compilations() as compiled:
        state, value = step(start(), *batch)
        step(state, *batch)
    assert_one_sgd_step(state, value)
    assert len(compiled) == 1
    program = step.lower(state, *batch).compile().as_text()
    assert set(re.findall(r"all-reduce|all-gather|all-to-all|collective-permute", program)) == {
        "all-reduce"
    }


@pytest.mark.parametrize("axis_type", [AxisType.Auto, AxisType.Explicit])
def test_a_sharded_state_keeps_its_shardings(axis_type):
    mesh = jax.make_mesh((2, 2), ("batch", "model"), (axis_type,) * 2)
    by_rows = NamedSharding(mesh, P("model", None))
    optimizer = optax.sgd(0.1, momentum=0.9)
    params = {"w": fvjp.tensor(W).to(by_rows), "b": jnp.zeros(4)}
    batch = jax.device_put((X, Y), NamedSharding(mesh, P("batch")))
    step = fvjp.train_step(loss, optimizer, accumulate=2)
    with compilations() as compiled:
        state, value = step(fvjp.TrainState.create(params, optimizer), *batch)
        step(state, *batch)
    assert_one_sgd_step(state, value)
    assert len(compiled) == 1 and state.params["b"].sharding.is_fully_replicated
    assert state.params["w"].device == state.opt_state[0].trace["w"].device == by_rows


@pytest.mark.parametrize(
    ("run", "message"),
    [
        (lambda: fvjp.train_step(loss, SGD, accumulate=0), "positive int"),
        (lambda: fvjp.train_step(loss, SGD, accumulate=5)(start(), X, Y), "multiple of 5"),
        (lambda: fvjp.train_step(loss, SGD, accumulate=2)(start(), X, Y[:2]), r"\[2, 24\]"),
        (lambda: fvjp.train_step(loss, SGD, has_aux=True)(start(), X, Y), r"\(loss, aux\)"),
        (lambda: fvjp.train_step(loss, SGD)(start().params, X, Y), "TrainState.create"),
    ],
)
def test_misuse_gets_an_error_that_names_the_cause(run, message):
    with pytest.raises((TypeError, ValueError), match=message):
        run()
