import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import fvjp
from fvjp._ops.indexing.subscripts import __getitem__ as getitem
from tests.oracles import assert_same, jax_results, to_torch, torch_results

X = np.random.default_rng(0).standard_normal((3, 3, 3, 3))
BOUND = st.none() | st.integers(-4, 4)
ITEM = st.one_of(
    st.integers(-3, 2),
    st.builds(slice, BOUND, BOUND, st.none() | st.integers(1, 3)),
    st.sampled_from([None, ..., True, slice(None), [2, -3], [True, False, True]]),
    st.sampled_from(
        [np.array(1), np.array([[0], [-1], [0]]), np.array([1, 1]), np.diag([True, False, True])]
    ),
)


@settings(max_examples=80)
@given(st.lists(ITEM, max_size=4).filter(lambda items: sum(i is ... for i in items) < 2))
def test_any_subscript_is_pytorchs(x64, items):
    theirs = tuple(to_torch(item) if isinstance(item, np.ndarray) else item for item in items)
    try:
        want = torch_results(lambda x: x[theirs], [X])
    except IndexError:
        with pytest.raises(IndexError):
            getitem(X, tuple(items))
        return
    np.testing.assert_array_equal(getitem(X, tuple(items)), want[0][0], strict=True)

    def with_traced_indices(x):
        key = [jnp.array(i) + 0 if getattr(i, "dtype", None) == np.int64 else i for i in items]
        return getitem(x, tuple(key))

    assert_same(jax_results(with_traced_indices)([X]), want)


def test_a_list_of_numbers_indexes_one_dim_and_a_tuple_several():
    np.testing.assert_array_equal(getitem(X, [0, 1]), X[:2].astype(np.float32))
    np.testing.assert_array_equal(getitem(X, (0, 1)), X[0, 1].astype(np.float32))
    assert getitem(X, []).shape == (0, 3, 3, 3)


def test_tensors_serve_as_indices_and_bounds():
    x, one = fvjp.tensor([10.0, 11.0, 12.0]), fvjp.tensor(1)
    assert (x[one].item(), x[one:].tolist(), x[x > 10.5].tolist()) == (11, [11, 12], [11, 12])
    assert x[fvjp.tensor([2, 0])].tolist() == [12, 10]


def test_a_mask_works_under_grad_and_names_its_fixed_form_under_jit():
    def loss(x):
        return fvjp.sum(x[x > 0] ** 2)

    x = fvjp.tensor([-1.0, 2.0, 3.0])
    assert fvjp.grad(loss)(x).tolist() == [0, 4, 6]
    with pytest.raises(TypeError, match=r"use `where\(mask, x, 0\)`"):
        jax.jit(loss)(x)


def test_a_traced_start_narrows_and_a_traced_slice_says_so():
    x = jnp.arange(5.0)
    narrow = jax.jit(lambda start: fvjp.narrow(x, 0, start, 2))
    assert (narrow(1).tolist(), narrow(-2).tolist()) == ([1, 2], [3, 4])
    with pytest.raises(TypeError, match="use `narrow"):
        jax.jit(lambda start: getitem(x, slice(start, start + 2)))(1)


def test_slicing_batches_in_a_loop_compiles_once(caplog):
    data = jnp.arange(41.0)
    getitem(data, slice(1, 5))
    with jax.log_compiles():
        batches = [getitem(data, slice(start, start + 4)) for start in range(0, 40, 4)]
    assert not caplog.records
    np.testing.assert_array_equal(np.concatenate(batches), np.arange(40))


@pytest.mark.parametrize(
    ("key", "error", "cause"),
    [
        (3, IndexError, "index 3 is out of range for dim 0 of size 3"),
        ((0,) * 5, IndexError, "too many indices"),
        ((..., 0, ...), IndexError, "one ellipsis"),
        (np.ones(2, bool), IndexError, r"mask of shape \(2,\)"),
        (([0, 1], [0, 1, 2]), IndexError, "do not broadcast"),
        (slice(None, None, -1), ValueError, "use flip"),
        (1.0, TypeError, "not float"),
        (np.ones(2), TypeError, "not float64"),
    ],
)
def test_a_bad_subscript_is_refused(key, error, cause):
    with pytest.raises(error, match=cause):
        getitem(X, key)
