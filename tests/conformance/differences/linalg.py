"""Where the linear algebra leaves PyTorch on one of its samples."""

from functools import partial

import jax

from tests.conformance.differences import Difference, spelled


def _samples_of(*ops):
    return lambda call: call.op in ops and call.error is None


def _unrounded(x):
    """Rounding would make the matrices singular, or tie their values. tests/linalg has those."""
    return x


_OF_FULL_RANK = [
    *["cond", "eigvalsh", "inv", "inv_ex", "lu", "lu_factor"],
    *["lu_factor_ex", "lu_solve", "matrix_power", "qr", "slogdet", "solve", "solve_ex"],
    *["solve_triangular", "svdvals", "tensorinv", "tensorsolve", "det"],
]

TABLE = [
    Difference(
        "signs of vectors",
        "The signs, phases and order of eigenvectors and singular vectors are a library's own."
        " Columns that complete a basis have their true gradient or NaN; PyTorch drops it.",
        _samples_of("linalg.eig", "linalg.eigvals", "linalg.eigh", "linalg.svd"),
        spelled,
        rounded=_unrounded,
    ),
    Difference(
        "random sketches",
        "The draw comes from `key`. Checked against PyTorch's algorithm on fvjp's draw.",
        _samples_of("svd_lowrank", "pca_lowrank"),
        lambda call: partial(spelled(call), key=jax.random.key(0)),
        adapt=lambda kwargs: {**kwargs, "key": jax.random.key(0)},
        rounded=_unrounded,
    ),
    Difference(
        "a complex `cholesky`",
        "Its gradient is Hermitian; PyTorch's has a skew part too, which no Hermitian change sees.",
        _samples_of("linalg.cholesky", "linalg.cholesky_ex"),
        lambda call: lambda a, **options: call.pytorch((a + a.mH) / 2, **options),
        rounded=_unrounded,
    ),
    Difference(
        "singular reflectors",
        "`householder_product` and `ormqr` have their gradient there; PyTorch's is NaN.",
        _samples_of("linalg.householder_product", "ormqr"),
        spelled,
    ),
    Difference(
        "a Cholesky factor's other triangle",
        "It is not read, so its gradient is 0; PyTorch gives it one.",
        _samples_of("cholesky_solve", "cholesky_inverse"),
        spelled,
        rounded=_unrounded,
    ),
    Difference(
        "`pinv` and `lstsq`",
        "`pinv` has its true gradient also when values that are not 0 are cut off, and with"
        " `hermitian` never reads the upper triangle. `lstsq`'s singular values have a gradient.",
        _samples_of("linalg.pinv", "linalg.lstsq"),
        spelled,
        rounded=_unrounded,
    ),
    Difference(
        "matrices of full rank",
        "As in PyTorch. They are not run again rounded, which would make them singular.",
        _samples_of("logdet", "pinverse", *(f"linalg.{name}" for name in _OF_FULL_RANK)),
        lambda call: call.pytorch,
        rounded=_unrounded,
    ),
]
