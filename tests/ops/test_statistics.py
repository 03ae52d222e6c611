"""Ranks, covariance, counts and sampled calculus, at ties, infinities and extreme scales."""

import jax
import numpy as np
import pytest
from numpy import inf, nan
from numpy.testing import assert_allclose, assert_array_equal

import fvjp
from fvjp import tensor as T

DATA = np.random.default_rng(0).standard_normal((3, 16)).round(2)


def test_the_entries_that_equal_the_median_share_its_gradient():
    x = T([5.0, nan, 2, 5, 8, nan])
    assert fvjp.grad(fvjp.nanmedian)(x).tolist() == [0.5, 0, 0, 0.5, 0, 0]
    assert fvjp.grad(fvjp.median)(x).tolist() == [0, 0.5, 0, 0, 0, 0.5]
    assert [y.item() for y in T([1, 0, 1, 1, 2]).median(0)] == [1, 2]
    assert np.isnan(fvjp.median(fvjp.zeros(0)).item())
    assert jax.jit(fvjp.median)(T([-(2**31), 1, 2])).item() == -(2**31)


def test_the_ranks_of_a_long_row_are_those_of_a_stable_sort():
    x = np.random.default_rng(0).integers(-40, 40, 70001).astype("f4") ** 5
    order = np.argsort(x, kind="stable")
    slope = jax.grad(lambda x: fvjp.quantile(x, 0.250005))(x)
    assert fvjp.kthvalue(x, 70001).indices == order[-1]
    assert np.flatnonzero(slope).tolist() == sorted(order[17500:17502])


def test_a_quantile_is_right_beside_infinities_and_huge_numbers():
    found = fvjp.quantile(T([-inf, -3e38, 3e38, inf, inf]), T([0, 0.125, 0.25, 0.375, 0.875, 1]))
    assert_array_equal(found, np.float32([-inf, -inf, -3e38, 0, inf, inf]))


def test_q_has_the_true_slope_at_a_whole_rank():
    slope = jax.vmap(jax.grad(lambda q: fvjp.quantile(np.float32([6, 0, 3]), q)))
    assert slope(np.float32([0, 0.5, 1])).tolist() == [6, 6, 6]


def test_half_precision_ranks_are_not_rounded():
    x = fvjp.arange(1001).bfloat16() - 768
    assert x.quantile(0.77, interpolation="nearest").item() == x[770].item()


def test_a_large_mean_does_not_leak_into_the_covariance():
    x, weights = np.float32(DATA + 2**14), np.linspace(0.5, 2, 16, dtype="f4")
    assert_allclose(fvjp.cov(x), np.cov(np.float64(x)), 1e-5)
    assert_allclose(fvjp.cov(x, aweights=weights), np.cov(np.float64(x), aweights=weights), 1e-5)


def test_correlation_and_its_gradient_ignore_the_scale_of_a_row():
    scales = np.float32([[2.0**80], [2.0**-80], [1]])
    both = jax.jit(jax.value_and_grad(lambda x: fvjp.corrcoef(x)[0, 1]))
    (value, slope), (_, unscaled) = both(np.float32(DATA) * scales), both(np.float32(DATA))
    assert_allclose(value, np.corrcoef(DATA)[0, 1], 1e-5)
    assert_allclose(slope * scales, unscaled, 1e-5, 1e-7)


def test_distances_and_bounded_norms_neither_overflow_nor_vanish():
    x = np.float32([[3e30, 4e30], [3e-30, 4e-30]])
    assert_allclose(fvjp.renorm(x, 2, 0, 1e-10), [[6e-11, 8e-11], [3e-30, 4e-30]], 1e-6)
    assert_allclose([fvjp.dist(row, -row) for row in x], [1e31, 1e-29], 1e-6)


def test_integer_coordinates_are_subtracted_before_they_are_rounded():
    times, y = 1_700_000_000 + np.array([0, 1, 3]), np.float32([0, 1, 9])
    assert fvjp.trapezoid(y, times) == 10.5
    assert_allclose(fvjp.gradient(y, spacing=[times], edge_order=2)[0], [0, 2, 6], atol=1e-6)
    assert fvjp.trapezoid(np.float32([3e38, 3e38])) == np.float32(3e38)


@pytest.mark.parametrize(
    ("x", "options", "expected"),
    [
        ([-3e38, 1, 3e38, 3e38], {}, [1, 1, 2]),
        ([1e20, 1e20], {}, [0, 2, 0]),
        ([0, 1, 2, 3, 4, nan, -inf], {"min": 0, "max": 3}, [1, 1, 2]),
    ],
)
def test_a_histogram_counts_at_its_edges_and_at_any_scale(x, options, expected):
    assert fvjp.histc(np.float32(x), 3, **options).tolist() == expected


def test_a_search_puts_nan_last_and_does_not_wrap_a_number():
    assert fvjp.searchsorted(T([-0.0, 1, nan, nan]), T([0.0, 2, nan])).tolist() == [0, 2, 2]
    assert fvjp.searchsorted(T([1, 200], dtype=fvjp.uint8), 257).item() == 2
    assert fvjp.isin(T([nan, 0.0, 7]), T([nan, -0.0])).tolist() == [False, True, False]


@pytest.mark.parametrize(
    ("function", "bad", "message"),
    [
        (lambda q: T([1.0, 2.0]).quantile(q), 1.5, "q must be between 0 and 1"),
        (lambda w: T([1.0, 2.0]).cov(aweights=w), [2.0, -1.0], "must not be negative"),
        (lambda w: T([1.0, 2.0]).cov(fweights=w), [0, 0], "add up to zero"),
        (lambda x: x.histc(2), [1.0, inf], "range of input is not finite"),
        (lambda bound: fvjp.ones(1, 2).renorm(2, 0, bound), -1.0, "maxnorm must"),
        (lambda i: fvjp.ones(2).take(i), [2], "out of range"),
        (lambda i: fvjp.ones(1).put(i, fvjp.ones(1)), [-2], "out of range"),
        (lambda i: fvjp.ones(1).index_fill(0, i, 0), [1], "out of range"),
        (lambda i: fvjp.ones(1).index_copy(0, i, fvjp.ones(1)), [-1], "out of range"),
        (lambda i: fvjp.searchsorted(fvjp.ones(2), 1.0, sorter=i), [0, 2], "out of range"),
    ],
)
def test_a_bad_value_raises_where_it_is_known_and_is_nan_under_jit(function, bad, message):
    with pytest.raises((ValueError, IndexError), match=message):
        function(T(bad))
    assert np.isnan(jax.jit(lambda x: function(x).float())(T(bad)).numpy()).all()


@pytest.mark.parametrize(
    "call",
    [
        *[
            "x.combinations(500)",
            "x.combinations(10**9, True)",
            "x.histc(2**40)",
            "x.mvlgamma(2**40)",
        ],
        *["x.long().bincount(minlength=2**40)", "x.nonzero(size=2**50)", "x.polygamma(1000)"],
        *[
            "fvjp.hann_window(2**40)",
            "fvjp.tril_indices(2**40, 3)",
            "fvjp.cartesian_prod(*[x] * 5)",
        ],
    ],
)
def test_a_size_past_the_limits_is_refused_at_once(call):
    with pytest.raises(ValueError, match="past fvjp's limit"):
        eval(call, {"x": fvjp.ones(1000), "fvjp": fvjp})
