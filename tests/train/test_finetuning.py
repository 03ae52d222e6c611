"""Frozen weights and half precision."""

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from jax.sharding import NamedSharding
from numpy.testing import assert_allclose, assert_array_equal

import fvjp

rng = np.random.default_rng(0)
X, BASE = rng.normal(size=(8, 5)).astype("f"), rng.normal(size=(3, 5)).astype("f")
SGD, ADAM = optax.sgd(1.0), optax.adam(0.1)
GRADIENT = 2 * (X @ BASE.T).T @ X / 24


def adapted(delta, x, frozen):
    return (fvjp.linear(x, frozen + delta) ** 2).mean()


def start(optimizer=SGD, **options):
    return fvjp.TrainState.create(jnp.zeros((3, 5)), optimizer, **options)


@pytest.mark.parametrize(
    "loss",
    [
        adapted,
        lambda delta, frozen, x, key: adapted(delta, x, frozen),
        lambda delta, *batch, frozen: adapted(delta, *batch, frozen),
    ],
    ids=["last", "before the batch", "by keyword"],
)
def test_frozen_weights_reach_the_loss_whole_and_outlive_a_donation(loss):
    base = jnp.asarray(BASE)
    state, _ = fvjp.train_step(loss, SGD, accumulate=2, donate=True)(start(), X, frozen=base)
    assert_allclose(state.params, -GRADIENT, atol=1e-5)
    assert_array_equal(base, BASE)


def test_frozen_weights_are_an_argument_of_the_program_and_no_result():
    base = jnp.ones((300, 500))
    step = fvjp.train_step(lambda w, x, frozen: (frozen @ (w * x)).sum(), SGD)
    state = fvjp.TrainState.create(jnp.ones(500), SGD)
    compiled = step.lower(state, 1.0, frozen=base).compile()
    memory = compiled.memory_analysis()
    assert memory.output_size_in_bytes + memory.temp_size_in_bytes < base.nbytes / 10
    assert compiled(state, 1.0, frozen=2 * base)[1] == 2 * base.size


def test_frozen_weights_may_be_the_very_ones_that_are_trained_and_donated():
    base = jnp.asarray(BASE)
    fvjp.train_step(adapted, SGD, donate=True)(fvjp.TrainState.create(base, SGD), X, frozen=base)
    assert_array_equal(base, BASE)


def test_the_state_joins_sharded_frozen_weights_on_their_mesh():
    sharding = NamedSharding(jax.make_mesh((4,), ("model",)), jax.P())
    state, _ = fvjp.train_step(adapted, SGD)(start(), X, frozen=jax.device_put(BASE, sharding))
    assert state.step.sharding == sharding


@pytest.mark.parametrize(("dtype", "error"), [(fvjp.bfloat16, 0.05), (fvjp.float16, 0.005)])
def test_the_loss_computes_in_half_precision_and_the_state_stays_in_float32(dtype, error):
    def loss(delta, x, ids, number, frozen, model_state):
        assert delta.dtype == x.dtype == frozen.dtype == dtype and ids.dtype == np.int32
        assert number.dtype == model_state.dtype == np.float32
        return adapted(delta, x, frozen) / 8, x.mean()

    step = fvjp.train_step(loss, SGD, compute_dtype=dtype, accumulate=2)
    state, value = step(start(model_state=0.0), X, np.arange(8), np.float32(1), frozen=BASE)
    assert value.dtype == state.params.dtype == state.model_state.dtype == np.float32
    assert_allclose(8 * state.params, -GRADIENT, atol=error)


def test_a_gradient_too_small_for_float16_survives():
    def loss(w, x):
        return fvjp.sum(w * x, dtype=fvjp.float32) * 2.0**-28

    step = fvjp.train_step(loss, SGD, compute_dtype=fvjp.float16)
    assert (step(start(), np.ones((3, 5), "f"))[0].params == -(2.0**-28)).all()


def steep(w, slope, model_state):
    return (w * slope).sum(), model_state + 1


STEEP = fvjp.train_step(steep, ADAM, compute_dtype=fvjp.float16)
SLOPE = np.full((3, 5), 5, "f")


def test_steps_that_overflow_are_skipped_until_the_scale_fits():
    first = state = start(ADAM, model_state=0)
    for scale in (2**14, 2**13):  # float16 ends just below 2¹⁶, and the slope is 5.
        state, value = STEEP(state, SLOPE)
        assert state.loss_scale == scale and value == 0 and state.model_state == 0
        jax.tree.map(
            assert_array_equal, (state.params, state.opt_state), (first.params, first.opt_state)
        )
    state, _ = STEEP(state, SLOPE)
    assert (state.loss_scale, state.step, state.model_state) == (2**13, 3, 1)
    assert_allclose(state.params, -0.1, rtol=1e-4)
    assert STEEP(state.replace(step=jnp.int32(1999)), SLOPE)[0].loss_scale == 2**14


def test_the_scale_is_saved_and_training_resumes_bit_for_bit(tmp_path):
    def run(state, steps):
        return state if not steps else run(STEEP(state, SLOPE)[0], steps - 1)

    state = run(start(ADAM, model_state=0), 1)
    fvjp.save(state, tmp_path / "state")
    resumed = fvjp.load(tmp_path / "state", like=start(ADAM, model_state=0))
    jax.tree.map(lambda a, b: assert_array_equal(a == b, True), run(resumed, 3), run(state, 3))


def test_a_checkpoint_without_a_scale_gets_the_first(tmp_path):
    fields = {name: getattr(start(ADAM), name) for name in ("params", "opt_state", "step", "key")}
    fvjp.save({"run": fields}, tmp_path / "state")
    like = jax.eval_shape(lambda: {"run": start(ADAM)})
    assert fvjp.load(tmp_path / "state", like=like)["run"].loss_scale == 2**15


def test_misuse_gets_an_error_that_names_the_cause():
    with pytest.raises(TypeError, match="no parameter of that name"):
        fvjp.train_step(lambda w, x: w.sum(), SGD)(start(), X, frozen=BASE)
    with pytest.raises(ValueError, match=r"compute_dtype must be .* not int8"):
        fvjp.train_step(adapted, SGD, compute_dtype=fvjp.int8)
