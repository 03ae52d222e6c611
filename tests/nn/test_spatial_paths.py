"""The spatial ops go wherever an op goes, whichever body they get."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.sharding import NamedSharding, PartitionSpec

import fvjp
from fvjp._backends.cpu.fusion import not_inlined


def loss(w, x):
    x = fvjp.max_pool2d(fvjp.conv2d(x, w, padding=1), 2)
    x = fvjp.interpolate(x, scale_factor=2, mode="bilinear")
    return (fvjp.grid_sample(x, jnp.sin(x[:, :2].transpose(0, 2, 3, 1) / 64)) ** 2).mean()


gradient = jax.jit(jax.grad(loss))


@pytest.fixture
def operands(x64):
    rng = np.random.default_rng(0)
    return rng.standard_normal((4, 4, 3, 3)), rng.standard_normal((4, 4, 16, 18))


def test_xla_does_not_inline_the_call():
    program = jax.jit(lambda x: not_inlined(jnp.sin, x + 1) * 2).lower(jnp.ones(5000)).compile()
    assert " call(" in program.as_text()


@pytest.mark.parametrize("platforms", [["cpu"], ["cpu", "cuda"]], ids=" and ".join)
def test_the_paths_can_be_exported(operands, platforms):
    exported = jax.export.export(gradient, platforms=platforms)(*operands)
    np.testing.assert_allclose(exported.call(*operands), gradient(*operands), 1e-9)


def test_the_paths_run_inside_scan_and_checkpoint(operands):
    w, x = operands
    step = jax.checkpoint(loss)
    looped = jax.grad(lambda w: jax.lax.map(lambda x: step(w, x), jnp.stack([x, x])).mean())
    np.testing.assert_allclose(jax.jit(looped)(w), gradient(w, x), 1e-9)


def test_a_sharded_batch_gives_the_same_gradient_and_is_never_gathered(operands):
    w, x = operands
    mesh = jax.sharding.Mesh(jax.devices(), ("batch",))
    spread = jax.device_put(x, NamedSharding(mesh, PartitionSpec("batch")))
    program = gradient.lower(w, spread).compile()
    assert "all-gather" not in program.as_text()
    np.testing.assert_allclose(program(w, spread), gradient(w, x), 1e-9)


@pytest.mark.parametrize("how", ["device_put", "in_shardings", "out_shardings"])
@pytest.mark.parametrize("filters", [(), ("model",), (None, None, "rows")], ids=repr)
@pytest.mark.parametrize(
    "convolve", [fvjp.conv2d, fvjp.conv_transpose2d], ids=lambda op: op.__name__
)
def test_images_split_over_one_of_two_axes_give_one_devices_gradients(
    operands, convolve, filters, how
):
    operands = np.tile(operands[0][..., :2, :2], (2, 2)), operands[1]
    mesh = jax.sharding.Mesh(np.reshape(jax.devices("cpu"), (2, 2)), ("rows", "model"))
    shardings = tuple(
        NamedSharding(mesh, PartitionSpec(*s)) for s in (filters, (None, None, "rows"))
    )
    gradients = jax.grad(lambda w, x: (convolve(x, w, padding=1) ** 2).sum(), (0, 1))
    if how == "device_put":
        found = jax.jit(gradients)(*jax.device_put(operands, shardings))
    else:
        found = jax.jit(gradients, **{how: shardings})(*operands)
    for got, want in zip(found, jax.jit(gradients)(*operands)):
        np.testing.assert_allclose(got, want, 1e-9)
