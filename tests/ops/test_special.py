"""The special functions' higher derivatives against mpmath, and their limits."""

import jax
import numpy as np
import pytest
from mpmath import mp
from numpy import inf, nan, pi
from numpy.testing import assert_allclose

import fvjp
from fvjp import special

ORDERS = 4
MAGNITUDES = [2.0**-14, 0.3, 0.76, 1.1, 1.55, 2.2, 4.9, 17.2, 33.3, 500.25, 30000.25]
"""Near zero, on both sides of where one formula hands over to another, and far out."""
LINE = MAGNITUDES + [-x for x in MAGNITUDES]


def by_differences(function):
    return lambda x, n: mp.diff(function, x, n, h=abs(x) * mp.mpf(2) ** -50)


def scaled_bessel(degree):
    return by_differences(lambda x: mp.besseli(degree, x) * mp.exp(-abs(x)))


def log_ndtr(x):
    return mp.log(mp.ncdf(x)) if x < 0 else mp.log1p(-mp.ncdf(-x))


EXACT = {
    "sinc": (by_differences(mp.sincpi), LINE),
    "i0": (lambda x, n: mp.besseli(0, x, derivative=n).real, LINE),
    "i0e": (scaled_bessel(0), LINE),
    "i1e": (scaled_bessel(1), LINE),
    "erfcx": (by_differences(lambda x: mp.exp(x * x) * mp.erfc(x)), LINE),
    "log_ndtr": (by_differences(log_ndtr), LINE),
    "ndtri": (
        by_differences(lambda p: mp.sqrt(2) * mp.erfinv(2 * p - 1)),
        [1e-9, 0.1, 0.49, 0.999],
    ),
    "digamma": (lambda x, n: mp.psi(n, x), LINE[:-1]),
}


def derivatives(function, count):
    def each(x):
        found, f = [], function
        for _ in range(count):
            found.append(f(x))
            f = jax.grad(lambda x, f=f: f(x).sum())
        return found

    return jax.jit(each)


@pytest.mark.parametrize("name", EXACT)
def test_higher_derivatives_hold_in_the_tails_and_near_zero(name):
    exact, points = EXACT[name]
    x = np.float32(points)
    with mp.workdps(40):
        true = np.array(
            [[float(exact(mp.mpf(v), n)) for v in x.tolist()] for n in range(ORDERS + 1)]
        )
    for dtype in (np.float32, np.float64):
        with jax.enable_x64(dtype is np.float64), np.errstate(all="ignore"):
            found = np.float64(derivatives(getattr(special, name), ORDERS)(x.astype(dtype)))
            info, size = np.finfo(dtype), abs(true[:-1])
            units = abs(found - true[:-1]) / (info.eps * (size + abs(x * true[1:])))
        # The units of the accuracy sweep. Each further order may lose a factor of 4.
        allowed = 16 * 4.0 ** np.arange(ORDERS)[:, None]
        assert (units <= allowed)[(size > info.tiny) & (size < info.max)].all()


def test_derivatives_at_a_removable_singularity_are_its_limits():
    zero = np.zeros(1, np.float32)
    assert_allclose(
        np.ravel(derivatives(fvjp.sinc, 5)(zero)), [1, 0, -(pi**2) / 3, 0, pi**4 / 5], 1e-6
    )
    assert_allclose(np.ravel(derivatives(special.i1, 4)(zero)), [0, 1 / 2, 0, 3 / 8], 1e-6)
    assert_allclose(np.ravel(derivatives(special.i1e, 3)(zero)), [0, 1 / 2, 0], 1e-6)


@pytest.mark.parametrize(
    ("name", "x", "values", "slopes"),
    [
        ("sinc", [-inf, 3], [0, 0], [0, -1 / 3]),
        ("i0", [-inf, inf], [inf, inf], [-inf, inf]),
        ("i0e", [-inf, 0], [0, 1], [0, 0]),
        ("erfcx", [-inf, inf], [inf, 0], [-inf, 0]),
        ("log_ndtr", [-inf, -3e38, inf], [-inf, -inf, 0], [inf, 3e38, 0]),
        ("ndtri", [0, 1, 1.5], [-inf, inf, nan], [inf, inf, nan]),
        ("digamma", [0.0, -0.0, -2, inf], [-inf, inf, nan, inf], [inf, inf, inf, 0]),
        ("entr", [0, -1], [0, -inf], [inf, nan]),
    ],
)
def test_the_ends_of_the_domain_get_the_limits(name, x, values, slopes):
    found = derivatives(getattr(special, name), 2)(np.float32(x))
    assert_allclose(found, [values, slopes], 1e-6)


@pytest.mark.parametrize(("n", "x"), [(20, [-3.25, 7, 300]), (128, [2.5, 60, 4000])])
def test_polygamma_of_a_high_order(n, x, x64):
    expected = [float(mp.psi(n, v)) for v in x]
    assert_allclose(fvjp.tensor(x, fvjp.float64).polygamma(n), expected, 1e-12)
