"""Complex numbers at 0, on branch cuts and at the ends of the range."""

import jax
import mpmath
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import fvjp


def complex64(real, imag):
    """Every pair of the parts, with the signs of their zeros."""
    z = np.empty((len(real), len(imag)), "complex64")
    z.real, z.imag = np.reshape(real, (-1, 1)), imag
    return z.ravel()


def value_and_slope(function, z):
    """A holomorphic function's derivative is JAX's pullback of ones."""

    @jax.jit
    def both(z):
        y, pullback = jax.vjp(function, z)
        return y, pullback(np.ones(y.shape, y.dtype))[0]

    return both(z)


PARTS = [sign * size for sign in (1, -1) for size in (0.0, 1e-4, 0.5, 2, 20)]
POINTS = complex64(PARTS, PARTS)
POINTS = POINTS[POINTS != 0]

NAMESAKES = "sqrt log log1p log10 expm1 tan tanh sigmoid asin acos atan asinh acosh atanh"
HOLOMORPHIC = {
    **{name: (getattr(fvjp, name), getattr(mpmath, name)) for name in NAMESAKES.split()},
    "rsqrt": (fvjp.rsqrt, lambda z: 1 / mpmath.sqrt(z)),
    "pow": (lambda z: fvjp.pow(z, 0.25 + 0.5j), lambda z: z ** (0.25 + 0.5j)),
}


@pytest.mark.parametrize("name", HOLOMORPHIC)
def test_value_and_slope_are_from_the_side_of_a_cut_that_a_zeros_sign_names(name):
    ours, exact = HOLOMORPHIC[name]
    with mpmath.workdps(80):
        # mpmath has no signed zero, so each stands off its axis by far more than the step.
        off, step = mpmath.mpf(10) ** -25, mpmath.mpf(10) ** -35
        points = [
            mpmath.mpc(*(float(p) or off * float(np.copysign(1, p)) for p in (z.real, z.imag)))
            for z in POINTS
        ]
        values = [complex(exact(z)) for z in points]
        slopes = [complex((exact(z + step) - exact(z - step)) / (2 * step)) for z in points]
    for got, want in zip(value_and_slope(ours, POINTS), (values, slopes)):
        assert_allclose(got, want, 2e-6)


SIZES = np.float32([1e-30, 1, 1e30, 8e37])
RAY = (SIZES * np.complex64(3 - 4j)).astype("complex64")


@pytest.mark.parametrize(
    ("function", "gradient"),
    [
        (fvjp.abs, (0.6 - 0.8j) * np.ones(4)),
        (fvjp.angle, (0.8 + 0.6j) / 5 / np.float64(SIZES)),
        (lambda z: fvjp.sgn(z).real, (0.128 + 0.096j) / np.float64(SIZES)),
    ],
    ids=["abs", "angle", "sgn"],
)
def test_the_polar_forms_gradients_last_at_every_size_and_are_zero_at_zero(function, gradient):
    got = fvjp.grad(lambda z: function(z).sum())(np.append(RAY, np.complex64(0)))
    assert_allclose(got, [*gradient, 0], 1e-6, np.finfo("float32").tiny)


@pytest.mark.parametrize("size", [1e-30, 1e30])
def test_norms_and_spreads_neither_overflow_nor_vanish(size):
    z = np.complex64([3j, -3j, 4j, -4j]) * size + 1
    value, gradient = fvjp.value_and_grad(lambda z: fvjp.std(z, correction=2))(z)
    assert_allclose(value, 5 * size, 1e-6)
    assert_allclose(gradient, [0.3j, -0.3j, 0.4j, -0.4j], 1e-6)
    value, gradient = fvjp.value_and_grad(fvjp.vector_norm)(np.complex64([3, 4j]) * size)
    assert_allclose([value / size, *gradient], [5, 0.6, 0.8j], 1e-6)


def test_the_largest_magnitude_always_gets_the_gradient():
    z = np.random.default_rng(0).standard_normal((500, 6)).astype("float32").view("complex64")
    gradient = jax.jit(fvjp.grad(lambda z: fvjp.vector_norm(z, np.inf, 1).sum()))(z)
    assert_allclose(gradient, z / abs(z) * (abs(z) == abs(z).max(1, keepdims=True)), 1e-6)


def test_a_magnitude_is_right_at_the_ends_of_the_range():
    parts = [0, 1e-30, 1, 2e38, np.inf, np.nan]
    z = complex64(parts, parts)
    assert_allclose(fvjp.abs(z), np.hypot(z.real, z.imag), 2e-7)


def test_a_product_outlasts_a_partial_product_out_of_range_and_a_zero():
    value, slope = value_and_slope(fvjp.prod, np.complex64([1e30j, 1e30, 0, 1e-35j]))
    assert value == 0
    assert_allclose(slope, [0, 0, -1e25, 0], 1e-6)


def test_parts_are_moved_exactly():
    parts = np.float32([[np.inf, -0.0], [1, np.nan], [-0.0, -np.inf]])
    z = fvjp.complex(*fvjp.tensor(parts).T)
    back = fvjp.stack([z.real, -z.conj().imag], 1)
    assert_array_equal(back, parts)
    assert_array_equal(np.signbit(back.numpy()), np.signbit(parts))


def test_an_index_out_of_range_gives_a_complex_nan_under_jit():
    assert np.isnan(jax.jit(fvjp.index_select, static_argnums=1)(RAY, 0, np.array([4]))).all()


def test_python_complex_numbers_are_operands_factors_and_fills():
    x = fvjp.tensor([1.0, 2.0])
    assert (1j * x + 1).tolist() == [1 + 1j, 1 + 2j]
    assert x.cfloat().add(x, alpha=np.complex64(2j)).tolist() == [1 + 2j, 2 + 4j]
    assert x.cfloat().masked_fill(x > 1, -1j).tolist() == [1, -1j]
    assert fvjp.full((1,), 1j).dtype == fvjp.linspace(0, 1j, 3).dtype == fvjp.complex64


X = np.ones(2, "float32")


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: fvjp.add(X, X, alpha=1j), "alpha must be real"),
        (lambda: fvjp.masked_fill(X, X > 0, 1j), "value must be real"),
        (lambda: fvjp.full((2,), 1j, dtype=fvjp.float32), "fill_value must be real"),
        (lambda: fvjp.linspace(0, 1j, 3, dtype=fvjp.float32), "end must be real"),
        (lambda: fvjp.div(RAY, 2, rounding_mode="floor"), "input must be real"),
        (lambda: fvjp.softmax(RAY, 0), "must be floating point, not complex64"),
        (lambda: fvjp.vector_norm(RAY, dtype=fvjp.float32), "must both be real or complex"),
        (lambda: fvjp.tensor(RAY) < 1, "^lt: input must be real"),
        (lambda: fvjp.tensor(X).imag, "^imag: input must be complex"),
        (lambda: fvjp.complex(X, X.astype("float16")), "must have one dtype"),
        (lambda: fvjp.tensor(X)[1j], "an index must be an int"),
    ],
)
def test_what_has_no_complex_meaning_is_refused(call, message):
    with pytest.raises(TypeError, match=message):
        call()
