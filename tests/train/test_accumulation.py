"""`accumulate` against the gradient of the whole batch's loss."""

import re
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from jax import P, lax
from jax.sharding import AxisType, NamedSharding
from numpy.testing import assert_allclose

import fvjp
from fvjp import cross_entropy, linear

rng = np.random.default_rng(0)
X, W = rng.normal(size=(16, 3, 5)).astype("f"), rng.normal(size=(4, 5)).astype("f")
LABELS = rng.integers(0, 4, (16, 3), np.int32)
LABELS[1::2] = -100  # All of one part.
LABELS[::2][rng.random((8, 3)) < 0.3] = -100
LABELS[::4] = np.maximum(LABELS[::4], 0)  # Something of each shard.
SOME_OF_EACH_ROW = np.where([True, False, False], 1, LABELS).astype(np.int32)
CLASS_WEIGHTS = np.float32([0.5, 2, 1, 4])
SGD = optax.sgd(1.0)


def mean(w, x, y, **options):
    return cross_entropy(linear(x, w).reshape(-1, 4), y.ravel(), **options)


def masked(loss, w, x, y):
    return loss(linear(x, w)[..., 0], x[..., 0], weight=(y + 1.0) * (y >= 0))


def mesh_of(axis_type, shape=(4,)):
    return jax.make_mesh(shape, ("batch", "model")[: len(shape)], (axis_type,) * len(shape))


def on_shards(loss, mesh, **options):
    def on_shard(w, x, y):
        return lax.pmean(loss(w, x, y), "batch")

    specs = P(), P("batch"), P("batch")
    return jax.shard_map(on_shard, mesh=mesh, in_specs=specs, out_specs=P(), **options)


def over_time(w, x, y):
    def turn(total, row):
        return total + mean(w, *row), None

    return lax.scan(turn, 0.0, (x.swapaxes(0, 1), y.T), reverse=True)[0]


def row_means(w, x, y):
    return jax.vmap(partial(mean, w))(x, y)


def each_row(w, x, y):
    return row_means(w, x, y).mean()


def confident(w, x, y):
    logits = linear(x, w)
    is_sure = (logits.max(-1) > 1) & (y >= 0)
    value = mean(w, 2 * x, jnp.where(is_sure, logits.argmax(-1), -100))
    return jnp.where(is_sure.any(), value, 0)


def adversarial(w, x, y):
    return mean(w, x + 0.1 * jnp.sign(jax.grad(mean, 1)(w, x, y)), y)


def assert_is_the_batchs_step(loss, x=X, y=LABELS, w=W, **options):
    expected, gradient = jax.jit(jax.value_and_grad(loss))(w, x, y)
    step = fvjp.train_step(loss, SGD, accumulate=2, **options)
    state, value = step(fvjp.TrainState.create(w, SGD), x, y)
    assert_allclose(value, expected, rtol=1e-5, equal_nan=False)
    assert_allclose(W - np.asarray(state.params), gradient, atol=2e-5, equal_nan=False)


def test_ignored_and_weighted_targets_give_the_formulas_update():
    rows, labels = X[LABELS >= 0].astype(float), LABELS[LABELS >= 0]
    p = np.exp(rows @ W.T) / np.exp(rows @ W.T).sum(1, keepdims=True)
    shares = CLASS_WEIGHTS[labels] / CLASS_WEIGHTS[labels].sum()
    step = fvjp.train_step(partial(mean, weight=CLASS_WEIGHTS), SGD, accumulate=4)
    state, value = step(fvjp.TrainState.create(fvjp.tensor(W), SGD), X, LABELS)
    assert_allclose(value, -shares @ np.log(p[np.arange(len(p)), labels]), rtol=1e-5)
    assert_allclose(state.params, W - ((p - np.eye(4)[labels]).T * shares) @ rows, atol=1e-5)


LOSSES = {
    "every mean, a plain one and a regulariser": lambda w, x, y: (
        mean(w, x, y, label_smoothing=0.1)
        + 2 * fvjp.nll_loss(linear(x[:, 0], w).clip(-1, 1), y[:, 1], CLASS_WEIGHTS)
        + fvjp.linear_cross_entropy(x[:, 2], w, y[:, 0])
        + masked(fvjp.mse_loss, w, x, y)
        + masked(fvjp.l1_loss, w, x, y)
        + jnp.mean(linear(x, w) ** 2)
        + 0.1 * jnp.sum(w**2)
    ),
    "one jit, twice": lambda w, x, y, f=jax.jit(mean): f(w, x, y) + f(w, x, y[:, ::-1] // 2 * 2),  # noqa: B008
    "checkpoint of scan": jax.checkpoint(over_time),
    "vmap over time": lambda w, x, y: jax.vmap(partial(mean, w), 1)(x, y) @ jnp.arange(3.0),
    "vmap over models": lambda w, x, y: jax.vmap(lambda k: mean(k * w, x, y))(W[0]).sum(),
    "cond": lambda w, x, y: lax.cond(w[0, 0] > 9, over_time, mean, w, x, y),
    "a function of means": lambda w, x, y: mean(w, x, y) ** 0.5 * jnp.mean(linear(x, w) ** 2),
    "learned weights": lambda w, x, y: mean(w, x, y, weight=jnp.exp(w[:, 0])),
    "predicted labels": confident,
    "an inner gradient": adversarial,
}


@pytest.mark.parametrize("name", LOSSES)
def test_the_parts_give_the_whole_batchs_step(name):
    assert_is_the_batchs_step(LOSSES[name])


@pytest.mark.parametrize(
    "loss",
    [
        lambda w, x, y: each_row(w, x, y) + mean(w, x, y),
        lambda w, x, y: fvjp.l1_loss(x[:, 0] @ w[0], x[:, 0, 0], weight=row_means(w, x, y)),
        lambda w, x, y: lax.map(lambda row: mean(w, *row), (x, y)).mean(),
        lambda w, x, y: on_shards(each_row, mesh_of(AxisType.Auto))(w, x, y),
    ],
    ids=["vmap", "as weights", "scan", "shard_map"],
)
def test_a_mean_within_each_row_keeps_its_own_divisor(loss):
    assert_is_the_batchs_step(loss, y=SOME_OF_EACH_ROW)


@pytest.mark.parametrize("axis_type", [AxisType.Auto, AxisType.Explicit])
@pytest.mark.parametrize("inside", ["jit", "shard_map", "unchecked shard_map"])
def test_on_a_mesh_too(axis_type, inside):
    def loss(w, x, y):
        return cross_entropy(linear(x, w).swapaxes(1, 2), y)

    mesh = mesh_of(axis_type, (2, 2))
    batch = jax.device_put((X, LABELS), NamedSharding(mesh, P("batch")))
    if inside != "jit":
        loss = on_shards(loss, mesh, check_vma=inside == "shard_map")
    assert_is_the_batchs_step(loss, *batch, jax.device_put(W, NamedSharding(mesh, P())))


def test_a_batch_that_is_all_ignored_has_a_nan_loss_and_no_update():
    step = fvjp.train_step(mean, SGD, accumulate=2)
    state, value = step(fvjp.TrainState.create(W, SGD), X, np.full_like(LABELS, -100))
    assert np.isnan(value) and (state.params == W).all()


def test_finding_the_divisors_neither_runs_the_model_nor_prints():
    seen = []

    def loss(w, x, y):
        value = mean(jnp.tanh(w), x, y)
        jax.debug.callback(seen.append, value)
        return value

    def count(**options):
        step = fvjp.train_step(loss, SGD, accumulate=2, **options)
        program = step.lower(fvjp.TrainState.create(W, SGD), X, LABELS).as_text()
        return len(re.findall("dot_general|tanh|callback", program))

    assert count() == count(weight=lambda x, y: 1)


def test_aux_and_a_line_search_see_the_batchs_loss():
    def loss(w, x, y):
        value = mean(w, x, y)
        return value, value

    optimizer = optax.chain(SGD, optax.scale_by_backtracking_linesearch(5, store_grad=True))
    start = fvjp.TrainState.create(W, optimizer)
    state, (value, rows) = fvjp.train_step(loss, optimizer, has_aux=True, accumulate=2)(
        start, X, LABELS
    )
    assert_allclose(rows.mean(), value, rtol=1e-6)
    expected, gradient = jax.value_and_grad(mean)(state.params, X, LABELS)
    assert_allclose(state.opt_state[1].value, expected, rtol=1e-5)
    assert_allclose(state.opt_state[1].grad, gradient, atol=1e-5)


@pytest.mark.parametrize("shape", [(), (1,)])
def test_weight_says_what_a_part_of_a_handwritten_mean_counts_for(shape):
    def loss(w, x, y):
        return mean(w, x, y, reduction="sum") / (y >= 0).sum()

    def weight(x, y):
        return (y >= 0).sum().reshape(shape)

    assert_is_the_batchs_step(loss, y=SOME_OF_EACH_ROW, weight=weight)


def test_a_loss_that_is_written_for_a_parts_size_is_pooled():
    step = fvjp.train_step(lambda w, x, y: mean(w, x.reshape(24, 5), y), SGD, accumulate=2)
    assert_allclose(step(fvjp.TrainState.create(W, SGD), X, LABELS)[1], mean(W, X, LABELS), 1e-5)


def with_own_rule(w, x, y):
    wrapped = jax.custom_vjp(mean)
    wrapped.defvjp(lambda *args: (mean(*args), args[0]), lambda w, g: (g * w, None, None))
    return wrapped(w, x, y)


@pytest.mark.parametrize(
    ("loss", "cause"),
    [
        (lambda w, x, y: each_row(w, x.reshape(-1, 6, 5), y.reshape(-1, 6)), "groups of rows"),
        (lambda w, x, y: sum(mean(w, *row) for row in zip(x, y)), "Python loop"),
        (lambda w, x, y: mean(w, x, y, weight=W[:, 0] + mean(w, x, y)), "another such mean"),
        (lambda w, x, y: mean(w * mean(w, x, y), x, y), "another such mean"),
        (with_own_rule, "its own backward rule"),
    ],
)
def test_what_cannot_be_exact_is_refused(loss, cause):
    with pytest.raises(ValueError, match=f"whole batch's update.*{cause}"):
        fvjp.train_step(loss, SGD, accumulate=2).trace(fvjp.TrainState.create(W, SGD), X, LABELS)
