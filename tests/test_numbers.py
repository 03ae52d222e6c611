"""Python numbers and 0-d tensors as arguments: unrounded, traced, and within limits."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import fvjp
from fvjp import tensor as T
from tests.oracles import oracle, torch

X = np.float32([[1, -2], [3, -4]])
IMAGE = np.ones((1, 1, 4, 4), np.float32)
KEY = jax.random.key(0)


@pytest.mark.parametrize(
    "expression",
    [
        *["x * s", "s * x", "x / (1 / s)", "x.add(x, alpha=s)", "x.addcmul(x, x, value=s)"],
        *["x.addcmul(x, s)", "x.lerp(2 * x, s)", "x.remainder(s)", "x.atan2(s)", "s ** x"],
    ],
)
@pytest.mark.parametrize("scale", [131072.0, 131072])
def test_a_0d_tensor_beside_half_precision_acts_as_a_number_does(expression, scale):
    function, x = eval(f"lambda x, s: {expression}"), [0.125, 0.0]
    want = function(torch.tensor(x).double(), torch.tensor(scale).double()).half()
    assert_array_equal(function(T(x).half(), T(scale)).numpy(), want.numpy(), strict=True)


def test_a_loss_scale_gets_its_gradient_in_its_own_dtype():
    grads = fvjp.grad(lambda x, s: (x * s).float().sum(), (0, 1))(T([0.125, 0.0]).half(), T(1024.0))
    assert [(g.dtype, g.tolist()) for g in grads] == [("float16", [1024, 1024]), ("float32", 0.125)]


def test_the_two_zeros_are_different_fills():
    for fill in (lambda v: fvjp.masked_fill(X, X > 0, v), lambda v: fvjp.pad(X, (1, 0), value=v)):
        assert [np.signbit(fill(zero)[0, 0]) for zero in (0.0, -0.0, 0.0)] == [False, True, False]


NUMBERS = {
    "masked_fill": lambda lib, x, v: lib("masked_fill")(x, x > 0, v),
    "pad": lambda lib, x, v: lib("pad")(x, (1, 0), value=v),
    "scatter": lambda lib, x, v: lib("scatter")(x, 0, x.argmax(0)[None], v),
    "add": lambda lib, x, v: lib("add")(x, x, alpha=v),
    "sub": lambda lib, x, v: lib("sub")(x, x, alpha=v),
    "addcmul": lambda lib, x, v: lib("addcmul")(x, x, x, value=v),
    "addmm": lambda lib, x, v: lib("addmm")(x, x, x, alpha=v, beta=2 * v),
    "index_add": lambda lib, x, v: lib("index_add")(x, 0, x.argmax(0), x, alpha=v),
    "pow": lambda lib, x, v: lib("pow")(abs(x), v),
    "leaky_relu": lambda lib, x, v: lib("leaky_relu")(x, v),
    "elu": lambda lib, x, v: lib("elu")(x, v),
    "celu": lambda lib, x, v: lib("celu")(x, v),
    "smoothing": lambda lib, x, v: lib("cross_entropy")(x, x.argmax(0), label_smoothing=v),
    "momentum": lambda lib, x, v: lib("batch_norm")(x, x[0] * 1, x[0] ** 2, None, None, True, v)[1],
}
RATES = {
    "dropout": lambda p: fvjp.dropout(X, p, key=KEY),
    "attention": lambda p: fvjp.scaled_dot_product_attention(X, X, X, None, p, key=KEY),
}


def ours(name):
    return getattr(fvjp, name)


def assert_compiles_once(function, caplog):
    function(0.25)
    with jax.log_compiles():
        found = function(0.375)
    assert not caplog.records
    return found


@pytest.mark.parametrize("name", NUMBERS)
def test_a_new_number_does_not_compile_again_and_may_be_traced(name, caplog):
    def function(value, x=jnp.asarray(X)):  # noqa: B008
        return NUMBERS[name](ours, x, value)

    def expected(value):
        return NUMBERS[name](oracle, torch.tensor(X).double(), value).numpy()

    assert_allclose(assert_compiles_once(function, caplog), expected(0.375), 1e-6)
    assert_allclose(jax.jit(function)(np.float32(0.375)), expected(0.375), 1e-6)
    slope = (expected(0.375 + 1e-6) - expected(0.375 - 1e-6)) / 2e-6
    assert_allclose(jax.jacrev(function)(0.375), slope, 1e-5, 1e-6)


@pytest.mark.parametrize("name", RATES)
def test_a_dropout_rate_may_be_scheduled(name, caplog):
    scheduled = jax.jit(RATES[name])
    assert_allclose(scheduled(0.375), assert_compiles_once(RATES[name], caplog), 1e-6)
    assert_allclose(scheduled(0.0), RATES[name](0.0), 1e-6)
    assert np.isnan(scheduled(1.5)).all() and np.isnan(scheduled(-0.5)).all()
    with pytest.raises(ValueError, match="between 0 and 1"):
        RATES[name](1.5)


def test_a_fill_that_does_not_fit_is_refused_although_it_is_traced():
    for dtype, value in ("uint8", 300), ("float16", 70000.0):
        with pytest.raises(ValueError, match=f"does not fit {dtype}"):
            fvjp.masked_fill(X.astype(dtype), X > 0, value)


HUGE = 10**9


@pytest.mark.parametrize(
    "call",
    [
        lambda: fvjp.conv2d(IMAGE, IMAGE, padding=HUGE),
        lambda: fvjp.conv2d(IMAGE, IMAGE, padding=10**7),
        lambda: fvjp.conv_transpose2d(IMAGE, IMAGE, stride=HUGE),
        lambda: fvjp.pad(IMAGE, (HUGE, HUGE)),
        lambda: fvjp.pad(IMAGE, (0, 10**30), "constant"),
        lambda: fvjp.pad(IMAGE, (10**8,) * 4, "replicate"),
        lambda: fvjp.tile(IMAGE, (HUGE,)),
        lambda: fvjp.tile(IMAGE, (10**5,) * 4),
        lambda: fvjp.repeat_interleave(IMAGE, HUGE),
        lambda: fvjp.broadcast_to(IMAGE, (HUGE, HUGE, 4, 4)),
        lambda: fvjp.max_pool2d(IMAGE, HUGE, padding=HUGE // 2),
        lambda: fvjp.max_pool2d(IMAGE, 10**5, 1, 10**5 // 2),
        lambda: fvjp.avg_pool2d(IMAGE, 10**8, 1, 10**8 // 2),
        lambda: fvjp.adaptive_avg_pool2d(IMAGE, 10**8),
        lambda: fvjp.adaptive_max_pool2d(IMAGE, HUGE),
        lambda: fvjp.unfold(IMAGE, 2, padding=10**7),
        lambda: fvjp.interpolate(IMAGE, scale_factor=1e9),
        lambda: fvjp.interpolate(IMAGE, size=10**8, mode="bilinear"),
        lambda: fvjp.affine_grid(np.ones((1, 2, 3)), (1, 1, 10**8, 10**8)),
        lambda: fvjp.diag_embed(X, HUGE),
        lambda: fvjp.one_hot(np.arange(2), HUGE),
        lambda: fvjp.tensor_split(X, HUGE),
        lambda: fvjp.zeros(HUGE, HUGE),
        lambda: fvjp.eye(HUGE),
        lambda: fvjp.arange(1e15),
        lambda: fvjp.linspace(0, 1, 10**15),
    ],
)
def test_a_size_past_the_limit_is_refused(call):
    with pytest.raises(ValueError, match="past fvjp's limit"):
        call()


def test_a_constant_divisor_may_be_too_large_to_have_a_reciprocal():
    assert jax.jit(lambda x: fvjp.div(x, 2.0**127))(np.float32([2.0**126] * 3))[0] == 0.5
