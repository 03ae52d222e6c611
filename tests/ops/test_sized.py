"""Ops whose shape depends on values: `size=` under `jit`, and a size that is too small."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_array_equal

import fvjp
from fvjp import tensor as T

NA = -(2**31)
X = np.array([[3, 0, 3], [0, 1, 3], [3, 0, 3]], np.float32)
SIZED = {
    "nonzero": (lambda x, **o: x.nonzero(**o), 6, jnp.argwhere),
    "as_tuple": (lambda x, **o: x.nonzero(as_tuple=True, **o), 6, jnp.nonzero),
    "masked_select": (
        lambda x, **o: x.masked_select(x > 2, **o),
        5,
        lambda x, **o: jnp.extract(x > 2, x, **o),
    ),
    "unique": (
        lambda x, **o: x.unique(True, True, True, **o),
        3,
        lambda x, **o: jnp.unique(x, False, True, True, **o),
    ),
    "rows": (lambda x, **o: x.unique(dim=0, **o), 2, lambda x, **o: jnp.unique(x, axis=0, **o)),
    "bincount": (
        lambda x, **o: x.long().ravel().bincount(**o),
        4,
        lambda x, size: jnp.bincount(x.astype(int).ravel(), length=size),
    ),
}


@pytest.mark.parametrize("name", SIZED)
def test_size_pads_as_in_jax(name):
    function, needed, in_jax = SIZED[name]
    options = {"size": needed + 2} | ({"fill_value": -7} if name in ("nonzero", "rows") else {})
    expected = jax.tree.leaves(jax.jit(lambda x: in_jax(x, **options))(X))
    for found in (function(T(X), **options), jax.jit(lambda x: function(x, **options))(T(X))):
        for got, want in zip(jax.tree.leaves(found), expected, strict=True):
            assert_array_equal(got, want, strict=True)


@pytest.mark.parametrize("name", SIZED)
def test_a_size_that_is_missing_or_too_small_is_never_a_truncation(name):
    function, needed, _ = SIZED[name]
    with pytest.raises(TypeError, match="give size="):
        jax.jit(function)(T(X))
    with pytest.raises(ValueError, match=f"too small: {needed} are needed"):
        function(T(X), size=needed - 1)
    found = jax.tree.leaves(jax.jit(lambda x: function(x, size=needed - 1))(T(X)))
    assert all((np.isnan(y) | (y == NA)).all() for y in map(np.asarray, (found[0], found[-1])))


def test_a_small_size_stops_a_result_without_nan_and_checked_names_it(x64):
    with pytest.raises((jax.errors.JaxRuntimeError, ValueError), match="size is 1, which is too"):
        jax.jit(lambda x: x.nonzero(size=1))(T([1, 1])).tolist()
    with pytest.raises(ValueError, match=r"unique at .*size is 1, which is too small"):
        fvjp.checked(jax.jit(lambda x: x.unique(size=1)))(T([1, 2]))


def test_a_sized_op_maps_and_has_gradients():
    def loss(x):
        kept = x.masked_select(x > 0, size=2, fill_value=5.0)
        return (kept * T([2.0, 3.0])).sum() + 10 * x.unique_consecutive(size=3)[1]

    values, grads = jax.vmap(fvjp.value_and_grad(loss))(T([[0.0, 4, 1], [0, 0, 7], [1, 1, 1]]))
    assert_array_equal(values, [51, 99, np.nan])
    assert_array_equal(grads, [[0, 12, 3], [0, 0, 12], [np.nan, np.nan, np.nan]])


def test_known_values_need_no_size_under_jit_or_grad():
    assert jax.jit(lambda y: y + fvjp.unique(X) + fvjp.nonzero(X).sum())(0).tolist() == [13, 14, 16]
    assert fvjp.grad(lambda x: x.unique().sum())(T([2.0, 1, 2])).tolist() == [1, 1, 0]


def test_minlength_is_the_number_of_bins_under_jit():
    count = jax.jit(lambda x: x.bincount(minlength=3))
    assert count(T([2, 0, 2])).tolist() == [1, 0, 2]
    assert count(T([3, 0, 2])).tolist() == count(T([-1, 0, 2])).tolist() == [NA] * 3


def test_a_source_that_is_too_short_for_the_mask_is_refused_or_nan():
    def scatter(mask):
        return fvjp.zeros(2, 2).masked_scatter(mask, T([1.0, 2.0, 3.0]))

    assert jax.jit(scatter)(T([False, True])).tolist() == [[0, 1], [0, 2]]
    assert np.isnan(jax.jit(scatter)(T([True, True])).numpy()).all()
    with pytest.raises(ValueError, match="source is 3, which is too small: 4 are needed"):
        scatter(T([True, True]))


def test_empty_0_d_and_nan_inputs_are_as_in_pytorch():
    torch = pytest.importorskip("torch")
    for x in (np.float32(2), np.zeros((0, 2), "f4"), np.float32([np.nan, 0, np.nan, -0.0, -1])):
        for call in ("x.nonzero()", "x.unique(True, True, True)", "x.masked_select(x != 0)"):
            found, expected = (eval(call, {"x": make(x)}) for make in (T, torch.tensor))
            for got, want in zip(jax.tree.leaves(found), jax.tree.leaves(expected), strict=True):
                assert got.shape == want.shape
                assert_array_equal(got, want)
