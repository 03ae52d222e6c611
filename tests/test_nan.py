"""A NaN that PyTorch passes on reaches whatever reduces the result, however XLA fuses the two."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import fvjp
from fvjp._samples import SAMPLES
from tests.compiling import jit_as_users_do
from tests.oracles import to_torch, torch_function
from tests.shares import one_in

LIBRARY_SIZE = 1 << 12
"""XLA hands the reductions of larger arrays, and the arithmetic before them, to a library."""


def with_nan(arrays, place):
    arrays = [x.copy() for x in arrays]
    arrays[place].flat[arrays[place].size // 2] = np.nan
    return arrays


def pytorch_passes_it_on(sample, arrays):
    try:
        results = torch_function(sample, np.float32)(*map(to_torch, arrays))
    except RuntimeError:  # It refuses a NaN, so fvjp must not hide one.
        return True
    return bool(results[0].isnan().any())


@pytest.mark.parametrize("name", one_in(2, [n for n in SAMPLES if SAMPLES[n][0].arrays()], "nan"))
def test_a_nan_in_any_operand_reaches_a_sum_of_the_result_as_in_pytorch(name):
    sample = SAMPLES[name][0]
    function, arrays = sample.build()
    first = jax.vmap(lambda *xs: jax.tree.leaves(function(*xs))[0])
    total = jit_as_users_do(lambda *xs: jnp.sum(first(*xs)))
    for place in range(len(arrays)):
        spoilt = with_nan(arrays, place)
        batch = [np.stack([x] * 5 + [y] + [x] * LIBRARY_SIZE) for x, y in zip(arrays, spoilt)]
        assert np.isnan(total(*batch)) == pytorch_passes_it_on(sample, spoilt), place


PICKING = {
    "relu": fvjp.relu,
    "relu6": fvjp.relu6,
    "hardsigmoid": fvjp.hardsigmoid,
    "clamp": lambda x: fvjp.clamp(x, 0.5, 2.0),
    "a bound of clamp": lambda x: fvjp.clamp_max(1.0, x),
    "maximum": lambda x: fvjp.maximum(x, 0.5),
    "minimum": lambda x: fvjp.minimum(0.5, x),
    "binary_cross_entropy": lambda x: fvjp.binary_cross_entropy(x / 2, x * 0, reduction="none"),
    "max_pool1d": lambda x: fvjp.max_pool1d(x, 2, 1),
    "the gradient of gelu": lambda x: jax.vjp(fvjp.gelu, x)[1](jnp.ones_like(x))[0],
}
REDUCTIONS = [
    *[jnp.sum, jnp.mean, jnp.prod, jnp.var, jnp.linalg.norm, lambda y: jnp.sum(y, 1)[0]],
    *[fvjp.sum, fvjp.mean, fvjp.prod, fvjp.std, fvjp.amax, fvjp.amin, fvjp.vector_norm],
    *[lambda y: fvjp.logsumexp(y, 1)[0], lambda y: fvjp.mse_loss(y, jnp.ones_like(y))],
]


@pytest.mark.parametrize("dtype", ["float32", pytest.param("bfloat16", marks=pytest.mark.slow)])
@pytest.mark.parametrize("name", PICKING)
def test_an_op_that_picks_a_value_keeps_nan_before_every_kind_of_reduction(name, dtype):
    x = np.ones((4, 2 * LIBRARY_SIZE), dtype)
    x[0, 5] = np.nan

    # Each has an input of its own, or XLA would store the op's result and fuse nothing.
    def reduced(xs):
        return [reduce(PICKING[name](x)) for reduce, x in zip(REDUCTIONS, xs)]

    assert np.isnan(np.float32(jit_as_users_do(reduced)([x] * len(REDUCTIONS)))).all()
