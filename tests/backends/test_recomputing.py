"""A step computes activations again in its backward pass, and its gradients stay PyTorch's."""

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
import torch
from jax.sharding import AxisType, NamedSharding, PartitionSpec

import fvjp
from fvjp._core import recomputing
from fvjp._core.kernel import bodies_of

RANDOM = np.random.default_rng(0)
PLATFORMS = ["gpu"] if jax.default_backend() == "gpu" else ["cpu", "gpu"]


def normal(*shape):
    return RANDOM.standard_normal(shape, np.float32)


def residual_block(ops, x, first, second, gain, shift):
    def normed(x):
        return ops.batch_norm(x, None, None, gain, shift, training=True)

    x = ops.relu(normed(ops.conv2d(x, first, padding=1)))
    y = ops.relu6(normed(ops.conv2d(x, second, padding=1)))
    return ops.conv2d(ops.relu(normed(ops.conv2d(y, second, padding=1)) + x), second)


def gated_mlp(ops, x, gate, up, gain):
    y = ops.layer_norm(ops.linear(x, gate), (19,), gain)
    y = ops.silu(ops.linear(y, gate)) * ops.gelu(ops.linear(y, up))
    return ops.linear(y, up)


def squeezed_block(ops, x, first, second, gain, shift):
    def mixed(x):
        return ops.conv2d(x, second, padding=1)

    x = ops.silu(ops.batch_norm(ops.conv2d(x, first), None, None, gain, shift, training=True))
    x = x * ops.sigmoid(x.mean((2, 3), keepdims=True))
    x = x + ops.leaky_relu(ops.group_norm(mixed(x), 5), 0.2)
    return mixed(ops.elu(ops.instance_norm(mixed(x), weight=gain, bias=shift)))


# A channel with no gain and no shift is exactly 0, where each activation has its kink.
GAIN, SHIFT = np.float32([[0, 1, 4, -2, 1], [0, 0, 3, 1, -1]])
MODELS = {
    residual_block: (normal(4, 3, 7, 6), normal(5, 3, 3, 3), normal(5, 5, 3, 3), GAIN, SHIFT),
    squeezed_block: (normal(4, 3, 7, 6), normal(5, 3, 3, 3), normal(5, 5, 3, 3), GAIN, SHIFT),
    gated_mlp: (normal(4, 7, 19), normal(19, 19) / 4, normal(19, 19) / 4, normal(19)),
}


@pytest.fixture(autouse=True)
def _at_any_size(monkeypatch):
    monkeypatch.setattr(recomputing, "LEAST_SIZE", 1)


def step_of(model, **options):
    """A step that subtracts the gradients, and its first state."""
    optimizer = optax.sgd(1.0)
    step = fvjp.train_step(lambda w, x: (model(fvjp, x, *w) ** 2).mean(), optimizer, **options)
    return step, fvjp.TrainState.create([*map(jnp.array, MODELS[model][1:])], optimizer)


def assert_stepped_as_in_pytorch(model, params):
    x, *weights = (torch.tensor(x, dtype=torch.float64, requires_grad=True) for x in MODELS[model])
    grads = torch.autograd.grad((model(torch.nn.functional, x, *weights) ** 2).mean(), weights)
    for got, before, want in zip(params, MODELS[model][1:], grads, strict=True):
        np.testing.assert_allclose(before - got, want, 0, 2e-5 * float(want.abs().max()))


@pytest.mark.parametrize("platform", PLATFORMS)
@pytest.mark.parametrize("model", MODELS)
def test_the_gradients_are_pytorchs(model, platform):
    with bodies_of(platform) as used:
        step, state = step_of(model, donate=True)
        state, _ = step(state, MODELS[model][0])
    assert "recalled" in used
    assert ("evaluate_chain" in used) == (platform == "cpu" and model is not gated_mlp)
    assert_stepped_as_in_pytorch(model, state.params)


@pytest.mark.parametrize("axis_type", [AxisType.Auto, AxisType.Explicit])
def test_a_sharded_batch_gives_them_too(axis_type):
    mesh = jax.make_mesh((4,), ("batch",), (axis_type,), devices=jax.devices("cpu"))
    x = jax.device_put(MODELS[gated_mlp][0], NamedSharding(mesh, PartitionSpec("batch")))
    step, state = step_of(gated_mlp)
    assert_stepped_as_in_pytorch(gated_mlp, step(state, x)[0].params)


@pytest.mark.skipif("cpu" not in PLATFORMS, reason="the loops are the CPU's")
def test_xla_computes_no_activation_that_follows_a_norm():
    def loss(weights, x):
        x = fvjp.batch_norm(fvjp.conv2d(x, weights[0]), None, None, GAIN, SHIFT, training=True)
        return fvjp.conv2d(fvjp.hardswish(x), weights[1]).sum()

    x, *weights, _, _ = MODELS[residual_block]
    state = fvjp.TrainState.create(weights, optimizer := optax.sgd(1.0))
    with bodies_of("cpu"):
        text = fvjp.train_step(loss, optimizer).lower(state, x).compile().as_text()
    assert "fvjp__column_gradient" in text
    assert " select(" not in text


def test_a_mapped_step_gives_them_too():
    with bodies_of(PLATFORMS[0]):
        step, state = step_of(residual_block)
        found = jax.vmap(lambda x: step(state, x)[0].params)(
            np.stack([MODELS[residual_block][0]] * 2)
        )
    assert_stepped_as_in_pytorch(residual_block, [y[1] for y in found])


def test_a_step_of_many_layers_keeps_about_one_array_for_each(monkeypatch):
    def loss(weights, x):
        for w in weights:
            x = fvjp.gelu(fvjp.linear(x, w))
        return x.sum()

    x, optimizer = jnp.ones((4096, 16)), optax.sgd(1.0)
    state = fvjp.TrainState.create([normal(16, 16) for _ in range(16)], optimizer)

    def arrays_kept():
        compiled = fvjp.train_step(loss, optimizer).lower(state, x).compile()
        return compiled.memory_analysis().temp_size_in_bytes / x.nbytes

    fewer = arrays_kept()
    monkeypatch.setattr(recomputing, "LEAST_SIZE", 2 * x.size)
    assert fewer < 24 < 30 < arrays_kept()
