"""The elementwise losses at their extremes, and their options."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import fvjp

inf = np.inf
half = np.full((2, 3), 0.5, np.float32)


def each_and_slopes(loss, x, t, **options):
    def run(x):
        y, pullback = jax.vjp(lambda x: loss(x, jnp.asarray(t), reduction="none", **options), x)
        return y, pullback(jnp.ones_like(y))[0]

    return jax.jit(run)(jnp.asarray(x))


@pytest.mark.parametrize(
    ("flags", "want"),
    [
        ({"size_average": False}, 1.5),
        ({"reduce": False}, half / 2),
        ({"size_average": False, "reduce": False}, half / 2),
        ({"reduce": True, "reduction": "sum"}, 0.25),
    ],
)
def test_the_older_flags_take_precedence(flags, want):
    np.testing.assert_array_equal(fvjp.mse_loss(half, 2 * half, **flags), want)


def test_confident_logits_keep_a_tiny_loss_and_gradient():
    tiny = np.exp(-60.0)
    y, slopes = each_and_slopes(
        fvjp.binary_cross_entropy_with_logits,
        [60, -60, inf, -inf, -1e30],
        [1.0, 0, 1, 0, 1],
        pos_weight=jnp.array(3.0),
    )
    np.testing.assert_allclose(y, [3 * tiny, tiny, 0, 0, 3e30], rtol=1e-6)
    np.testing.assert_allclose(slopes, [-3 * tiny, tiny, 0, 0, -3], rtol=1e-6)


def test_certain_probabilities_give_pytorchs_finite_loss_and_gradient():
    y, slopes = each_and_slopes(fvjp.binary_cross_entropy, [0.0, 1, 0, 1], [0.0, 1, 1, 0])
    np.testing.assert_array_equal(y, [0, 0, 100, 100])
    np.testing.assert_allclose(slopes, [0, 0, -1e12, 1e12], rtol=1e-6)


def test_what_is_not_a_probability_gives_nan_under_jit():
    found = each_and_slopes(fvjp.binary_cross_entropy, [1.5, 0.5, 0.5], [1.0, -1, 1])
    np.testing.assert_array_equal(np.isnan(found), 2 * [[True, True, False]])


@pytest.mark.parametrize(("target", "log_target"), [([0.0, 1], False), ([-inf, 0], True)])
def test_a_class_that_both_sides_mask_adds_nothing_to_kl_div(target, log_target):
    found = each_and_slopes(fvjp.kl_div, [-inf, -2], target, log_target=log_target)
    np.testing.assert_array_equal(found, [[0, 2], [0, -1]])


def test_a_far_outlier_has_a_finite_huber_loss():
    found = each_and_slopes(fvjp.huber_loss, [-1e30], [0.0], delta=2.0)
    np.testing.assert_allclose(found, [[2e30], [-2]], rtol=1e-6)


@pytest.mark.parametrize(
    ("loss", "want"), [(fvjp.mse_loss, 32), (fvjp.l1_loss, 1 / 16), (fvjp.huber_loss, 1 / 16)]
)
def test_float16_losses_are_rounded_only_at_the_end(loss, want):
    x = jnp.zeros(8192, jnp.float16).at[0].set(512)
    np.testing.assert_allclose(loss(x, jnp.zeros_like(x)), np.float16(want), 2e-3, strict=True)


def test_a_long_bfloat16_sum_keeps_its_small_terms():
    x = jnp.ones(4096, jnp.bfloat16)
    assert fvjp.l1_loss(x, jnp.zeros_like(x), reduction="sum") == 4096


def test_a_column_of_predictions_is_not_compared_with_a_row_of_targets():
    with pytest.raises(ValueError, match=r"shape \(3, 1\) and target of shape \(3,\)"):
        fvjp.mse_loss(np.ones((3, 1)), np.zeros(3))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: fvjp.mse_loss(half, half, reduction="batchmean"), "mse_loss: reduction must be"),
        (lambda: fvjp.l1_loss(half, half, weight=half[0]), "weight must have input's shape"),
        (lambda: fvjp.smooth_l1_loss(half, half, beta=-1), "beta must not be negative"),
        (lambda: fvjp.huber_loss(half, half, delta=0), "delta must be positive"),
        (lambda: fvjp.binary_cross_entropy(3 * half, half), "input must be between 0 and 1"),
        (lambda: fvjp.binary_cross_entropy(half, -half), "target must be between 0 and 1"),
        (lambda: fvjp.binary_cross_entropy(half, half[0]), "target must have input's shape"),
        (
            lambda: fvjp.binary_cross_entropy_with_logits(half, half, pos_weight=half[:, 0]),
            r"pos_weight of shape \(2,\) does not broadcast",
        ),
        (lambda: fvjp.kl_div(half, half.T), "kl_div: input of shape .* do not broadcast"),
    ],
)
def test_bad_input_is_refused(call, message):
    with pytest.raises(ValueError, match=message):
        call()
