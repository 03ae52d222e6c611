"""Complex numbers in promotion, Tensor, rules and the transformations."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose

import fvjp
from fvjp._core import converted, result_type

Z = np.array([1 + 2j, -0.5j, 3], "complex64")
C = np.array([2 - 1j, 3j, -2], "complex64")
X = np.array([0.5, -2, 3], "float32")


@pytest.mark.parametrize(
    ("a", "b", "expected"),
    [
        (np.ones(1, "float16"), 1j, "complex64"),
        (np.ones(1, "float32"), 1j, "complex64"),
        (np.ones(1, "float64"), 1j, "complex128"),
        (np.ones(1, "int64"), 1j, "complex64"),
        (np.ones(1, "complex64"), 2.0, "complex64"),
        (np.ones(1, "complex64"), np.ones(1, "float64"), "complex128"),
        (np.ones(1, "complex64"), np.ones((), "float64"), "complex64"),
        (np.ones(1, "float32"), np.ones((), "complex128"), "complex64"),
        (np.ones(1, "float64"), np.ones((), "complex64"), "complex128"),
        (np.ones(1, "int32"), np.ones((), "complex128"), "complex128"),
    ],
)
def test_types_promote_as_in_pytorch(a, b, expected, x64):
    assert result_type(a, b) == result_type(b, a) == expected


def test_a_tensor_holds_complex_numbers(x64):
    z = fvjp.tensor([1, 2j])
    assert z.dtype == fvjp.cfloat and z.is_complex() and not z.is_floating_point()
    assert z.tolist() == [1, 2j] and z.bool().tolist() == [True, True]
    assert z.cdouble().dtype == fvjp.tensor(np.array(1j)).dtype == fvjp.complex128
    assert complex(fvjp.tensor(2).cfloat()) == 2
    with pytest.warns(np.exceptions.ComplexWarning):
        assert z.float().tolist() == [1, 0]
    with pytest.raises(TypeError, match="data is complex"):
        fvjp.tensor([1j], dtype=fvjp.float32)


@jax.debug_nans(False)
def test_a_missing_integer_becomes_a_complex_nan():
    assert np.isnan(converted(jnp.array(-(2**31), "int32"), "complex64"))


@fvjp.rule
def scaled_cube(z, x):
    assert z.dtype.kind == "c" and x.dtype.kind != "c"
    return x * z**3


@scaled_cube.backward
def _(g, y, z, x):
    return g * 3 * x * z**2, g * z**3


def loss_with(function):
    return lambda z, x: (function(z, x) * C).real.sum() ** 2


def plain_cube(z, x):
    return x * z**3


TRANSFORMATIONS = {
    "grad": lambda f: jax.grad(f, (0, 1))(Z, X),
    "jvp": lambda f: jax.jvp(f, (Z, X), (C, X)),
    "vmap": lambda f: jax.vmap(jax.grad(f, (0, 1)), (0, None))(np.stack([Z, C]), X),
    "forward over reverse": lambda f: jax.jvp(jax.grad(f, (0, 1)), (Z, X), (C, X)),
    "reverse over reverse": lambda f: jax.vjp(jax.grad(f, (0, 1)), Z, X)[1]((C, X)),
    "half precision": lambda f: jax.grad(f, (0, 1))(Z / 4, X.astype("float16")),
}


@pytest.mark.parametrize("name", TRANSFORMATIONS)
def test_a_rule_with_real_and_complex_arguments_has_jaxs_derivatives(name):
    got, want = (
        jax.jit(lambda f=f: TRANSFORMATIONS[name](loss_with(f)))()
        for f in (scaled_cube, plain_cube)
    )
    for a, b in zip(jax.tree.leaves(got), jax.tree.leaves(want), strict=True):
        assert_allclose(a, b, 10 * np.finfo(b.dtype).eps, strict=True)


def test_a_rule_takes_a_python_complex_number():
    assert_allclose(scaled_cube(2j, X), -8j * X, strict=True)


def test_fvjps_gradient_points_uphill_and_jaxs_is_its_conjugate():
    def loss(z):
        return (jnp.abs(z * C - 1) ** 2).sum()

    uphill = 2 * C.conj() * (Z * C - 1)
    assert_allclose(fvjp.grad(loss)(Z), uphill, 1e-6)
    assert_allclose(jax.grad(loss)(Z), uphill.conj(), 1e-6)
    # The loss is quadratic, with the curvature 2·|c|² in every direction.
    curvature = fvjp.grad(lambda z: (fvjp.grad(loss)(z).conj() * Z).real.sum())(C)
    assert_allclose(curvature, 2 * abs(C) ** 2 * Z, 1e-5)
    assert_allclose(fvjp.jvp(fvjp.grad(loss), (C,), (Z,))[1], 2 * abs(C) ** 2 * Z, 1e-5)


def test_vjp_is_the_adjoint_and_jvp_the_map_itself():
    assert_allclose(fvjp.vjp(lambda z: C * z, Z)[1](Z)[0], C.conj() * Z)
    assert_allclose(fvjp.vjp(lambda x: C * x, X)[1](Z)[0], (C.conj() * Z).real)
    assert_allclose(fvjp.jvp(lambda z: C * z, (Z,), (Z,))[1], C * Z)


def test_the_gradient_of_a_complex_value_is_refused():
    with pytest.raises(TypeError, match="needs a real value"):
        fvjp.grad(lambda z: z.sum())(Z)


@jax.debug_nans(False)
def test_checked_finds_a_complex_nan_forward_and_backward():
    with pytest.raises(ValueError, match=r"scaled_cube at .* forward pass produced NaN"):
        fvjp.checked(scaled_cube)(Z, X * np.inf)
    with pytest.raises(ValueError, match=r"scaled_cube at .* backward pass was given NaN"):
        fvjp.checked(lambda z: jax.vjp(scaled_cube, z, X)[1](C * np.nan))(Z)
