"""What dropout draws, and what it asks of its key."""

import jax
import numpy as np
import pytest

import fvjp

KEY = jax.random.key(0)
ones = np.ones((40, 50, 3, 2), np.float32)


def test_a_share_p_is_dropped_and_the_rest_is_scaled():
    y, pullback = jax.vjp(lambda x: fvjp.dropout(x, 0.2, key=KEY), ones)
    assert set(np.unique(y)) == {0, 1.25}
    assert np.mean(y == 0) == pytest.approx(0.2, abs=0.015)
    np.testing.assert_array_equal(pullback(ones)[0], y)
    assert [saved.dtype for saved in jax.tree.leaves(pullback) if saved.ndim] == [bool]


def test_dropout2d_drops_whole_channels():
    y = fvjp.dropout2d(ones, 0.2, key=KEY)
    np.testing.assert_array_equal(y.min((2, 3)), y.max((2, 3)))
    assert np.mean(y == 0) == pytest.approx(0.2, abs=0.03)


def test_the_key_alone_decides_the_mask():
    y = fvjp.dropout(ones, key=KEY)
    assert (y != fvjp.dropout(ones, key=jax.random.key(1))).any()
    np.testing.assert_array_equal(fvjp.dropout(ones, key=jax.random.PRNGKey(0)), y)
    with jax.enable_x64():
        np.testing.assert_array_equal(fvjp.dropout(ones.astype(np.float64), key=KEY), y)


def test_no_key_is_needed_where_nothing_is_dropped():
    np.testing.assert_array_equal(fvjp.dropout(ones, training=False), ones)
    np.testing.assert_array_equal(fvjp.dropout(ones, 0.0), ones)


def test_a_dropped_nan_is_not_hidden():
    assert np.isnan(fvjp.dropout(ones * np.nan, key=KEY)).all()


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: fvjp.dropout(ones), ValueError, "needs a random key while training"),
        (lambda: fvjp.dropout(ones, key=3), TypeError, "key must be one random key"),
        (lambda: fvjp.dropout(ones, key=jax.random.split(KEY)), TypeError, "one random key"),
        (lambda: fvjp.dropout(ones, 1.5, training=False), ValueError, "between 0 and 1"),
        (lambda: fvjp.dropout2d(np.ones(3), key=KEY), ValueError, "a batch and a channel dim"),
    ],
)
def test_bad_input_is_refused(call, error, message):
    with pytest.raises(error, match=message):
        call()
