import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.sharding import Mesh, NamedSharding, PartitionSpec

import fvjp

MAKERS = [
    lambda **options: fvjp.zeros(2, 3, **options),
    lambda **options: fvjp.ones(size=[2], **options),
    lambda **options: fvjp.full((), 2.0, **options),
    lambda **options: fvjp.ones_like(fvjp.ones(2), **options),
    lambda **options: fvjp.arange(3.0, **options),
    lambda **options: fvjp.linspace(0, 2, 3, **options),
    lambda **options: fvjp.eye(2, **options),
]


@pytest.mark.parametrize("make", MAKERS)
def test_the_default_is_float32_even_with_x64(make, x64):
    assert (make().dtype, make().data.weak_type) == (np.float32, False)
    assert make(dtype=fvjp.int8).dtype == np.int8


@pytest.mark.parametrize("make", MAKERS)
def test_a_device_is_given_as_jaxs_or_by_name(make):
    device = jax.devices("cpu")[1]
    assert make(device=device).device == make(device="cpu:1").device == device
    with pytest.raises(ValueError, match="no device 'cpu:9'"):
        make(device="cpu:9")


def test_a_like_keeps_the_tensor_and_its_sharding():
    sharding = NamedSharding(Mesh(jax.devices(), "batch"), PartitionSpec("batch"))
    zeros = fvjp.zeros_like(fvjp.ones(8, 2, device=sharding))
    assert isinstance(zeros, fvjp.Tensor)
    assert zeros.data.sharding == sharding


def test_arange_rounds_each_value_once():
    want = (0.1 + 0.3 * np.arange(100_000)).astype(np.float32)
    np.testing.assert_array_equal(fvjp.arange(0.1, 30_000, 0.3), want, strict=True)


def test_linspace_ends_exactly_with_known_and_traced_ends():
    for values in (fvjp.linspace(0.1, 0.7, 7), jax.jit(lambda a: fvjp.linspace(a, 0.7, 7))(0.1)):
        assert (values[0], values[-1]) == (np.float32(0.1), np.float32(0.7))
        np.testing.assert_allclose(values, np.arange(1, 8) / 10, 1e-6)


@pytest.mark.parametrize(
    ("make", "error", "cause"),
    [
        (lambda: fvjp.zeros(2, -1), ValueError, "negative"),
        (lambda: fvjp.zeros(2, (3,)), TypeError, "^zeros: size must be"),
        (lambda: fvjp.ones(2, requires_grad=True), TypeError, "fvjp.grad"),
        (lambda: fvjp.full((2,), 2**40), ValueError, "does not fit int32"),
        (lambda: fvjp.full((2,), jnp.ones(2)), ValueError, "0-d"),
        (lambda: fvjp.arange(2**31 - 1, 2**31 + 1), ValueError, "does not fit int32"),
        (lambda: fvjp.arange(0, 3, 0.5, dtype=fvjp.int32), ValueError, "whole"),
        (lambda: fvjp.arange(3, 0), ValueError, "does not lead"),
        (lambda: fvjp.linspace(0, 2**40, 2, dtype=fvjp.int32), ValueError, "does not fit int32"),
        (lambda: jax.jit(fvjp.arange)(3), TypeError, "known while tracing"),
    ],
)
def test_bad_input_is_refused(make, error, cause):
    with pytest.raises(error, match=cause):
        make()


def test_what_is_created_from_numbers_has_pytorchs_methods():
    assert fvjp.ones(2, 3).transpose(0, 1).shape == (3, 2)
    assert fvjp.arange(6.0).std().item() == pytest.approx(3.5**0.5)
    made = fvjp.zeros(1), fvjp.full((1,), 2), fvjp.eye(1), fvjp.linspace(0, 1, 2)
    assert {type(x) for x in made} == {fvjp.Tensor} and isinstance(made[0].data, jax.Array)
