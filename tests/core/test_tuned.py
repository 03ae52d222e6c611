"""When a tuned path runs, and what the fusion helpers achieve."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.sharding import NamedSharding
from jax.sharding import PartitionSpec as P
from numpy.testing import assert_array_equal

import fvjp
from fvjp._core import Tuned, shortcut
from fvjp._core.fusion import SHORTCUT_SIZE

pytestmark = pytest.mark.skipif(jax.default_backend() != "cpu", reason="tuned paths are the CPU's")

PLAIN, CPU = 1, 2


def telling(**options):
    """Twins that differ, so that a result tells which one ran."""
    return Tuned(lambda x: x * PLAIN, lambda x: x * CPU, **options)


def test_the_cpu_path_runs_on_the_cpu_and_under_vmap():
    assert jax.jit(telling())(1.0) == CPU
    assert_array_equal(jax.jit(jax.vmap(telling()))(jnp.ones(2)), [CPU, CPU])


def test_derivatives_go_through_the_plain_twin():
    assert jax.jit(jax.grad(telling()))(1.0) == PLAIN


def test_a_gpu_never_traces_the_cpu_path():
    only_plain = Tuned(jnp.sin, lambda x: pytest.fail("traced"))
    assert "sine" in jax.export.export(jax.jit(only_plain), platforms=["cuda"])(1.0).mlir_module()


def test_thresholds_count_the_dims_of_a_vmap():
    assert jax.jit(telling(when=lambda x: False))(1.0) == PLAIN
    assert jax.jit(telling(min_size=2))(1.0) == PLAIN
    assert jax.jit(jax.vmap(telling(min_size=2)))(jnp.ones(2))[0] == CPU


@pytest.mark.parametrize(("shards", "expected"), [(False, PLAIN), (True, CPU)])
def test_a_sharded_program_gets_only_the_paths_that_shard(shards, expected):
    mesh = jax.make_mesh((4,), ("batch",), (jax.sharding.AxisType.Auto,))
    x = jax.device_put(np.ones(4, "float32"), NamedSharding(mesh, P("batch")))
    assert_array_equal(jax.jit(telling(shards=shards))(x), [expected] * 4)


def test_a_shortcut_is_taken_only_if_it_holds_for_the_whole_batch():
    choice = jax.jit(jax.vmap(shortcut(lambda x: x * PLAIN, lambda x: (x > 0, lambda: x * CPU))))
    x = np.ones((2, SHORTCUT_SIZE), "float32")
    assert choice(x)[0, 0] == CPU
    x[1, -1] = 0
    assert choice(x)[0, 0] == PLAIN


def test_a_norm_layer_stores_no_intermediate():
    x, w = jnp.ones((512, 1024)), jnp.ones(1024)

    def step(g, *args):
        y, pullback = jax.vjp(lambda x, w: fvjp.layer_norm(x, 1024, w), *args)
        return y, pullback(g)

    memory = jax.jit(step).lower(x, x, w).compile().memory_analysis()
    assert memory.temp_size_in_bytes < x.nbytes / 8
