"""At ties and low rank a gradient is right where the cotangents determine it, and else NaN."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import fvjp
from fvjp import linalg
from tests.linalg.exact import (
    SCALES,
    assert_close,
    normal,
    slope,
    with_eigenvalues,
    with_singular_values,
)

W = normal(4, 4, seed=3)


def weighed(y):
    return (y * W[: y.shape[0], : y.shape[1]]).sum().real


def projector(vectors):
    return weighed(vectors @ vectors.conj().T)


def of_eigh(loss):
    return lambda library, a, scale: loss(*rescaled(library.eigh((a + a.conj().T) / 2), 0, scale))


def of_svd(loss):
    return lambda library, a, scale: loss(*rescaled(library.svd(a), 1, scale))


def of_qr(loss):
    return lambda library, a, scale: loss(*rescaled(library.qr(a, "complete"), 1, scale))


def of_eig(loss):
    def sorted_loss(library, a, scale):
        values, vectors = rescaled(library.eig(a), 0, scale)
        order = values.real.argsort()
        return loss(values[order], vectors[:, order])

    return sorted_loss


def rescaled(results, place, scale):
    return [y * (1 / scale) if i == place else y for i, y in enumerate(results)]


def gradients(loss, a):
    """At each of the scales, with the scale taken out again."""
    both = jax.vmap(lambda scale: fvjp.grad(lambda x: loss(linalg, x, scale))(a * scale) * scale)
    return np.asarray(jax.jit(both)(SCALES))


PAIR_BELOW, COMPLEX_PAIR_BELOW = (with_eigenvalues([2, 2, 7], kind) for kind in (False, True))
RANK_ONE = with_singular_values([3], 4, 3)
DEPENDENT = normal(4, 3)[:, [0, 1, 0]]

DETERMINED = {
    "eigh's values alone": (of_eigh(lambda w, v: (w**3).sum()), PAIR_BELOW),
    "a simple eigenvector": (of_eigh(lambda w, v: w[2] * projector(v[:, 2:])), COMPLEX_PAIR_BELOW),
    "eig's simple vector": (of_eig(lambda w, v: projector(v[:, 2:])), PAIR_BELOW),
    "the leading triple": (of_svd(lambda u, s, vh: weighed(u[:, :1] * s[0] @ vh[:1])), RANK_ONE),
    "a null vector": (
        of_svd(lambda u, s, vh: projector(vh[2:].T)),
        with_singular_values([3, 3], 4, 3, complex=True),
    ),
    "the normal of a plane": (
        of_svd(lambda u, s, vh: projector(vh[2:].T)),
        with_singular_values([1, 1], 2, 3),
    ),
    "independent columns": (of_qr(lambda q, r: weighed(q[:, :2] @ r[:2])), DEPENDENT),
    "a square's last pivot": (
        of_qr(lambda q, r: weighed(q @ r) + projector(q[:, 2:])),
        DEPENDENT[:3],
    ),
    "qr's one last column": (of_qr(lambda q, r: projector(q[:, 3:])), normal(4, 3)),
}


@pytest.mark.parametrize(("loss", "a"), DETERMINED.values(), ids=DETERMINED)
def test_a_determined_gradient_is_right_at_every_scale(loss, a):
    want = slope(lambda a: loss(np.linalg, a, 1), a)
    assert_close(gradients(loss, a), [want] * len(SCALES))


UNDETERMINED = {
    "whitening": (of_eigh(lambda w, v: weighed(v * w**-0.5 @ v.T)), PAIR_BELOW),
    # The vectors' cotangent is 0 here, and the gradient still depends on it.
    "the logarithm of 1": (
        of_eigh(lambda w, v: weighed(v * jnp.log(w) @ v.T)),
        np.eye(3, dtype="f4"),
    ),
    "a Jordan block": (of_eig(lambda w, v: (w**2).sum().real), np.float32([[1, 1], [0, 1]])),
    "a zero singular value": (
        of_svd(lambda u, s, vh: weighed(u[:, :2] * s @ vh)),
        np.eye(3, 2, dtype="f4") * np.float32([1, 0]),
    ),
    "two further columns": (of_svd(lambda u, s, vh: weighed(u[:, 2:])), normal(4, 2)),
    "a dependent column": (of_qr(lambda q, r: weighed(q @ r)), DEPENDENT),
}


@pytest.mark.parametrize(("loss", "a"), UNDETERMINED.values(), ids=UNDETERMINED)
def test_an_undetermined_gradient_is_nan_in_both_modes(loss, a):
    def both(a):
        function = lambda a: loss(linalg, a, 1)  # noqa: E731
        return jax.grad(function)(a), jax.jvp(function, (a,), (a + 1,))[1]

    gradient, tangent = jax.jit(both)(a)
    assert np.isnan(gradient).any() and np.isnan(tangent)


def test_scaling_keeps_a_tiny_value_beside_a_huge_one():
    values = np.sort(SCALES)
    np.testing.assert_allclose(linalg.eigvalsh(np.diag(values)), values, 1e-6)
    np.testing.assert_allclose(linalg.svdvals(np.diag(values)), values[::-1], 1e-6)


def test_a_tie_spoils_only_its_own_matrix_and_checked_names_the_remedy():
    batch = np.stack([PAIR_BELOW, with_eigenvalues([1, 2, 7])])
    gradient = jax.jit(jax.grad(lambda a: (linalg.eigh(a).eigenvectors ** 3).sum()))
    assert np.isnan(gradient(batch)).any((1, 2)).tolist() == [True, False]
    with pytest.raises(ValueError, match=r"^linalg.eigh at .*backward.*linalg.matrix_function"):
        fvjp.checked(gradient)(batch)


def test_the_curvature_of_eigenvalues_is_right_beside_a_tie_and_nan_at_it():
    def curvature(loss, a):
        return jax.grad(lambda a: weighed(jax.grad(lambda a: loss(linalg.eigvalsh(a)))(a)))(a)

    def slope_of_largest(a):
        return projector(np.linalg.eigh((a + a.T) / 2)[1][:, 2:])

    beside, at = jax.jit(
        lambda a, b: (curvature(lambda w: w[2], a), curvature(lambda w: ((w - 1) ** 2).sum(), b))
    )(PAIR_BELOW, np.eye(3, dtype="f4"))
    assert_close(beside, slope(slope_of_largest, PAIR_BELOW))
    assert np.isnan(at).all()


def test_columns_that_are_left_unused_do_not_spoil_a_hessian():
    def loss(library, a):
        return projector(library.svd(a)[0][:, :1])

    a = normal(3, 1)
    got = jax.jit(lambda a: jax.jvp(jax.grad(lambda a: loss(linalg, a)), (a,), (W[:3, :1],))[1])(a)
    assert_close(
        got, slope(lambda a: weighed(slope(lambda a: loss(np.linalg, a), a, 1e-4)), a, 1e-4)
    )


def test_the_nuclear_norm_has_a_subgradient_at_low_rank_and_a_hessian_at_a_tie():
    gradient = jax.grad(lambda a: fvjp.norm(a, "nuc"))
    low, (_, curvature) = jax.jit(lambda a: (gradient(a), jax.jvp(gradient, (jnp.eye(4),), (W,))))(
        RANK_ONE
    )
    np.testing.assert_allclose([np.vdot(low, RANK_ONE), np.linalg.norm(low, 2)], [3, 1], 1e-5)
    assert_close(curvature, (W - W.T) / 2)


def test_the_pseudoinverse_is_right_at_ties_at_low_rank_and_with_values_cut_off():
    spectra = [2, 2, 2], [2, 2], [2, 2, 0.5], [2, 0.5, 0.5]
    batch = np.stack([with_singular_values(values, 4, 3) for values in spectra])
    want = [slope(lambda a: weighed(np.linalg.pinv(a, 0.4)), a) for a in batch]

    def gradient(a, scale):  # The gradient goes as scale⁻², so half of that is taken out first.
        return jax.grad(lambda a: weighed(linalg.pinv(a, rtol=0.4) * scale))(a * scale) * scale

    every = jax.jit(jax.vmap(jax.vmap(gradient, (0, None)), (None, 0)))
    assert_close(every(batch, SCALES), [want] * len(SCALES))


def test_the_checker_takes_a_factors_flipped_sign_for_a_jump():
    # LAPACK leaves a column unreflected just where it is triangular already.
    assert fvjp.compare(linalg.qr, np.float32([[1, 1], [1, -1], [0, 0]]), search=False).ok
