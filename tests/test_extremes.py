"""Reductions, norms, softmax and losses in float32 on hard inputs, against PyTorch in float64.

Each runs on a few rows and on enough of them to take the tuned paths.
"""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import fvjp
from tests.oracles import jax_results, oracle, torch, torch_results

WIDTH = 37
SIZES = pytest.mark.parametrize("rows", [3, 1001])


class InPyTorch:
    def __getattr__(self, name):
        return oracle(name)


def noise(rows, seed=0):
    return np.random.default_rng(seed).standard_normal((rows, WIDTH))


def one_hard_row(x, row):
    """One row is enough to send a whole call down the careful path."""
    x[1] = row
    return x


@functools.cache
def compiled(call):
    return jax_results(functools.partial(call, fvjp))


def assert_accurate(call, *arrays, tolerance=2e-5):
    """Each row is right relative to its own largest entry."""
    arrays = [x.astype(np.float32) for x in arrays]
    got = compiled(call)(arrays)
    want = torch_results(functools.partial(call, InPyTorch()), [x.astype(float) for x in arrays])
    for a, b in zip(*map(jax.tree.leaves, (got, want)), strict=True):
        finite = np.where(np.isfinite(b), np.abs(b), 0)
        size = finite if b.ndim < 2 else finite.max(-1, keepdims=True)
        unit = np.maximum(size, 1e-36)
        np.testing.assert_allclose(a / unit, b / unit, rtol=0, atol=tolerance)


SHIFT_FREE = {
    "var": lambda lib, x: lib.var(x, 1),
    "std": lambda lib, x: lib.std(x, 1),
    "layer_norm": lambda lib, x: lib.layer_norm(x, (WIDTH,)),
    "layer_norm of a batch": lambda lib, x: lib.layer_norm(lib.stack([x] * 4), (WIDTH,))[1],
    "group_norm": lambda lib, x: lib.group_norm(x, 1),
    "instance_norm": lambda lib, x: lib.instance_norm(x[None])[0],
    "batch_norm": lambda lib, x: lib.batch_norm(x.T, None, None, training=True).T,
    "softmax": lambda lib, x: lib.softmax(x, 1),
    "log_softmax": lambda lib, x: lib.log_softmax(x, 1),
    "logsumexp": lambda lib, x: lib.logsumexp(x, 1),
    "logcumsumexp": lambda lib, x: lib.logcumsumexp(x, 1),
}
SCALE_FREE = {
    **{name: call for name, call in SHIFT_FREE.items() if name == "std" or "norm" in name},
    "rms_norm": lambda lib, x: lib.rms_norm(x, (WIDTH,), eps=0.0),
    "vector_norm": lambda lib, x: lib.vector_norm(x, dim=1),
    "vector_norm 3": lambda lib, x: lib.vector_norm(x, 3, 1),
    "vector_norm -2": lambda lib, x: lib.vector_norm(x, -2, 1),
    "normalize": lambda lib, x: lib.normalize(x, eps=0.0),
    "cdist": lambda lib, x: lib.cdist(x[:, None], x[:, None] * -0.5, 2, NO_PRODUCT)[:, 0, 0],
}
NO_PRODUCT = "donot_use_mm_for_euclid_dist"


@SIZES
@pytest.mark.parametrize("call", SHIFT_FREE.values(), ids=SHIFT_FREE)
def test_a_large_mean_costs_no_accuracy(call, rows):
    x = noise(rows)
    for offset in (0, 7, 3e3, -2e5):
        assert_accurate(call, one_hard_row(x.copy(), x[1] + offset))


@SIZES
@pytest.mark.parametrize("call", SCALE_FREE.values(), ids=SCALE_FREE)
def test_huge_and_tiny_entries_neither_overflow_nor_vanish(call, rows):
    x = noise(rows)
    for scale in (1, 1e30, 1e-30):
        assert_accurate(call, one_hard_row(x.copy(), x[1] * scale))


@SIZES
def test_a_mean_fits_where_its_sum_does_not(rows):
    assert_accurate(lambda lib, x: lib.mean(x + 5, 1), one_hard_row(noise(rows), 2e38))
    assert_accurate(lambda lib, x: lib.nanmean(x + 5, 1), one_hard_row(noise(rows), 2e38))


@SIZES
@pytest.mark.parametrize("value", [0.1, -3e30])
def test_constant_data_has_no_spread_and_no_gradient(rows, value):
    x = one_hard_row(noise(rows), value).astype("float32")
    (y,), (dx,) = compiled(SHIFT_FREE["std"])([x])
    assert y[1] == 0 and not dx[1].any()
    assert not fvjp.layer_norm(x, WIDTH)[1].any()


def labels(lib, x):
    first = np.zeros(len(x), int)
    return first if lib is fvjp else torch.tensor(first)


def attention(lib, x):
    """Attention whose scores are `x`."""
    eye = np.eye(WIDTH, dtype="float32") if lib is fvjp else torch.eye(WIDTH).double()
    heads = lib.broadcast_to(x, (15, *x.shape))  # With many rows, more scores than one block has.
    return lib.scaled_dot_product_attention(heads, eye, eye, scale=1.0)[-1]


OF_LOGITS = {
    "softmax": SHIFT_FREE["softmax"],
    "attention": attention,
    "log_softmax of the winner": lambda lib, x: lib.log_softmax(x, 1)[:, 0],
    "cross_entropy": lambda lib, x: lib.cross_entropy(x, labels(lib, x), reduction="none"),
    "logsumexp": SHIFT_FREE["logsumexp"],
}


@SIZES
@pytest.mark.parametrize("call", OF_LOGITS.values(), ids=OF_LOGITS)
def test_saturated_and_masked_logits_keep_their_small_gradients(call, rows):
    x = noise(rows)
    for gap in (8, 22):
        assert_accurate(call, one_hard_row(x.copy(), [0, *(x[1, 1:] - gap)]), tolerance=5e-5)
    if call is not attention:  # Whose product with the identity would turn -inf into NaN.
        assert_accurate(call, one_hard_row(x.copy(), np.where(np.arange(WIDTH) % 2, -np.inf, x[1])))


def test_what_is_wholly_masked_sends_back_zeros():
    masked = jnp.full((2, 3), -jnp.inf)
    assert not jax.grad(lambda x: fvjp.logsumexp(x, 1).sum())(masked).any()
    assert not jax.grad(lambda x: fvjp.cross_entropy(x, np.array([-100, -100])))(masked).any()
    value, grad = jax.value_and_grad(fvjp.cross_entropy)(
        jnp.array([0, -jnp.inf, 0]), jnp.array([0.5, 0, 0.5])
    )
    np.testing.assert_allclose([value, *grad], [np.log(2), 0, 0, 0], 1e-6, 1e-7)
    running = jax.grad(lambda x: fvjp.logcumsumexp(x, 0)[-1])(jnp.array([-jnp.inf, 1.0, 1.0]))
    np.testing.assert_allclose(running, [0, 0.5, 0.5])


def test_an_infinite_entry_or_bound_takes_the_gradient():
    x = jnp.array([[1, jnp.inf, 2], [jnp.inf, jnp.inf, 0]])
    grad = jax.grad(lambda x: fvjp.logsumexp(x, 1).sum())(x)
    np.testing.assert_array_equal(grad, [[0, 1, 0], [0.5, 0.5, 0]])
    for clamp, bound in ((fvjp.clamp_min, jnp.inf), (fvjp.clamp_max, -jnp.inf)):
        assert jax.grad(clamp, (0, 1))(jnp.array(1.0), jnp.array(bound)) == (0, 1)


def test_max_norm_shrinks_huge_and_infinite_rows():
    rows = fvjp.embedding(np.arange(2), jnp.array([[3e30, 4e30], [jnp.inf, 1]]), max_norm=1.0)
    np.testing.assert_allclose(rows, [[0.6, 0.8], [np.nan, 0]], 1e-6)


PRODUCTS = {
    "prod": lambda lib, x: lib.prod(x, 1),
    "cumprod": lambda lib, x: lib.cumprod(x, 1),
}


@SIZES
@pytest.mark.parametrize("call", PRODUCTS.values(), ids=PRODUCTS)
def test_products_are_right_with_zeros_and_large_partial_products(call, rows):
    recovering = [1e-25, 1, 1e18, 1e18], [1e15, 1, 1, 1, 1e-20, 1e-20, 1e20, 1e5]
    for start in ([1], [0], [0, 2, 0], [1e25, 1e-25, 1e-12, 1e12], *recovering):
        x = 1 + noise(rows) / 10
        x[1, : len(start)] = start
        assert_accurate(call, x)


def test_a_product_comes_back_from_beyond_the_range():
    x = jnp.array([1e30, 1e30, 1e-30, 1e-30])
    value, grad = jax.value_and_grad(fvjp.prod)(x)
    np.testing.assert_allclose([value, *grad], [1, 1e-30, 1e-30, 1e30, 1e30], 1e-6)
    np.testing.assert_allclose(fvjp.cumprod(x, 0), [1e30, np.inf, 1e30, 1], 1e-6)


ORDERING = {
    "amax": lambda lib, x: lib.amax(x, 1),
    "min": lambda lib, x: lib.min(x, 1),
    "max over rows": lambda lib, x: lib.max(x.T, 0),
    "sort": lambda lib, x: lib.sort(x, 1, True),
    "topk": lambda lib, x: lib.topk(x, 3),
    "smallest": lambda lib, x: lib.topk(x, 12, largest=False),
    "topk of a long row": lambda lib, x: lib.topk(x.reshape(-1), 7),
    "many of a long row": lambda lib, x: lib.topk(x.reshape(-1), 60),
    "cummax": lambda lib, x: lib.cummax(x, 1),
}


@SIZES
@pytest.mark.parametrize("call", ORDERING.values(), ids=ORDERING)
def test_ties_signed_zeros_infinities_and_nan_are_ordered_as_in_pytorch(call, rows):
    x = np.round(noise(rows) / 2)
    x[0, 5] = x[-1, -1] = x[-1, 3] = np.nan
    x[1, 2:6] = -np.inf, np.inf, np.inf, -np.inf
    assert_accurate(call, x, tolerance=1e-6)


@pytest.mark.parametrize("dtype", [jnp.float16, jnp.bfloat16])
@pytest.mark.parametrize(
    "call",
    [
        lambda lib, x: lib.sum(x / 64),
        lambda lib, x: lib.cumsum(x / 64, 1)[:, -1],
        lambda lib, x: lib.mean(x * 512),
        lambda lib, x: lib.std(x * 512),
        lambda lib, x: lib.normalize(x * 512).sum(),
        lambda lib, x: lib.layer_norm(x * 512, x.shape[1:]),
        lambda lib, x: lib.logsumexp(x, 1),
        lambda lib, x: lib.cross_entropy(x.reshape(-1, 4) * 16, labels(lib, x.reshape(-1, 4))),
    ],
)
def test_long_half_precision_sums_are_rounded_once(call, dtype):
    x = np.random.default_rng(0).uniform(1, 4, (1, 80_000)).astype(dtype)
    got = call(fvjp, fvjp.tensor(x)).numpy()
    want = call(InPyTorch(), torch.tensor(x.astype(float))).numpy()
    assert got.dtype == dtype
    eps = float(jnp.finfo(dtype).eps)
    np.testing.assert_allclose(got.astype(float), want, eps, eps * np.abs(want).max() / 2)


def test_the_shares_of_a_tie_add_up_to_the_whole_gradient():
    def farthest(x):
        return fvjp.cdist(x, jnp.zeros((1, 2)), np.inf).sum()

    def pooled(src):
        index = np.array([0, 0])
        return fvjp.scatter_reduce(jnp.zeros(1), 0, index, src, "amax", include_self=False).sum()

    np.testing.assert_array_equal(jax.grad(farthest)(jnp.array([[3.0, -3]])), [[0.5, -0.5]])
    np.testing.assert_array_equal(jax.grad(pooled)(jnp.array([0.0, -1])), [1, 0])
    assert jax.grad(fvjp.clamp, (0, 1, 2))(0.0, 1.0, 1.0) == (0, 0, 1)


OF_CONSTANTS = {
    "vector_norm": lambda lib, x: lib.vector_norm(x, 2, 1),
    "rms_norm": lambda lib, x: lib.rms_norm(x, (WIDTH,), eps=0.0),
    "cosine_similarity": lambda lib, x: lib.cosine_similarity(x, x.flip(0) + x, eps=0.0),
    "lp_pool1d": lambda lib, x: lib.lp_pool1d(x, 2, 3),
    "corrcoef": lambda lib, x: lib.corrcoef(x),
    "local_response_norm": lambda lib, x: lib.local_response_norm(x[None], 3),
    "gaussian_nll_loss": lambda lib, x: lib.gaussian_nll_loss(x, 0 * x, x.abs() + 2),
}


@pytest.mark.parametrize("scale", [1e25, 1e-25])
@pytest.mark.parametrize("name", OF_CONSTANTS)
def test_an_extreme_array_that_the_compiler_sees_as_a_constant(name, scale):
    call, x = OF_CONSTANTS[name], (noise(3) * scale).astype(np.float32)
    got = jax.jit(lambda: call(fvjp, fvjp.tensor(x)))()
    want = call(InPyTorch(), torch.tensor(x).double()).numpy()
    np.testing.assert_allclose(got, want, rtol=2e-5, atol=2e-6 * np.abs(want).max())
