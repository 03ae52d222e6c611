import jax
import jax.numpy as jnp
import numpy as np
import pytest

import fvjp


def test_the_padding_row_keeps_its_value_and_gets_exactly_no_gradient():
    weight = jnp.array([[jnp.inf, 1], [2, 3]])
    y, pullback = jax.vjp(lambda w: fvjp.embedding(jnp.array([0, 1, 1]), w, padding_idx=0), weight)
    (grad,) = pullback(jnp.array([[jnp.nan, 1], [1, 2], [3, 4]]))
    assert (y.tolist(), grad.tolist()) == ([[np.inf, 1], [2, 3], [2, 3]], [[0, 0], [4, 6]])


def test_max_norm_shrinks_rows_whose_squares_overflow_and_leaves_zeros():
    weight = jnp.array([[3e30, 4e30], [0, 0], [0.3, 0.4]])
    rows = fvjp.embedding(jnp.arange(3), weight, max_norm=1.0)
    np.testing.assert_allclose(rows, [[0.6, 0.8], [0, 0], [0.3, 0.4]], 1e-6)


def test_padding_idx_must_name_a_row():
    with pytest.raises(IndexError, match="padding_idx 2 is out of range"):
        fvjp.embedding(jnp.array([0]), jnp.ones((2, 2)), padding_idx=2)


def test_one_hot_never_passes_a_bad_class_for_a_plausible_one():
    classes = jnp.array([1, 2, -1])
    with pytest.raises(IndexError, match="class 2 is out of range"):
        fvjp.one_hot(classes, 2)
    lowest = [np.iinfo(np.int32).min] * 2
    assert jax.jit(lambda c: fvjp.one_hot(c, 2))(classes).tolist() == [[0, 1], lowest, lowest]


def test_one_hot_under_jit_asks_for_the_number_of_classes():
    with pytest.raises(TypeError, match="give num_classes"):
        jax.jit(fvjp.one_hot)(jnp.array([1]))
