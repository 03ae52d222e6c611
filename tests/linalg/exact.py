"""Matrices with chosen spectra, and oracles that neither PyTorch nor JAX has a part in."""

import mpmath
import numpy as np

SCALES = np.float32([1, 2.0**70, 2.0**-80])


def normal(*shape, seed=0, complex=False):
    rng = np.random.default_rng([seed, *shape])
    x = rng.standard_normal(shape)
    return (x + 1j * rng.standard_normal(shape)).astype("c8") if complex else x.astype("f4")


def rotation(size, seed=0, complex=False):
    x = normal(size, size, seed=seed, complex=complex)
    return np.linalg.qr(x.astype("c16" if complex else "f8"))[0]


def with_eigenvalues(values, complex=False):
    """Turned, so that a repeated eigenvalue comes out as several that differ by rounding."""
    q = rotation(len(values), complex=complex)
    a = (q * values) @ q.conj().T
    return ((a + a.conj().T) / 2).astype("c8" if complex else "f4")


def with_singular_values(values, rows, columns, complex=False):
    u, v = rotation(rows, 1, complex), rotation(columns, 2, complex)
    return ((u[:, : len(values)] * values) @ v[: len(values)]).astype("c8" if complex else "f4")


def slope(f, x, step=1e-6):
    """PyTorch's gradient of a real NumPy function, by central differences in float64."""
    x = x.astype("c16" if np.iscomplexobj(x) else "f8")
    steps = step * np.eye(x.size).reshape(-1, *x.shape)
    units = [1, 1j] if np.iscomplexobj(x) else [1]
    parts = [[u * (f(x + u * e) - f(x - u * e)) / (2 * step) for e in steps] for u in units]
    return np.sum(parts, 0).reshape(x.shape)


def derivatives(f, a, direction):
    """The first and second derivative along `direction` of a function of an mpmath matrix."""
    with mpmath.workdps(90):
        a, e = (mpmath.matrix(np.asarray(x).tolist()) for x in (a, direction))
        step = mpmath.mpf(10) ** -25 * (mpmath.mnorm(a, 1) or 1) / mpmath.mnorm(e, 1)
        below, at, above = (f(a + k * step * e) for k in (-1, 0, 1))
        found = (above - below) / (2 * step), (above - 2 * at + below) / step**2
        return [np.array(y.tolist(), complex) for y in found]


def assert_close(got, want, tolerance=2e-5):
    """Each matrix is right to `tolerance` times its largest entry."""
    got, want = np.asarray(got), np.asarray(want)
    assert got.shape == want.shape
    sizes = np.abs(want).max((-2, -1))
    errors = np.abs(got - want).max((-2, -1)) / np.where(sizes > 0, sizes, 1)
    assert (errors <= tolerance).all(), errors
