import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes

import fvjp
from tests.oracles import assert_same, jax_results, oracle, to_torch, torch_results

REDUCTIONS = ["sum", "prod", "mean", "amax", "amin"]


@pytest.mark.parametrize("reduce", [None, *REDUCTIONS])
@settings(max_examples=6)
@given(array_shapes(max_dims=3, max_side=3), st.integers(0, 999), st.booleans())
def test_scatters_onto_ties_and_zeros_are_pytorchs(reduce, x64, shape, seed, include_self):
    rng = np.random.default_rng(seed)
    dim = int(rng.integers(len(shape)))
    reach = [rng.integers(1, 7 if d == dim else size + 1) for d, size in enumerate(shape)]
    index = rng.integers(shape[dim], size=reach)
    arrays = [rng.integers(-2, 3, size).astype(float) for size in (shape, np.add(reach, 1))]
    name = "scatter_reduce" if reduce else "scatter"
    options = {"reduce": reduce, "include_self": include_self} if reduce else {}
    ours = jax_results(lambda x, src: getattr(fvjp, name)(x, dim, index, src, **options))
    want = torch_results(lambda x, s: oracle(name)(x, dim, to_torch(index), s, **options), arrays)
    assert_same(ours(arrays), want)


@pytest.mark.parametrize("dtype", [np.int8, np.bool_])
@pytest.mark.parametrize("reduce", ["sum", "prod", "amax", "amin"])
def test_integers_and_bools_reduce_as_in_pytorch(reduce, dtype):
    x, src, index = np.array([0, -3, 1], dtype), np.array([-2, 5, 0], dtype), np.array([0, 0, 2])
    want = to_torch(x).scatter_reduce(0, to_torch(index), to_torch(src), reduce, include_self=False)
    got = fvjp.scatter_reduce(x, 0, index, src, reduce, include_self=False)
    np.testing.assert_array_equal(got, want.numpy(), strict=True)


@pytest.mark.parametrize(
    "write",
    [lambda x, i, src: fvjp.scatter(x, 0, i, src), lambda x, i, src: fvjp.index_put(x, [i], src)],
)
def test_the_last_write_stays_and_alone_gets_the_gradient(write):
    index = jnp.array([1, 1, 0, 1])
    y, pullback = jax.vjp(lambda x, src: write(x, index, src), jnp.zeros(3), jnp.arange(4.0))
    to_x, to_src = pullback(jnp.array([2.0, 3, 5]))
    assert (y.tolist(), to_x.tolist(), to_src.tolist()) == ([2, 3, 0], [0, 0, 5], [0, 0, 2, 3])


def reduced(src, reduce):
    index = jnp.zeros(len(src), int)
    return fvjp.scatter_reduce(jnp.ones(1), 0, index, src, reduce, include_self=False)[0]


@pytest.mark.parametrize(("value"), [1.0, 0.0, -np.inf])
def test_an_entry_that_is_left_out_takes_no_share_of_a_tie(value):
    np.testing.assert_allclose(jax.grad(reduced)(jnp.full(3, value), "amax"), 1 / 3)


def test_nan_wins_a_maximum_and_its_gradient():
    value, grad = jax.value_and_grad(reduced)(jnp.array([3, jnp.nan, jnp.inf]), "amax")
    assert np.isnan(value)
    assert grad.tolist() == [0, 1, 0]


def test_a_product_of_two_zeros_has_its_second_derivative():
    hessian = jax.jit(jax.hessian(lambda src: reduced(src, "prod")))(jnp.array([0.0, 3, 0]))
    np.testing.assert_array_equal(hessian, [[0, 0, 3], [0, 0, 0], [3, 0, 0]])


def test_a_product_that_underflows_keeps_its_gradient():
    grad = jax.jit(jax.grad(lambda src: reduced(src, "prod")))(jnp.array([1e-30, 1e-20]))
    np.testing.assert_allclose(grad, [1e-20, 1e-30], 1e-6)


def test_half_precision_sums_and_means_accumulate_in_float32():
    index = jnp.zeros(1024, int)
    ones, large = jnp.ones(1024, jnp.bfloat16), jnp.full(1024, 60000, jnp.float16)
    assert fvjp.scatter_add(0 * ones[:1], 0, index, ones).item() == 1024
    assert fvjp.index_add(0 * ones[:1], 0, index, ones).item() == 1024
    assert fvjp.scatter_reduce(large[:1], 0, index, large, "mean").item() == 60000


X, INDEX = np.ones((2, 3), np.float32), np.zeros((2, 2), np.int32)


@pytest.mark.parametrize(
    ("name", "args", "error", "cause"),
    [
        ("scatter", (X, 1, INDEX), TypeError, "either src or value"),
        ("scatter", (X, 1, INDEX, X[:1]), ValueError, "larger than src"),
        ("scatter", (X, 1, X, X), TypeError, "must hold integers"),
        ("scatter_add", (X[:1], 1, INDEX, X), ValueError, "larger than input"),
        ("scatter_add", (X, 1, INDEX, INDEX), TypeError, "one dtype"),
        ("scatter_reduce", (X, 1, INDEX, X, "max"), ValueError, "reduce must be"),
        ("index_add", (X, 1, INDEX[0], X), ValueError, r"source must have shape \(2, 2\)"),
        ("index_put", (X, [INDEX] * 3, X), IndexError, "for 3 dims"),
        ("index_put", (X, [INDEX[0]], X.T), ValueError, "do not broadcast"),
    ],
)
def test_bad_input_is_refused_in_the_users_terms(name, args, error, cause):
    with pytest.raises(error, match=f"^{name}: .*{cause}"):
        getattr(fvjp, name)(*args)
