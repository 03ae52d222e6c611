from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import fvjp


def assert_as_pytorch(name, shape, *options):
    """On ties, infinities and NaN: the values, the indices and the gradient."""
    torch, rng = pytest.importorskip("torch"), np.random.default_rng(0)
    x = rng.choice([-np.inf, 0, 1, np.inf, np.nan], shape, p=[0.5, 0.2, 0.2, 0.05, 0.05])
    x = x.astype(np.float32)
    x[0] = -np.inf
    theirs = torch.tensor(x, requires_grad=True)
    y, index = getattr(torch.nn.functional, name)(theirs, *options, return_indices=True)
    g = rng.integers(1, 9, y.shape).astype(np.float32)
    y.backward(torch.tensor(g))

    @jax.jit
    def ours(x):
        pool = partial(getattr(fvjp, name), return_indices=True)
        y, pull, index = jax.vjp(lambda x: pool(x, *options), x, has_aux=True)
        return y, index, *pull(g)

    for got, want in zip(ours(x), (y.detach(), index, theirs.grad)):
        np.testing.assert_array_equal(got, want.numpy())


@given(st.data(), st.integers(1, 3), st.booleans())
def test_the_winners_are_pytorchs(data, rank, ceil_mode):
    kernel, stride, dilation, room = (
        data.draw(st.tuples(*[st.integers(1, most)] * rank)) for most in (4, 3, 2, 4)
    )
    padding = [data.draw(st.integers(0, k // 2)) for k in kernel]
    sizes = [(k - 1) * d + more for k, d, more in zip(kernel, dilation, room)]
    options = kernel, stride, padding, dilation, ceil_mode
    assert_as_pytorch(f"max_pool{rank}d", (2, 3, *sizes), *options)


def test_large_and_adaptive_windows_have_the_same_winners():
    assert_as_pytorch("max_pool2d", (3, 2, 9, 11), 6, 2, 3)
    assert_as_pytorch("adaptive_max_pool2d", (3, 2, 7, 5), (3, 6))


def test_a_window_of_padding_alone_is_minus_infinity_and_has_no_gradient():
    y, pull = jax.vjp(lambda x: fvjp.max_pool1d(x, 2, 1, 1, 3), jnp.ones((1, 1, 2)))
    np.testing.assert_array_equal(y, [[[-np.inf]]])
    np.testing.assert_array_equal(pull(jnp.ones_like(y))[0], 0)


@pytest.mark.parametrize("kernel", [2, 8])
def test_a_nan_survives_a_large_pool_that_is_summed(kernel):
    x = jnp.ones((4, 8, 64, 64)).at[1, 2, 3, 4].set(jnp.nan)
    assert jnp.isnan(jax.jit(lambda x: fvjp.max_pool2d(x, kernel).sum())(x))


def test_the_backward_saves_one_byte_a_window():
    y, pull = jax.vjp(lambda x: fvjp.max_pool2d(x, 3, 2, 1), jnp.ones((2, 3, 8, 8)))
    assert sum(saved.nbytes for saved in jax.tree.leaves(pull)) == y.size


@pytest.mark.parametrize(
    ("options", "message"),
    [((2, 2, 2), "at most half"), ((5,), "does not fit"), ((2, 0), "stride must be positive")],
)
def test_bad_windows_are_refused(options, message):
    with pytest.raises(ValueError, match=message):
        fvjp.max_pool2d(jnp.ones((2, 4, 5)), *options)
