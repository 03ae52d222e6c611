"""The elementwise ops' dtypes, edges, higher derivatives and errors."""

import itertools
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import mutually_broadcastable_shapes

import fvjp
from tests.oracles import oracle, to_torch, torch

inf, nan = np.inf, np.nan
ones = np.ones(3, np.float32)
whole = np.arange(3, dtype=np.int32)
flags = np.array([True, False, True])

BINARY = "add sub mul div pow maximum minimum remainder fmod atan2 xlogy eq lt ge logical_and"
ACTIVATIONS = """
    relu leaky_relu elu selu celu relu6 hardtanh hardsigmoid hardswish sigmoid tanh softplus
    logsigmoid softsign silu mish gelu
"""


def derivative(function, *places):
    """Of the sum, by each of these arguments in turn."""
    for place in places:
        function = jax.grad(lambda *xs, inner=function: inner(*xs).sum(), place)
    return function


def torch_derivative(function, arrays, places):
    xs = [to_torch(x).requires_grad_() for x in arrays]
    y = function(*xs)
    for place in places:
        if not y.requires_grad:
            return np.zeros(y.shape)
        (y,) = torch.autograd.grad(y.sum(), xs[place], create_graph=True, materialize_grads=True)
    return y.numpy(force=True)


def assert_derivatives_are_pytorchs(name, options, arrays, paths):
    ours, theirs = partial(getattr(fvjp, name), **options), partial(oracle(name), **options)
    found = jax.jit(lambda *xs: [derivative(ours, *path)(*xs) for path in paths])(*arrays)
    for path, got in zip(paths, found):
        want = torch_derivative(theirs, arrays, path)
        np.testing.assert_allclose(got, want, rtol=1e-8, atol=1e-10, err_msg=str(path))


@pytest.mark.parametrize(
    ("name", "options"),
    [
        *[(name, {}) for name in [*ACTIVATIONS.split(), "abs", "asinh", "exp2", "erf"]],
        ("gelu", {"approximate": "tanh"}),
        ("clamp", {"min": 0, "max": 1}),
        *[("pow", {"exponent": exponent}) for exponent in (0, 1, 2, 3, 9)],
    ],
    ids=str,
)
def test_second_and_third_derivatives_are_pytorchs_at_zero_and_at_kinks(name, options, x64):
    x = np.array([-10, -3, -1, -0.5, 0, 0.5, 1, 3, 6, 10])
    assert_derivatives_are_pytorchs(name, options, [x], [(0, 0), (0, 0, 0)])


@pytest.mark.parametrize(
    ("name", "a", "b"),
    [
        ("atan2", [0, 0, 1, -2, 2], [1, -3, 0, 2, 2]),
        ("hypot", [0, 1, -2, 2, 0], [1, 0, 2, 2, 0]),
        ("logaddexp", [0, 1, -40], [0, 1, 2]),
        ("div", [0, 1, -2], [1, 1, 4]),
        ("pow", [1, 2, 0.5, 3, 2, 2], [2, 0.25, -1, 3, 0, 1]),
        ("xlogy", [0, 1, -2], [1, 0.5, 2]),
    ],
)
def test_mixed_derivatives_are_pytorchs(name, a, b, x64):
    paths = [*itertools.product((0, 1), repeat=2), (0, 0, 1), (1, 1, 0)]
    assert_derivatives_are_pytorchs(name, {}, np.array([a, b], np.float64), paths)


def test_lgamma_has_higher_derivatives_on_both_sides_of_zero(x64):
    x = np.array([-20.25, -2.5, -0.1, 1e-3, 1, 7.5, 1e4])
    assert_derivatives_are_pytorchs("lgamma", {}, [x], [(), (0,), (0, 0, 0)])


def test_powers_of_zero_have_no_spurious_nan_at_any_order():
    base, exponent = jnp.zeros(4), jnp.arange(4.0)
    found = jax.jit(lambda *xs: [derivative(fvjp.pow, *[0] * n)(*xs) for n in (1, 2, 3)])
    np.testing.assert_array_equal(found(base, exponent), np.diag([1, 1, 2, 6])[1:])
    np.testing.assert_array_equal(derivative(fvjp.pow, 1, 1)(base, exponent), 0)


def test_a_negative_base_has_a_slope_for_whole_exponents_only():
    slopes = derivative(fvjp.pow, 0)(jnp.full(5, -2.0), jnp.array([3, 2, -1, -2, 0.5]))
    np.testing.assert_allclose(slopes, [12, -4, -0.25, 0.25, nan], rtol=1e-6)


@settings(max_examples=60)
@given(
    st.sampled_from(BINARY.split()),
    mutually_broadcastable_shapes(num_shapes=2, max_dims=3, min_side=0, max_side=3),
    st.lists(st.sampled_from(["uint8", "int32", "float16", "float32"]), min_size=2, max_size=2),
    st.sampled_from([None, None, 2, 1.5]),
)
def test_binary_ops_broadcast_and_promote_as_in_pytorch(name, shapes, dtypes, scalar):
    rng = np.random.default_rng(0)
    a, b = (np.asarray(rng.integers(1, 4, s), d) for s, d in zip(shapes.input_shapes, dtypes))
    takes_scalar = scalar and name not in ("maximum", "minimum", "atan2", "logical_and")
    want = oracle(name)(to_torch(a), scalar if takes_scalar else to_torch(b)).numpy()
    got = getattr(fvjp, name)(a, scalar if takes_scalar else b)
    assert (got.shape, got.dtype) == (want.shape, want.dtype)
    np.testing.assert_allclose(got, want, rtol=1e-3 if want.dtype == np.float16 else 1e-6)


@pytest.mark.parametrize("name", ["sqrt", "exp2", "log10", "sigmoid", "abs", "round", "relu6"])
def test_integers_give_pytorchs_dtype(name):
    want = oracle(name)(to_torch(whole + 5)).numpy()
    np.testing.assert_allclose(getattr(fvjp, name)(whole + 5), want, rtol=1e-6, strict=True)


@pytest.mark.parametrize("name", ACTIVATIONS.split())
def test_activations_pass_nan_on_and_have_their_limits_at_infinity(name):
    function = getattr(fvjp, name)
    x = np.array([nan, -inf, inf, -1e30, 1e30], np.float32)
    y, slope = jax.jit(lambda x: (function(x), derivative(function, 0)(x)))(x)
    assert np.isnan(y[0])
    np.testing.assert_allclose(np.clip(y[1:3], -9, 9), np.clip(y[3:], -9, 9))
    np.testing.assert_array_equal(slope[1:3], slope[3:])
    assert np.isfinite(slope[1:]).all()


def test_a_masked_gradient_stops_an_infinite_cotangent():
    def root(x):
        return fvjp.sqrt(fvjp.relu(x)) + fvjp.sqrt(fvjp.clamp(x, 0)) + fvjp.sqrt(fvjp.maximum(x, 0))

    assert jax.grad(root)(-1.0) == 0


def test_abs_sign_and_clamp_at_nan_are_pytorchs():
    assert fvjp.sign(nan) == jax.grad(fvjp.abs)(nan) == jax.grad(fvjp.clamp)(nan, 0, 1) == 0
    assert np.isnan([fvjp.clamp(nan, 0, 1), fvjp.maximum(0.0, nan), fvjp.minimum(nan, 0.0)]).all()


def test_hypot_at_the_origin_has_the_gradient_of_a_norm():
    assert jax.grad(fvjp.hypot, (0, 1))(0.0, 0.0) == (0, 0)


def test_logaddexp_of_masked_entries_has_no_nan():
    a, b = jnp.array([-inf, -inf, inf]), jnp.array([-inf, 2, 2])
    y, pullback = jax.vjp(fvjp.logaddexp, a, b)
    np.testing.assert_array_equal(y, [-inf, 2, inf])
    np.testing.assert_array_equal(pullback(ones), [[0.5, 0, 1], [0.5, 1, 0]])


def test_whole_powers_and_their_logarithms_are_exact():
    n = np.arange(-126, 128, dtype=np.float32)
    np.testing.assert_array_equal(fvjp.exp2(n), 2.0 ** n.astype(np.float64))
    np.testing.assert_array_equal(fvjp.log2(2.0 ** n.astype(np.float64)), n)
    np.testing.assert_array_equal(fvjp.log10(10.0 ** np.arange(-37, 39)), np.arange(-37, 39))


@pytest.mark.parametrize("mode", ["trunc", "floor"])
def test_a_multiple_of_a_constant_divisor_is_not_rounded_down(mode):
    n = np.arange(-500, 500, dtype=np.float32)
    np.testing.assert_array_equal(jax.jit(lambda x: fvjp.div(x, 41, rounding_mode=mode))(41 * n), n)


def test_rounding_to_decimals_gives_the_nearest_float():
    cents = np.arange(1000) / 100
    found = jax.jit(partial(fvjp.round, decimals=2))(cents + 0.001)
    np.testing.assert_array_equal(found, cents.astype(np.float32))


def test_a_remainders_gradient_counts_the_divisors_that_fit():
    # Float32's 0.1 fits into 1 nine times, although their quotient rounds to 10.
    assert jax.grad(fvjp.remainder, 1)(1.0, 0.1) == jax.grad(fvjp.fmod, 1)(1.0, 0.1) == -9


def test_a_python_int_is_not_wrapped_to_meet_a_narrow_tensor():
    pixels = np.array([44, 255], np.uint8)
    assert not fvjp.eq(pixels, 300).any()
    assert fvjp.gt(pixels, -1).all()
    np.testing.assert_array_equal(fvjp.clamp(pixels, -1, 300), pixels, strict=True)


def test_a_python_float_is_rounded_to_half_precision_only_for_comparing():
    x = jnp.array([0.1], jnp.float16)
    assert fvjp.eq(x, 0.1)
    assert derivative(fvjp.clamp, 0)(x, 0.1) == 1
    np.testing.assert_allclose(fvjp.mul(x, 1e5), 1e4, rtol=1e-3)


def test_a_scaled_float16_gradient_survives_a_quotient_that_does_not():
    y, pullback = jax.vjp(fvjp.div, jnp.float16(2**-20), jnp.float16(2**6))
    assert y == 0
    assert pullback(jnp.float16(2**15))[1] == -(2**-17)


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: fvjp.add(ones, np.ones(2)), ValueError, r"add: input of shape \(3,\) and other"),
        (lambda: fvjp.lt(ones, np.ones(2)), ValueError, "lt: .* do not broadcast"),
        (lambda: fvjp.add(whole, whole, alpha=0.5), TypeError, "alpha must be an integer"),
        (lambda: fvjp.add(ones, ones, alpha=ones), ValueError, "alpha must be a number"),
        (lambda: fvjp.sub(flags, flags), TypeError, "not bools"),
        (lambda: fvjp.neg(flags), TypeError, "not bools"),
        (lambda: fvjp.div(ones, 2, rounding_mode="up"), ValueError, "'trunc' or 'floor'"),
        (lambda: fvjp.div(whole, whole, rounding_mode="floor"), ValueError, "division by zero"),
        (lambda: fvjp.remainder(whole, 0), ValueError, "remainder: integer division by zero"),
        (lambda: fvjp.fmod(whole, whole), ValueError, "fmod: integer division by zero"),
        (lambda: fvjp.addcdiv(ones, whole, whole), TypeError, "both hold integers"),
        (lambda: fvjp.pow(whole, -1), ValueError, "negative power"),
        (lambda: fvjp.clamp(ones), ValueError, "at least one of min and max"),
        (lambda: fvjp.hardtanh(ones, 1, 0), ValueError, "greater than max_val"),
        (lambda: fvjp.celu(ones, 0), ValueError, "alpha must not be 0"),
        (lambda: fvjp.gelu(whole), TypeError, "gelu: input must be floating point"),
        (lambda: fvjp.gelu(ones, "sigmoid"), ValueError, "'none' or 'tanh'"),
        (lambda: fvjp.glu(ones), ValueError, "even size"),
        (lambda: fvjp.prelu(ones[None], ones[:2]), ValueError, "each of the 3 channels"),
    ],
)
def test_bad_input_is_refused(call, error, message):
    with pytest.raises(error, match=message):
        call()


@pytest.mark.parametrize(
    "masked",
    [
        lambda x, keep: x * keep,
        lambda x, keep: x * keep.float(),
        lambda x, keep: keep.type_as(x) * x,
        lambda x, keep: x * fvjp.tensor(keep, dtype=x.dtype),
        lambda x, keep: x * keep[None].sum(0, dtype=x.dtype),
        lambda x, keep: fvjp.addcmul(fvjp.zeros(3), x, keep),
    ],
)
def test_a_product_with_false_keeps_nan(masked):
    x, order = fvjp.tensor([np.nan, -np.inf, 2.0]), fvjp.tensor([0, 1, 2])
    for call in (lambda x, order: masked(x, order > 2), jax.jit(lambda x, i: masked(x, i > 2))):
        np.testing.assert_array_equal(call(x, order), [np.nan, np.nan, 0])
