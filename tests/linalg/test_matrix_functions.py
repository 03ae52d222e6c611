"""Functions of a matrix are exact at and near ties, at first and second order."""

import jax
import jax.numpy as jnp
import mpmath
import numpy as np
import pytest
import scipy.linalg
from jax.sharding import AxisType
from jax.sharding import PartitionSpec as P

import fvjp
from fvjp import linalg
from tests.linalg.exact import (
    assert_close,
    derivatives,
    normal,
    with_eigenvalues,
    with_singular_values,
)

GAPS = [0, *10.0 ** -np.arange(0, 7.1, 0.5)]


def both_derivatives(function, batch, direction):
    """Along `direction`. Forward mode is the transpose of the backward, so this tests that."""

    def first(a):
        return jax.jvp(function, (a,), (direction,))[1]

    return jax.jit(lambda a: jax.jvp(first, (a,), (direction,)))(batch)


def assert_both_right(function, exact, batch, tolerances):
    direction = normal(*batch.shape, complex=np.iscomplexobj(batch))
    direction *= np.abs(batch).max((-2, -1), keepdims=True) + (batch == 0).all(
        (-2, -1), keepdims=True
    )
    want = zip(*(derivatives(exact, *pair) for pair in zip(batch, direction)))
    for got, expected, tolerance in zip(
        both_derivatives(function, batch, direction), want, tolerances
    ):
        assert_close(got, expected, tolerance)


def in_mpmath(f):
    def function(a):
        values, vectors = mpmath.eigh((a + a.H) / 2)
        return vectors * mpmath.diag([f(x) for x in values]) * vectors.H

    return function


@pytest.mark.parametrize(
    ("f", "exact", "spectra", "complex"),
    [
        (fvjp.rsqrt, lambda x: x**-0.5, [[2, 2 + gap, 2 + 3 * gap] for gap in GAPS], False),
        (lambda x: jnp.exp(1j * x), mpmath.expj, [[-1, 0, gap] for gap in GAPS], True),
        # Near 0 this has no digits left for a difference quotient.
        (lambda x: jnp.log(1 + x), mpmath.log1p, [[0, gap, 1] for gap in GAPS], False),
        (fvjp.relu, lambda x: max(x, 0), [[-1, -1, 2], [-1, 2, 2], [-0.125, 0.25, 1]], False),
    ],
    ids=["rsqrt", "complex", "noisy", "kinked"],
)
def test_matrix_function_is_exact_at_every_gap(f, exact, spectra, complex):
    batch = np.stack([with_eigenvalues(values, complex) for values in spectra])
    assert_both_right(lambda a: linalg.matrix_function(a, f), in_mpmath(exact), batch, (1e-5, 2e-4))


def test_matrix_function_is_exact_at_ties_of_huge_and_tiny_matrices():
    a, w = with_eigenvalues([4, 4, 4.00001]), normal(3, 3)
    scales = np.float32([2.0**70, 2.0**-80])[:, None, None]
    got = jax.jit(jax.grad(lambda a: (linalg.matrix_function(a, fvjp.sqrt) * w).sum()))(a * scales)
    assert_close(got, (w + w.T) / 8 / np.sqrt(scales))


def test_what_f_closes_over_gets_its_derivatives_also_when_devices_share_it():
    def loss(pair):  # 2·λᵖ, of λ·I.
        a, counts = pair[1] * jnp.eye(2)[None], jnp.arange(2)
        return linalg.matrix_function(a, lambda x: x ** pair[0] + 0 * counts).sum()

    log = np.log(4)
    mixed = 1 + log / 2
    assert_close(
        jax.jit(jax.hessian(loss))(np.float32([0.5, 4])), [[4 * log**2, mixed], [mixed, -1 / 16]]
    )

    def on_each_device(a, power):
        return jax.lax.psum(linalg.matrix_function(a, lambda x: x**power).sum(), "batch")

    mesh = jax.make_mesh((4,), ("batch",), (AxisType.Auto,))
    mapped = jax.shard_map(on_each_device, mesh=mesh, in_specs=(P("batch"), P()), out_specs=P())
    got = jax.jit(jax.grad(mapped, 1))(np.full((4, 1, 1), 4, "f4"), np.float32(0.5))
    np.testing.assert_allclose(got, 8 * log, 1e-6)


def test_a_new_function_is_compiled_only_if_it_computes_something_new(caplog):
    a, power = fvjp.tensor([[4.0]]), 0.5

    def f(x):
        return x.pow(power)

    assert linalg.matrix_function(a, f).item() == 2
    with jax.log_compiles():
        assert linalg.matrix_function(a, lambda x: x.pow(0.5)).item() == 2
    assert not [record for record in caplog.records if "Compiling" in record.message]
    power = 2.0
    assert linalg.matrix_function(a, f).item() == 16


def test_a_function_that_mixes_the_eigenvalues_has_no_gradient():
    gradient = jax.grad(lambda a: linalg.matrix_function(a, lambda x: x / x.sum()).sum())
    assert np.isnan(jax.jit(gradient)(with_eigenvalues([1, 2, 3]))).all()


@pytest.mark.parametrize(("rows", "columns", "complex"), [(3, 3, False), (2, 3, True)])
def test_polar_is_exact_at_every_gap_and_scale(rows, columns, complex):
    def exact(a):
        u, _, vh = mpmath.svd(a, full_matrices=False)
        return u * vh

    spectra = [[2, 2 + gap, 2 + 3 * gap][:rows] for gap in GAPS[::3]]
    batch = [with_singular_values(values, rows, columns, complex) for values in spectra]
    batch = np.stack([*batch, batch[0] * 2.0**70, batch[0] * 2.0**-80])
    assert_both_right(lambda a: linalg.polar(a).U, exact, batch, (1e-5, 1e-5))


def test_polar_of_a_square_is_right_with_one_zero_value_and_nan_with_two():
    batch, w = np.stack([np.diag(np.float32(d)) for d in ([3, 1, 0], [3, 0, 0])]), normal(3, 3)

    def loss(a):  # Kabsch's rotation, which does not depend on the last vector's sign.
        u = linalg.polar(a).U
        return (u[:, :, :2] * w[:, :2]).sum()

    got = jax.jit(jax.grad(loss))(batch)
    g = w * [1, 1, 0]
    assert_close(got[0], (g - g.T) / np.maximum(np.add.outer([3, 1, 0], [3, 1, 0]), 1))
    assert np.isnan(got[1]).all()


def test_matrix_exp_is_exact_for_defective_stiff_and_large_matrices():
    batch = np.float32(
        [
            [[0, 0], [0, 0]],
            [[-1, 3], [0, -1]],
            [[-49, 24], [-64, 31]],
            [[0, 8], [-8, 0]],
            [[-30, 1], [0, -31]],
            [[-1, 1e6], [0, -1]],
            [[-1e7, 1], [0, -1]],
        ]
    )
    want = [scipy.linalg.expm(a) for a in np.float64(batch)]
    assert_close(linalg.matrix_exp(batch), want, 1e-4)
    assert_both_right(linalg.matrix_exp, mpmath.expm, batch, (1e-4, 1e-4))
