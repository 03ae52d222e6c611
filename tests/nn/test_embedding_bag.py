"""`embedding_bag`: what it saves, its options, and bad indices and offsets."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import fvjp

TABLE = np.float32([[3, 4], [1, 0], [0, -2]])
INDEX, OFFSETS = np.int32([0, 1, 1, 2, 0]), np.int32([0, 3])


def value_and_gradient(table=TABLE, index=INDEX, offsets=OFFSETS, **options):
    @jax.jit
    def both(table, index, offsets):
        y, pullback = jax.vjp(lambda w: fvjp.embedding_bag(index, w, offsets, **options), table)
        return y, pullback(jnp.ones_like(y))[0]

    return both(table, index, offsets)


@pytest.mark.parametrize(
    "options", [{"mode": "mean"}, {"mode": "max"}, {"mode": "sum"}, {"mode": "sum", "max_norm": 1}]
)
def test_the_gathered_rows_are_not_saved(options):
    table, index = np.ones((8, 64), np.float32), np.zeros((4, 100), np.int32)

    def bags(table, scales):
        weights = scales if options["mode"] == "sum" else None
        return fvjp.embedding_bag(index, table, per_sample_weights=weights, **options)

    saved = jax.eval_shape(lambda *xs: jax.vjp(bags, *xs)[1], table, np.float32(index))
    assert sum(x.size for x in jax.tree.leaves(saved)) < index.size * table.shape[1] / 6


def test_max_norm_shrinks_the_rows_and_frequency_their_gradients():
    y, grad = value_and_gradient(mode="sum", max_norm=2.5, scale_grad_by_freq=True)
    assert_allclose(y, [[3.5, 2], [1.5, 0]], atol=1e-6)
    assert_array_equal(grad, np.ones((3, 2)))


@pytest.mark.parametrize("mode", ["mean", "max"])
def test_padding_and_indices_after_the_last_offset_are_not_read(mode):
    table = np.float32([[np.nan, np.inf], [1, -3], [np.nan, np.nan]])
    y, grad = value_and_gradient(table, mode=mode, include_last_offset=True, padding_idx=0)
    assert_array_equal(y, [[1, -3]])
    assert_array_equal(grad, [[0, 0], [1, 1], [0, 0]])


def test_a_nan_wins_a_maximum_wherever_it_stands():
    y, _ = value_and_gradient(np.float32([[3, -np.inf], [np.nan, -np.inf], [0, 1]]), mode="max")
    assert_array_equal(y, [[np.nan, -np.inf], [3, 1]])


def test_half_precision_accumulates_in_float32():
    table, index = jnp.ones((1, 2), jnp.bfloat16), np.zeros(1024, np.int32)
    assert_array_equal(np.float32(value_and_gradient(table, index, OFFSETS[:1], mode="sum")), 1024)


@pytest.mark.parametrize("mode", ["sum", "max"])
def test_under_jit_a_bad_index_spoils_its_bag_and_bad_offsets_all(mode):
    y, grad = value_and_gradient(index=np.int32([0, 1, 1, -1, 0]), mode=mode)
    assert np.isnan(y).tolist() == [[False] * 2, [True] * 2] and np.isnan(grad).any()
    assert np.isnan(value_and_gradient(offsets=np.int32([1, 3]), mode=mode)[0]).all()


@pytest.mark.parametrize(
    ("args", "options", "error", "message"),
    [
        ((INDEX + 1, TABLE, OFFSETS), {}, IndexError, "index 3 is out of range"),
        ((INDEX, TABLE, np.int32([0, 3, 2])), {}, ValueError, "never fall"),
        ((INDEX, TABLE, np.int32([0, 6])), {}, ValueError, "within the 5 indices"),
        ((INDEX, TABLE), {}, ValueError, "vector of offsets"),
        ((INDEX[None], TABLE), {"per_sample_weights": np.float32([INDEX])}, ValueError, "sum"),
    ],
)
def test_bad_input_is_refused(args, options, error, message):
    with pytest.raises(error, match=f"^embedding_bag: .*{message}"):
        fvjp.embedding_bag(*args, **options)
