"""A matrix that cannot be factored is named where values are known, and is NaN where not."""

import jax
import numpy as np
import pytest

import fvjp
from fvjp import linalg

GOOD, BAD = np.float32([[2, 1], [1, 2]]), np.float32([[0, 0], [0, 1]])
BATCH = np.stack([GOOD, BAD, GOOD])
B = np.ones((2, 1), "f4")
PIVOTS = np.int32([[1, 2]] * 3)

CALLS = {
    "linalg.cholesky": linalg.cholesky,
    "linalg.inv": fvjp.inverse,
    "linalg.solve": lambda a: linalg.solve(a, B),
    "linalg.solve_triangular": lambda a: linalg.solve_triangular(a, B, upper=False),
    "linalg.lu_factor": lambda a: linalg.lu_factor(a).LU,
    "linalg.lu_solve": lambda a: linalg.lu_solve(a, PIVOTS, B),
    "linalg.matrix_power": lambda a: linalg.matrix_power(a, -1),
    "linalg.lstsq": lambda a: linalg.lstsq(a, B, driver="gels").solution,
    "cholesky_solve": lambda a: fvjp.cholesky_solve(B, a),
    "cholesky_inverse": fvjp.cholesky_inverse,
}


@pytest.mark.parametrize("name", CALLS)
def test_the_bad_element_is_named_and_under_jit_it_alone_is_nan(name):
    with pytest.raises(linalg.LinAlgError, match=f"^{name}: .*, at batch element 1$"):
        CALLS[name](BATCH)
    y, gradient = jax.jit(lambda a: (CALLS[name](a), jax.grad(lambda a: CALLS[name](a).sum())(a)))(
        BATCH
    )
    assert np.isnan(y[1]).all() and np.isnan(gradient[1]).any()
    assert np.isfinite(y[::2]).all() and np.isfinite(gradient[::2]).all()


def test_grad_without_jit_raises_too_and_checked_names_the_element():
    gradient = jax.grad(lambda a: linalg.cholesky(a).sum())
    message = r"A is not positive definite, at batch element \(0, 1\)"
    with pytest.raises(np.linalg.LinAlgError, match=message):
        gradient(BATCH[None])
    with pytest.raises(ValueError, match=rf"^linalg.cholesky at .*test_failures.py:\d+: {message}"):
        fvjp.checked(jax.jit(gradient))(BATCH[None])


def test_the_ex_functions_give_lapacks_info_in_place_of_the_error():
    diagonals = [[1, 1, 1, 1, 1], [1, 1, -1, 1, 0], [0, 1, 1, 1, 1], [1, 1, 1, 1, np.nan]]
    batch = np.stack([np.diag(np.float32(diagonal)) for diagonal in diagonals])
    assert linalg.cholesky_ex(batch).info.tolist() == [0, 3, 1, 5]
    for call in (linalg.inv_ex, linalg.lu_factor_ex, lambda a, **k: linalg.solve_ex(a, B, **k)):
        assert call(BATCH).info.tolist() == [0, 1, 0]
        with pytest.raises(RuntimeError, match="singular"):
            call(BATCH, check_errors=True)


def test_a_singular_matrix_has_an_infinite_condition_number_and_no_sign():
    assert linalg.cond(BAD, "fro") == np.inf
    assert [y.item() for y in linalg.slogdet(BAD)] == [0, -np.inf]


def test_a_pivot_out_of_range_is_refused_or_nan():
    with pytest.raises(IndexError, match="out of range"):
        linalg.lu_solve(GOOD, np.int32([0, 1]), B)
    assert np.isnan(jax.jit(linalg.lu_solve)(GOOD, np.int32([3, 1]), B)).all()


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: fvjp.det(B), ValueError, r"^linalg.det: A must be a square matrix.*\(2, 1\)"),
        (lambda: linalg.qr(B[0]), ValueError, r"^linalg.qr: A must be a matrix"),
        (lambda: linalg.svd(PIVOTS), TypeError, "floating point or complex, not int32"),
        (lambda: linalg.solve(GOOD, B.T), ValueError, "the same number of rows"),
        (lambda: linalg.solve(BATCH, np.stack([B, B])), ValueError, "do not broadcast"),
        (lambda: linalg.solve(GOOD, B.astype("f2")), TypeError, "one dtype"),
        (lambda: linalg.lu(GOOD, pivot=False), ValueError, "pivot=False is not supported"),
        (lambda: linalg.svd(GOOD, driver="gesvd"), ValueError, "driver='gesvd' is not supported"),
        (lambda: linalg.matrix_norm(GOOD, 3), ValueError, "ord must be 'fro'"),
        (lambda: linalg.matrix_rank(GOOD * np.nan), linalg.LinAlgError, "holds NaN"),
        (lambda: linalg.matrix_function(GOOD, "log"), TypeError, "f must be a function"),
        (lambda: linalg.matrix_function(GOOD, fvjp.sum), ValueError, "must keep .* shape"),
        (lambda: fvjp.svd_lowrank(GOOD), ValueError, "needs a random key"),
    ],
)
def test_bad_input_is_refused_in_the_users_terms(call, error, message):
    with pytest.raises(error, match=message):
        call()
