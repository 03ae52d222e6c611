"""`lp_pool` and `local_response_norm` where powers leave float32's range, and at zeros."""

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose

import fvjp
from fvjp._samples.sample import Sample, normal, positive
from tests.oracles import jax_results, torch_function, torch_results


@pytest.mark.parametrize(
    "sample",
    [
        Sample("lp_pool1d", normal(2, 6), 2, 3, 2, True),
        Sample("lp_pool1d", positive(2, 6), 7, 3),
        Sample("local_response_norm", normal(1, 4, 2), 3, 1.0, 0.5, 0.0),
        Sample("local_response_norm", normal(1, 4, 2), 4),
    ],
    ids=repr,
)
def test_huge_and_tiny_entries_give_what_float64_does(sample):
    function, (x,) = sample.build()
    ours = jax_results(function)
    for scale in (1e22, 1e-25):
        want = torch_results(torch_function(sample), [np.float64(x * scale)])
        for (a,), (b,) in zip(ours([x * scale]), want):
            assert_allclose(a, b, 1e-5, 1e-6 * abs(b).max())


@pytest.mark.parametrize(("p", "slope"), [(1, 1), (1.5, 0), (2, 0)])
def test_a_window_of_zeros_has_a_finite_gradient(p, slope):
    grad = jax.jit(jax.grad(lambda x: fvjp.lp_pool1d(x, p, 2).sum()))(np.zeros((1, 2), "float32"))
    assert grad.tolist() == [[slope, slope]]
