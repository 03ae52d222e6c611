"""The ops on a float's parts, closeness, and the ranges of dtypes."""

import jax
import numpy as np
import pytest
from numpy import inf, nan
from numpy.testing import assert_allclose, assert_array_equal

import fvjp
from fvjp import tensor as T


def test_ldexp_is_exact_from_one_end_of_the_range_to_the_other():
    x = np.float32([1.5e-38, -3e38, 0, 1, 1, inf, 0.1])
    exponents = np.array([253, -253, 1000, 128, -1000, -1000, 0])
    with np.errstate(over="ignore"):
        assert_array_equal(fvjp.ldexp(x, exponents), np.ldexp(x, exponents), strict=True)
    assert_array_equal(fvjp.ldexp(*fvjp.frexp(x)), x)
    assert_array_equal(fvjp.ldexp(np.float32(2), np.float32([inf, -inf, nan])), [inf, 0, nan])


def test_nextafter_steps_in_the_tensors_own_precision():
    for dtype in (fvjp.float16, fvjp.bfloat16, fvjp.float32):
        assert T([1.0], dtype=dtype).nextafter(2).item() == 1 + fvjp.finfo(dtype).eps


def test_the_sign_of_zero_and_of_infinity_is_kept():
    assert fvjp.copysign(T([2.0]), -0.0).tolist() == [-2]
    assert fvjp.grad(lambda x: x.copysign(-1).sum())(T([inf, -inf, 0])).tolist() == [-1, 1, 0]


def test_logaddexp2_of_masked_entries_has_a_finite_gradient():
    found = jax.grad(lambda a, b: fvjp.logaddexp2(a, b).sum(), (0, 1))(
        np.float32([-inf, -inf, 200]), np.float32([-inf, 0, 200])
    )
    assert_allclose(found, [[0.5, 0, 0.5], [0.5, 1, 0.5]])


def test_large_integers_are_close_only_if_they_are():
    big = T([2**30 + 1, 2**31 - 1])
    assert big.isclose(T([2**30, 1 - 2**31]), rtol=0, atol=0.5).tolist() == [False, False]
    assert big.isclose(big - 2**30, rtol=0, atol=2**30).tolist() == [True, True]
    assert T([1.0]).equal(T([1])) and not T([1.0]).equal(T([[1.0]]))


def test_float_power_computes_in_the_widest_float():
    assert T([300.0], dtype=fvjp.float16).float_power(2).tolist() == [90000]
    with jax.enable_x64():
        assert T([3]).float_power(-0.1).tolist() == pytest.approx([3**-0.1], 1e-15)


@pytest.mark.parametrize("name", ["float16", "bfloat16", "float64", "complex64", "uint8", "int64"])
def test_finfo_and_iinfo_hold_pytorchs_python_numbers(name):
    torch = pytest.importorskip("torch")
    kind = "iinfo" if "int" in name else "finfo"
    ours, theirs = (getattr(library, kind)(getattr(library, name)) for library in (fvjp, torch))
    for field in (each for each in dir(theirs) if not each.startswith("_")):
        got, want = getattr(ours, field), getattr(theirs, field)
        assert (got, type(got)) == (want, type(want)), field
    with pytest.raises(TypeError, match="type must be"):
        (fvjp.finfo if kind == "iinfo" else fvjp.iinfo)(name)


def test_logspace_rounds_once_and_refuses_an_integer_that_does_not_fit():
    assert_array_equal(fvjp.logspace(-37, 38, 76), np.float32([f"1e{n}" for n in range(-37, 39)]))
    assert fvjp.logspace(0, 9, 4, dtype=fvjp.int32).tolist() == [1, 10**3, 10**6, 10**9]
    with pytest.raises(ValueError, match="does not fit int32"):
        fvjp.logspace(0, 10, 2, dtype=fvjp.int32)
