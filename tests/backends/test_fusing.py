"""A step's fused update equals optax's own."""

import re

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from jax.sharding import AxisType, NamedSharding, PartitionSpec

import fvjp
from fvjp._core.kernel import bodies_of

SCHEDULE = optax.cosine_decay_schedule(0.1, 5)
OPTIMIZERS = {
    "adamw": optax.adamw(SCHEDULE, weight_decay=0.1, mask={"w": True, "b": False, "unused": True}),
    "clipped": optax.chain(optax.clip_by_global_norm(0.5), optax.sgd(0.1, 0.9, nesterov=True)),
    "lamb": optax.lamb(0.1),
    "adamax": optax.adamax(0.1),
    "rmsprop": optax.rmsprop(0.1, centered=True, momentum=0.5),
    "adafactor": optax.adafactor(0.1, min_dim_size_to_factor=2),
    "narrow moments": optax.adam(0.1, mu_dtype=jnp.bfloat16),
    "every other step": optax.MultiSteps(optax.adam(0.1), 2).gradient_transformation(),
}
RANDOM = np.random.default_rng(0)
PARAMS = {
    name: RANDOM.standard_normal(shape, np.float32)
    for name, shape in {"w": (7, 5, 3, 3), "b": (7,), "unused": (33,)}.items()
}


def loss(params):
    return (params["w"] ** 3).sum() + jnp.sin(params["b"]).sum()


def by_optax(optimizer, params):
    state = optimizer.init(params)
    for _ in range(3):
        updates, state = optimizer.update(jax.grad(loss)(params), state, params)
        params = optax.apply_updates(params, updates)
    return params


def by_steps(optimizer, params, donate):
    state = fvjp.TrainState.create(jax.tree.map(jnp.array, params), optimizer)
    step = fvjp.train_step(loss, optimizer, donate=donate)
    for _ in range(3):
        state, _ = step(state)
    return state.params


def assert_close(got, want):
    jax.tree.map(lambda a, b: np.testing.assert_allclose(a, b, 1e-5, 1e-6), got, want)


@pytest.mark.parametrize(
    ("name", "donate"), [("adamw", False), *((name, True) for name in OPTIMIZERS)]
)
def test_the_steps_are_optaxs(name, donate):
    with bodies_of("cpu") as used:
        found = by_steps(OPTIMIZERS[name], PARAMS, donate)
    assert "evaluate_fused" in used
    assert_close(found, jax.jit(by_optax, static_argnums=0)(OPTIMIZERS[name], PARAMS))


def test_a_mapped_learning_rate_updates_a_copy_of_the_state_for_each():
    rates = np.float32([0.1, 0.01])
    with bodies_of("cpu"):
        found = jax.jit(jax.vmap(lambda rate: by_steps(optax.adam(rate), PARAMS, True)))(rates)
    assert_close(found, jax.jit(jax.vmap(lambda rate: by_optax(optax.adam(rate), PARAMS)))(rates))


@pytest.mark.skipif(jax.default_backend() != "cpu", reason="the update's loop is the CPU's")
@pytest.mark.parametrize("layer", [fvjp.linear, lambda x, w: x @ w.T], ids=["linear", "a view"])
def test_a_donated_weight_is_not_copied(layer):
    def deep(weights, x):
        for w in weights:
            x = fvjp.tanh(layer(x, w))
        return x.sum()

    optimizer = optax.adam(0.1)
    state = fvjp.TrainState.create([jnp.ones((256, 256)) for _ in range(3)], optimizer)
    step = fvjp.train_step(deep, optimizer, donate=True).lower(state, jnp.ones((64, 256)))
    assert not re.findall(r"f32\[256,256\]\S* copy\(", step.compile().as_text())


def two_layers(weights, x):
    return fvjp.linear(fvjp.tanh(fvjp.linear(x, weights[0])), weights[1]).mean()


@pytest.mark.parametrize("way", ["plain", "explicit mesh", "any batch"])
def test_an_update_that_waits_for_the_backward_pass_is_optaxs(way):
    weights = [*RANDOM.standard_normal((2, 128, 128), np.float32) / 11]
    x, optimizer = RANDOM.standard_normal((64, 128), np.float32), optax.sgd(1.0, 0.9)
    grads = jax.grad(lambda w: (jnp.tanh(x @ w[0].T) @ w[1].T).mean())(weights)
    state = fvjp.TrainState.create([*map(jnp.array, weights)], optimizer)
    step = fvjp.train_step(two_layers, optimizer, donate=True)
    if way == "explicit mesh":
        mesh = jax.make_mesh((4,), ("batch",), (AxisType.Explicit,), devices=jax.devices("cpu"))
        x = jax.device_put(x, NamedSharding(mesh, PartitionSpec("batch")))
    elif way == "any batch":
        batch = jax.ShapeDtypeStruct(jax.export.symbolic_shape("n, 128"), np.float32)
        step = jax.export.export(step)(state, batch).call
    assert_close(step(state, x)[0].params, [w - grad for w, grad in zip(weights, grads)])
