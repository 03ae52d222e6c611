"""The determinant's gradient is the cofactors, and its Hessian their derivative, at any rank."""

import jax
import mpmath
import numpy as np
import pytest

import fvjp
from tests.linalg.exact import assert_close, derivatives, normal, with_singular_values


def cofactors(a):
    def minor(i, j):
        kept = [[a[r, c] for c in range(a.cols) if c != j] for r in range(a.rows) if r != i]
        return expanded(kept)

    def expanded(rows):
        if not rows:
            return 1
        parts = ([row[:j] + row[j + 1 :] for row in rows[1:]] for j in range(len(rows)))
        return sum((-1) ** j * rows[0][j] * expanded(part) for j, part in enumerate(parts))

    return mpmath.matrix(
        [[(-1) ** (i + j) * minor(i, j) for j in range(a.cols)] for i in range(a.rows)]
    )


def hard_matrices(size, complex):
    """Those whose cofactors are not all 0."""
    regular = normal(size, size, complex=complex)
    ones = [1] * (size - 1)
    return [
        np.eye(size),
        np.eye(size, k=1),
        regular * (np.arange(size) > 0),
        regular[[0, *range(size - 1)]],
        with_singular_values([*ones, 0], size, size, complex),
        with_singular_values([*ones, 1e-5], size, size, complex),
        regular * 2.0 ** (105 // (size - 1)),  # The determinant overflows, and they do not.
        regular * 2.0 ** -(105 // (size - 1)),
    ]


@pytest.mark.parametrize(("size", "complex"), [(3, False), (4, False), (4, True)])
def test_both_derivatives_are_right_at_singular_huge_and_tiny_matrices(size, complex):
    lower_rank = [np.diag([0, 0, *range(2, size)]), np.zeros((size, size))]
    batch = np.stack(hard_matrices(size, complex) + lower_rank).astype("c8" if complex else "f4")
    direction = normal(*batch.shape, complex=complex)
    gradient = jax.grad(lambda a: fvjp.det(a).sum(), holomorphic=complex)
    first, second = jax.jit(lambda a, e: jax.jvp(gradient, (a,), (e,)))(batch, direction)

    with mpmath.workdps(50):
        want = [np.array(cofactors(mpmath.matrix(a.tolist())).tolist(), "c16") for a in batch]
    assert_close(first, want)
    curvature = np.array([derivatives(cofactors, *pair)[0] for pair in zip(batch, direction)])
    assert_close(second, curvature.round(40))


def test_no_partial_product_of_the_pivots_leaves_the_range():
    a = np.diag(np.float32(2) ** np.float32([100, 100, -100, -99]))
    assert fvjp.det(a) == 2
