"""Every sample of every op, against PyTorch."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from fvjp._core import OPS
from fvjp._core.registry import DECLARATIONS
from fvjp._samples import SAMPLES
from tests.oracles import assert_same, jax_results, torch_function, torch_results

EVERY = [sample for samples in SAMPLES.values() for sample in samples]
# An op that takes complex numbers and has no such sample gets its first one made complex.
EVERY += [
    samples[0].made_complex()
    for name, samples in SAMPLES.items()
    if DECLARATIONS[name].takes_complex and samples[0].arrays()
    if not any(sample.is_complex for sample in samples)
]
WIDEN = {"float_power", "bincount"}
"""As in PyTorch, these give a wider float than they get."""


def test_every_op_has_samples():
    assert SAMPLES.keys() == OPS.keys()


@pytest.mark.parametrize("sample", EVERY, ids=repr)
def test_values_and_gradients_are_pytorchs(sample, x64):
    ours, theirs = jax_results(sample.function(np.float64)), torch_function(sample)
    for ties in (False, True):
        arrays = sample.arrays(np.float64, ties=ties)
        assert_same(ours(arrays), torch_results(theirs, arrays))


@pytest.mark.parametrize(
    "dtype",
    [jnp.bfloat16, *(pytest.param(d, marks=pytest.mark.slow) for d in (jnp.float16, jnp.float32))],
    ids=lambda d: d.__name__,
)
@pytest.mark.parametrize("name", [n for n in SAMPLES if SAMPLES[n][0].arrays() and n not in WIDEN])
def test_results_and_gradients_keep_the_float_dtype(name, dtype):
    function, arrays = SAMPLES[name][0].build(dtype)
    results, grads = jax.eval_shape(jax_results(function), arrays)
    floats = [y.dtype for y in [*results, *grads] if jnp.issubdtype(y.dtype, jnp.floating)]
    if SAMPLES[name][0].is_complex:  # No complex dtype has half precision.
        assert {jnp.finfo(y.dtype).bits for y in grads} <= {32, jnp.finfo(dtype).bits}
        assert set(floats) <= {jnp.dtype(dtype), jnp.dtype("float32")}
    else:
        assert set(floats) == {jnp.dtype(dtype)}
