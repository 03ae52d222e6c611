"""Models, optimizers and uses that need more than arrays and a gradient."""

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import fvjp

rng = np.random.default_rng(0)
X, W = rng.normal(size=(8, 3)).astype("f"), rng.normal(size=(2, 3)).astype("f")
LABELS = np.int32([0, -100, 1, -100, 1, 0, 0, -100])
SGD, ADAM = optax.sgd(0.1), optax.adam(0.1)


def loss(w, x, labels):
    return fvjp.cross_entropy(fvjp.linear(x, w), labels)


def plain_loss(w):
    return -jax.nn.log_softmax(X @ w.T)[LABELS >= 0, LABELS[LABELS >= 0]].mean()


def sam(**options):
    return optax.contrib.sam(SGD, optax.chain(optax.contrib.normalize(), SGD), **options)


@pytest.mark.parametrize(
    ("optimizer", "extras"),
    [
        (sam(), {}),
        (
            optax.chain(optax.clip(1), sam(opaque_mode=True)),
            {"grad_fn": lambda w, _: jax.grad(plain_loss)(w)},
        ),
        (
            optax.contrib.sophia(0.01, update_interval=1, clip_threshold=None),
            {"obj_fn": plain_loss},
        ),
    ],
    ids=["sam", "opaque sam in a chain", "sophia"],
)
def test_an_optimizer_that_evaluates_the_loss_steps_as_in_a_loop_by_hand(optimizer, extras):
    @jax.jit
    def by_hand(w, opt_state):
        updates, opt_state = optimizer.update(jax.grad(plain_loss)(w), opt_state, w, **extras)
        return w + updates, opt_state

    step = fvjp.train_step(loss, optimizer, accumulate=2)
    state, expected = fvjp.TrainState.create(fvjp.tensor(W), optimizer), (W, optimizer.init(W))
    for _ in range(2):
        state, expected = step(state, X, LABELS)[0], by_hand(*expected)
    assert_allclose(state.params, expected[0], rtol=1e-4)


@pytest.mark.parametrize("params", [W, optax.LookaheadParams.init_synced(W)], ids=["plain", "pair"])
def test_lookahead_trains_the_fast_weights_and_the_slow_ones_follow(params):
    optimizer = optax.lookahead(SGD, sync_period=1, slow_step_size=0.5)
    state = fvjp.TrainState.create(params, optimizer)
    state, _ = fvjp.train_step(loss, optimizer, donate=True)(state, X, LABELS)
    assert_allclose(state.params.slow, W - 0.05 * jax.grad(plain_loss)(W), rtol=1e-5)


@pytest.mark.parametrize("options", [{}, {"accumulate": 2, "compute_dtype": fvjp.float16}])
def test_complex_weights_descend(options):
    goal = np.complex64([1 + 2j, -3j])

    def distance(z, x):
        gap = z.data - goal
        return (gap * gap.conj()).real.sum() * x.mean() / 64

    optimizer = optax.sgd(16.0)
    step = fvjp.train_step(distance, optimizer, **options)
    state, before = step(fvjp.TrainState.create(fvjp.tensor(0 * goal), optimizer), np.ones(2))
    assert_allclose(state.params, goal / 2)
    assert step(state, np.ones(2))[1] == before / 4


def test_an_equinox_model_trains_as_equinox_does_it_and_resumes(tmp_path):
    eqx = pytest.importorskip("equinox")

    def network(seed):
        mlp = eqx.nn.MLP(3, 2, 4, 1, key=jax.random.key(seed))
        return eqx.nn.Sequential([eqx.nn.Dropout(0.5, inference=True), mlp])

    def loss(model, x, frozen):
        return ((jax.vmap(model)(x) - jax.vmap(frozen)(x)) ** 2).mean()

    model, teacher, optimizer = network(0), network(1), optax.sgd(0.1, momentum=0.9)
    step = fvjp.train_step(loss, optimizer, accumulate=2)
    state, _ = step(fvjp.TrainState.create(model, optimizer), X, frozen=teacher)
    grads = eqx.filter_jit(eqx.filter_grad(loss))(model, X, teacher)
    expected = eqx.apply_updates(model, jax.tree.map(lambda g: -0.1 * g, grads))
    assert eqx.tree_equal(state.params, expected, rtol=1e-5, atol=1e-6)

    fvjp.save(state, tmp_path / "state")
    like = jax.eval_shape(lambda: fvjp.TrainState.create(teacher, optimizer))
    assert eqx.tree_equal(fvjp.load(tmp_path / "state", like=like).params, state.params)


def test_a_function_among_the_params_is_carried_along_and_a_number_is_trained():
    state = fvjp.TrainState.create({"activation": jnp.sin, "b": 0.0}, SGD)
    state, _ = jax.jit(fvjp.train_step(lambda p: p["activation"](p["b"]), SGD))(state)
    assert state.params == {"activation": jnp.sin, "b": np.float32(-0.1)}


@pytest.mark.parametrize("wrap", [lambda step: step, jax.jit], ids=["as it is", "jitted"])
def test_a_step_is_exported_and_serialized(wrap):
    step, state = fvjp.train_step(loss, ADAM), fvjp.TrainState.create(fvjp.tensor(W), ADAM)
    exported = jax.export.export(wrap(step))(state, X, LABELS)
    found, _ = jax.export.deserialize(exported.serialize()).call(state, X, LABELS)
    assert isinstance(found, fvjp.TrainState)
    assert_array_equal(found.params, step(state, X, LABELS)[0].params)
