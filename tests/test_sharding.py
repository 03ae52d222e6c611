"""Several devices give one device's numbers, and a sharded batch stays where it is."""

import re

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.sharding import AxisType, NamedSharding
from jax.sharding import PartitionSpec as P

import fvjp
from fvjp._samples import SAMPLES
from tests.shares import one_in

DIFFERENTIABLE = [name for name, samples in SAMPLES.items() if samples[0].arrays()]


def mesh_of(shape, kind):
    names = ("batch", "model")[: len(shape)]
    return jax.make_mesh(shape, names, (kind,) * len(shape), devices=jax.devices("cpu"))


def squares(results):
    floats = [y for y in jax.tree.leaves(results) if jnp.issubdtype(y.dtype, jnp.inexact)]
    return sum(((y * y + y).real.sum() for y in floats), 0.0)


def assert_close(got, want, tolerance=1e-9):
    for a, b in zip(jax.tree.leaves(got), jax.tree.leaves(want), strict=True):
        np.testing.assert_allclose(a, b, tolerance, tolerance * np.abs(b).max(initial=0))


def split_where_even(x, mesh):
    axes = list(mesh.axis_names)
    spec = [axes.pop(0) if axes and size and size % 2 == 0 else None for size in x.shape]
    return jax.device_put(x, NamedSharding(mesh, P(*spec)))


@pytest.mark.parametrize("name", one_in(10, DIFFERENTIABLE, "sharding"))
def test_every_op_gives_one_devices_numbers(name, x64):
    function, arrays = SAMPLES[name][0].build(np.float64)
    step = jax.jit(jax.value_and_grad(lambda xs: squares(function(*xs))))
    value, grads = jax.device_get(step(arrays))

    explicit = mesh_of((2, 2), AxisType.Explicit)
    with jax.set_mesh(explicit):
        assert_close(step([split_where_even(x, explicit) for x in arrays]), (value, grads))

    # Each device has its own copy of the first argument, and all share the others.
    def on_each_device(firsts, *shared):
        return jax.lax.psum(squares(function(firsts[0], *shared)), "batch")

    specs = (P("batch"), *[P()] * (len(arrays) - 1))
    mesh = mesh_of((4,), AxisType.Auto)
    mapped = jax.shard_map(on_each_device, mesh=mesh, in_specs=specs, out_specs=P())
    got = jax.jit(jax.grad(lambda xs: mapped(*xs) + 0 * xs[0].real.sum()))(
        [np.stack([arrays[0]] * 4), *arrays[1:]]
    )
    assert_close(got, [np.stack([grads[0]] * 4), *(4 * g for g in grads[1:])])


def vision_loss(params, images, labels):
    x = fvjp.conv2d(images, params["filters"], stride=2, padding=1)
    x = fvjp.batch_norm(x, None, None, params["gain"], training=True).relu().max_pool2d(3, 2, 1)
    x = fvjp.conv2d(x, params["depthwise"], padding=1, groups=32).group_norm(4).silu()
    x = fvjp.conv_transpose2d(x, params["up"], stride=2)
    x = fvjp.interpolate(x, scale_factor=2.0, mode="bilinear")
    return fvjp.cross_entropy(fvjp.adaptive_avg_pool2d(x, 1).flatten(1), labels)


def language_loss(params, tokens, targets):
    x = fvjp.embedding(tokens, params["words"]).layer_norm(32)
    heads = fvjp.linear(x, params["mix"]).unflatten(-1, (2, 16)).transpose(1, 2)
    attended = fvjp.scaled_dot_product_attention(heads, heads, heads, is_causal=True)
    x = x + attended.transpose(1, 2).flatten(2).gelu()
    return fvjp.linear_cross_entropy(x.flatten(0, 1), params["words"], targets.flatten())


def model(name):
    """Large enough that one device would take the tuned paths."""
    rng = np.random.default_rng(0)

    def normal(*shape):
        return (rng.standard_normal(shape) / 4).astype("float32")

    if name == "vision":
        shapes = {"filters": (32, 16, 3, 3), "gain": (32,), "depthwise": (32, 1, 3, 3)}
        params = {key: normal(*shape) for key, shape in (shapes | {"up": (32, 8, 2, 2)}).items()}
        return vision_loss, params, normal(8, 16, 64, 64), rng.integers(8, size=8)
    params = {"words": normal(50, 32), "mix": normal(32, 32)}
    return language_loss, params, *rng.integers(50, size=(2, 4, 301))


@pytest.mark.parametrize("how", ["automatic", "explicit", "shard_map"])
@pytest.mark.parametrize("name", ["vision", "language"])
def test_a_batch_sharded_step_gathers_no_activations(name, how):
    loss, params, inputs, targets = model(name)
    mesh = mesh_of((4,), AxisType.Explicit if how == "explicit" else AxisType.Auto)

    def whole(params, inputs, targets):
        return loss(params, fvjp.Tensor(inputs), fvjp.Tensor(targets)).data

    def in_quarters(params, *batch):
        quarters = [x.reshape(4, -1, *x.shape[1:]) for x in batch]
        return jax.vmap(whole, (None, 0, 0))(params, *quarters).mean()

    one, many = whole, whole
    if how == "shard_map":
        one = in_quarters
        many = jax.shard_map(
            lambda *args: jax.lax.pmean(whole(*args), "batch"),
            mesh=mesh,
            in_specs=(P(), P("batch"), P("batch")),
            out_specs=P(),
        )
    sharded = (
        jax.device_put(params, NamedSharding(mesh, P())),
        *jax.device_put((inputs, targets), NamedSharding(mesh, P("batch"))),
    )
    with jax.set_mesh(mesh):
        step = jax.jit(jax.value_and_grad(many)).lower(*sharded).compile()
    assert not re.findall(r"all-gather|all-to-all|collective-permute", step.as_text())
    reduced = re.findall(r"= (.*) all-reduce(?:-start)?\(", step.as_text())
    sizes = [np.prod([*map(int, s.split(","))]) for s in re.findall(r"\[([\d,]+)\]", str(reduced))]
    assert max(sizes) <= max(x.size for x in params.values())
    assert_close(step(*sharded), jax.jit(jax.value_and_grad(one))(params, inputs, targets), 1e-4)
