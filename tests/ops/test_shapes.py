import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes

import fvjp
from fvjp._core import OPS
from tests.oracles import assert_same, jax_results, oracle, torch_results

X = np.ones((2, 3), np.float32)
EMPTY = np.ones((0, 3), np.float32)
SCALAR = np.ones((), np.float32)


@pytest.mark.parametrize(
    ("name", "args", "error", "cause"),
    [
        ("reshape", (X, (-1, -1)), ValueError, "only one size"),
        ("reshape", (X, (-2, -3)), ValueError, "negative"),
        ("reshape", (X, (4, -1)), ValueError, r"6 elements of input of shape \(2, 3\)"),
        ("reshape", (EMPTY, (0, -1)), ValueError, "beside a size of 0"),
        ("view", (X, (2.0, 3)), TypeError, "size must be"),
        ("flatten", (X, 1, 0), ValueError, "comes after"),
        ("unflatten", (X, 1, (2, 2)), ValueError, "3 elements of dim 1"),
        ("squeeze", (X, 0), ValueError, "has size 2, not 1"),
        ("unsqueeze", (X, 3), IndexError, "dim 3 is out of range"),
        ("unsqueeze", (X, (0, -4)), ValueError, "twice"),
        ("permute", (X, (0,)), ValueError, "each dim"),
        ("mT", (X[0],), ValueError, "matrix"),
        ("roll", (X, (1, 2), 0), ValueError, "one shift for each"),
        ("expand", (X, (2, 4)), ValueError, "does not broadcast"),
        ("expand", (X, (-1, 2, 3)), ValueError, "does not broadcast"),
        ("repeat", (X, (2,)), ValueError, "every dim"),
        ("tile", (X, (-1,)), ValueError, "negative"),
        ("repeat_interleave", (X, -1), ValueError, "negative"),
        ("repeat_interleave", (X, np.array([1, 2]), 1), ValueError, "2 repeats for 3"),
        ("repeat_interleave", (X, np.array([1.0, 2]), 0), TypeError, "integers"),
        ("cat", ([],), ValueError, "empty"),
        ("cat", ([SCALAR, SCALAR],), ValueError, "0-d"),
        ("cat", ([X, X.T],), ValueError, r"\(2, 3\) and \(3, 2\)"),
        ("stack", ([X, X.T],), ValueError, "one shape"),
        ("split", (X, [1, 1], 1), ValueError, "add up to 3"),
        ("split", (X, 0), ValueError, "positive"),
        ("chunk", (X, 0), ValueError, "positive"),
        ("unbind", (SCALAR,), IndexError, "0-d"),
        ("diagonal", (X, 0, 1, -1), ValueError, "different"),
        ("triu", (X[0],), ValueError, "at least 2 dims"),
        ("pixel_shuffle", (X[None], 2), ValueError, "multiple"),
        ("pixel_unshuffle", (X[None], 2), ValueError, "multiples"),
        ("where", (X, X, X), TypeError, "boolean"),
        ("where", (X > 0, X, X.T), ValueError, "do not broadcast"),
        ("masked_fill", (X.astype(np.float16), X > 0, -1e9), ValueError, "does not fit float16"),
    ],
)
def test_bad_input_is_refused_in_the_users_terms(name, args, error, cause):
    with pytest.raises(error, match=f"^{name}: .*{cause}"):
        (OPS.get(name) or OPS[f"Tensor.{name}"])(*args)


DIM, COUNT = st.integers(-3, 2), st.integers(0, 3)
OPTIONS = {
    "flatten": st.tuples(DIM, DIM),
    "movedim": st.tuples(DIM, DIM),
    "roll": st.tuples(st.integers(-5, 5), st.integers(-1, 0)),
    "tile": st.tuples(st.lists(COUNT, max_size=4)),
    "repeat_interleave": st.tuples(COUNT, DIM),
    "split": st.tuples(COUNT, DIM),
    "chunk": st.tuples(COUNT, DIM),
    "tensor_split": st.tuples(st.lists(st.integers(-4, 4), max_size=3), DIM),
    "narrow": st.tuples(DIM, st.integers(-3, 3), COUNT),
    "diagonal": st.tuples(st.integers(-4, 4), DIM, DIM),
    "tril": st.tuples(st.integers(-4, 4)),
    "Tensor.unfold": st.tuples(DIM, COUNT, COUNT),
}


@pytest.mark.parametrize("name", OPTIONS)
@given(st.data(), array_shapes(min_dims=0, max_dims=3, min_side=0, max_side=3))
def test_any_shape_and_option_is_computed_or_refused_as_in_pytorch(name, x64, data, shape):
    options = data.draw(OPTIONS[name])
    ours, theirs = OPS[name], oracle(name)
    x = np.random.default_rng(0).standard_normal(shape)
    try:
        want = torch_results(lambda x: theirs(x, *options), [x])
    except (RuntimeError, IndexError):
        with pytest.raises((ValueError, IndexError)):
            ours(x, *options)
    else:
        assert_same(jax_results(lambda x: ours(x, *options))([x]), want)


@pytest.mark.parametrize("dtype", [jnp.float16, jnp.bfloat16])
@pytest.mark.parametrize(
    "copy",
    [
        lambda x: fvjp.broadcast_to(x, (4096,)),
        lambda x: fvjp.tile(x, (4096,)),
        lambda x: fvjp.repeat_interleave(x, np.array([4096])),
        lambda x: fvjp.full((4096,), x[0], dtype=x.dtype).data,
        lambda x: fvjp.where(np.ones(4096, bool), x, 0),
        lambda x: fvjp.pad(x[None], (4000, 95), "replicate"),
        lambda x: fvjp.gather(x, 0, np.zeros(4096, int)),
        lambda x: fvjp.take_along_dim(x[None], np.zeros((4096, 1), int), 1),
        lambda x: fvjp.embedding(np.zeros(4096, int), x[None]),
        lambda x: fvjp.index_put(jnp.zeros(4096, x.dtype), [np.arange(4096)], x),
        lambda x: fvjp.linear(jnp.ones((4096, 1), x.dtype), jnp.ones((1, 1), x.dtype), x),
        lambda x: fvjp.matmul(jnp.ones((4096, 1), x.dtype), x),
    ],
)
def test_half_precision_gradients_accumulate_in_float32(copy, dtype):
    y, pullback = jax.vjp(copy, jnp.ones(1, dtype))
    (grad,) = pullback(jnp.ones_like(y))
    assert (y.dtype, grad.dtype, grad.item()) == (dtype, dtype, 4096)


@pytest.mark.parametrize("cut", [lambda x: fvjp.split(x, 1), fvjp.unbind])
def test_the_backward_of_many_pieces_is_one_concatenation(cut):
    def loss(x):
        pieces = cut(x)
        return pieces[1].sum() + 2 * pieces[6].sum()

    x = jnp.ones((8, 2))
    program = jax.jit(jax.grad(loss)).lower(x).as_text()
    assert (program.count("stablehlo.concatenate"), program.count("stablehlo.pad")) == (1, 0)
    np.testing.assert_array_equal(jax.grad(loss)(x)[:, 0], [0, 1, 0, 0, 0, 0, 2, 0])


@pytest.mark.parametrize(
    "hide",
    [
        fvjp.tril,
        lambda x: fvjp.diag_embed(fvjp.diagonal(x)),
        lambda x: fvjp.where(np.eye(2, dtype=bool), x, 0),
        lambda x: fvjp.masked_fill(x, ~np.eye(2, dtype=bool), 0),
    ],
)
def test_a_hidden_nan_reaches_neither_the_value_nor_the_gradient(hide):
    x = jnp.array([[1, jnp.nan], [0, jnp.inf]])
    y, pullback = jax.vjp(hide, x)
    np.testing.assert_array_equal([y, *pullback(x)], [[[1, 0], [0, np.inf]]] * 2)


def test_joining_promotes_as_pytorch_does():
    halves, integers = jnp.ones(2, jnp.float16), jnp.ones(2, jnp.int32)
    assert fvjp.cat([integers, halves]).dtype == jnp.float16
    assert fvjp.stack([halves, halves.astype(jnp.bfloat16)]).dtype == jnp.float32
    assert fvjp.where(integers > 0, halves, 1e-3).dtype == jnp.float16
    assert fvjp.where(integers > 0, integers, 0.5).dtype == jnp.float32


def test_traced_repeats_need_an_output_size_that_is_their_sum():
    x, repeats = jnp.array([1.0, 2.0]), jnp.array([1, 2])
    with pytest.raises(TypeError, match="give output_size"):
        jax.jit(fvjp.repeat_interleave)(x, repeats)
    repeat = jax.jit(lambda repeats: fvjp.repeat_interleave(x, repeats, output_size=3))
    np.testing.assert_array_equal(repeat(repeats), [1, 2, 2])
    assert np.isnan(repeat(repeats + 1)).all()
    assert np.isnan(repeat(jnp.array([4, -1]))).all()
