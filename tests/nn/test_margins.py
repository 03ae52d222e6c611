"""The margin and likelihood losses at extremes, by formulas worked out by hand."""

from math import exp, inf, log

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose

import fvjp

T, I = np.float32, np.int32  # noqa: E741

CASES = {
    "soft_margin_loss(x, T([1, 1, -1]))": ([-200, 40, -inf], 200 / 3, [-1 / 3, -exp(-40) / 3, 0]),
    "multilabel_soft_margin_loss(x, I([1, 1]))": ([-120, 24], 60, [-0.5, -exp(-24) / 2]),
    "poisson_nll_loss(x, T([0, 2]), reduction='sum')": ([-inf, 0], 1, [0, -1]),
    "poisson_nll_loss(x, T([0, 2]), False, eps=0, reduction='sum')": ([0, 1], 1, [1, -1]),
    "gaussian_nll_loss(x[0], 0.0, x[1])": ([1e25, 1e30], 5e19, [1e-5, -5e-11]),
    "gaussian_nll_loss(x, x, 1.0, full=True)": ([3], log(2 * np.pi) / 2, [0]),
    "cosine_embedding_loss(x, T([2, 0]), 1)": ([3e25, 4e25], 0.4, [-1.28e-26, 9.6e-27]),
    "triplet_margin_loss(x, 2 * x, x, eps=0)": ([3e25, 4e25], 5e25, [0.6, 0.8]),
    # The margin is added after the scores have cancelled.
    "multi_margin_loss(x, I(0), margin=0.5)": ([2**25, 2**25, -inf], 1 / 6, [-1 / 3, 1 / 3, 0]),
    "multilabel_margin_loss(x, I([1, -1, 0, 0]))": ([-inf, 2, 1, 3], 0.5, [0, -0.25, 0, 0.25]),
    "multilabel_margin_loss(x, I([1, -1, -1]))": ([2**25, 2**25, 0], 1 / 3, [1 / 3, -1 / 3, 0]),
}


@pytest.mark.parametrize("call", CASES)
def test_values_and_gradients_are_right_at_extremes(call):
    x, value, gradient = CASES[call]
    got = jax.jit(jax.value_and_grad(eval(f"lambda x: fvjp.{call}")))(T(x))
    assert_allclose(got[0], value, 1e-5)
    assert_allclose(got[1], gradient, 1e-5)


@pytest.mark.parametrize(
    ("loss", "target"),
    [(fvjp.multi_margin_loss, I([2, 1])), (fvjp.multilabel_margin_loss, I([[2, -1], [1, -1]]))],
)
def test_a_class_out_of_range_raises_or_spoils_its_row(loss, target):
    x = np.zeros((2, 2), T)
    with pytest.raises(IndexError, match="target 2 is out of range"):
        loss(x, target)
    grad = jax.jit(jax.grad(loss))(x, target)
    assert np.isnan(grad).any(1).tolist() == [True, False]


def test_a_distance_function_gets_tensors_and_may_hold_parameters():
    def loss(scale):
        def distance(a, b):
            return (a - b).abs().sum(-1) * scale

        points = map(fvjp.tensor, ([0.0], [3.0], [1.0]))
        return fvjp.triplet_margin_with_distance_loss(*points, distance_function=distance).data

    assert jax.jit(jax.value_and_grad(loss))(2.0) == (5, 2)


def test_a_negative_variance_raises_or_is_nan():
    with pytest.raises(ValueError, match="var must not be negative"):
        fvjp.gaussian_nll_loss(T([1]), T([1]), T([-1]))
    assert np.isnan(jax.jit(fvjp.gaussian_nll_loss)(T([1]), T([1]), T([-1])))
