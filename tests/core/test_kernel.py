"""Which body of a kernel runs."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.sharding import NamedSharding
from jax.sharding import PartitionSpec as P
from numpy.testing import assert_array_equal

from fvjp._core import kernel
from fvjp._core.kernel import KERNELS, bodies_of

FORMULA, BODY = 1, 2
HERE = jax.default_backend()


@pytest.fixture
def telling():
    """Makes a kernel whose body differs from its formula, so that a result tells which ran."""

    def make(platform=HERE, **options):
        @kernel
        def told(x):
            return x * FORMULA

        told.implement(platform, **options)(lambda x: x * BODY)
        del KERNELS["told"]
        return told

    return make


def test_the_body_runs_on_its_platform_and_under_vmap(telling):
    assert jax.jit(telling())(1.0) == BODY
    assert_array_equal(jax.jit(jax.vmap(jax.vmap(telling())))(jnp.ones((1, 2))), [[BODY, BODY]])


def test_another_platform_gets_the_formula_unless_a_test_asks_for_that_body(telling):
    told = telling("abacus")
    assert jax.jit(told)(1.0) == FORMULA
    with bodies_of("abacus") as used:
        assert jax.jit(told)(1.0) == BODY
    assert used == {"told"}


def test_derivatives_and_exports_get_the_formula(telling):
    assert jax.jit(jax.grad(telling()))(1.0) == FORMULA
    assert jax.export.export(jax.jit(telling()))(1.0).call(1.0) == FORMULA


def test_a_body_may_decline_and_its_least_size_counts_the_dims_of_a_vmap(telling):
    assert jax.jit(telling(when=lambda x: x.ndim > 0))(1.0) == FORMULA
    assert jax.jit(telling(min_size=2))(1.0) == FORMULA
    assert jax.jit(jax.vmap(telling(min_size=2)))(jnp.ones(2))[0] == BODY


@pytest.mark.parametrize(("shards", "expected"), [(False, FORMULA), (True, BODY)])
def test_a_sharded_program_gets_only_the_bodies_that_shard(telling, shards, expected):
    mesh = jax.make_mesh(
        (4,), ("batch",), (jax.sharding.AxisType.Auto,), devices=jax.devices("cpu")
    )
    x = jax.device_put(np.ones(4, "float32"), NamedSharding(mesh, P("batch")))
    told = telling("cpu", shards=shards)
    assert_array_equal(jax.jit(told)(x), [expected] * 4)
    each = jax.shard_map(told, mesh=mesh, in_specs=P("batch"), out_specs=P("batch"))
    assert_array_equal(jax.jit(each)(x), [BODY] * 4)


def test_a_kernel_has_one_body_for_a_platform(telling):
    with pytest.raises(ValueError, match="already has a body"):
        telling().implement(HERE)(lambda x: x)
