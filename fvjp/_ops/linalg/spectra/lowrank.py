"""The leading singular vectors, from a random sketch of the matrix."""

import jax
from jax import Array

from fvjp._core import broadcasts_to, op, require_at_most, require_between, require_same_dtype, wide
from fvjp._core.limits import MOST_STEPS
from fvjp._ops.layers.dropout import require_key
from fvjp._ops.linalg.matrices import adjoint, matrix, narrowed
from fvjp._ops.linalg.spectra.svd import SVD, thin_svd, with_phases_fixed
from fvjp._ops.linalg.systems.qr import factored
from fvjp._ops.products.matrices import matmul
from fvjp._ops.reductions.sums import mean

_DEFAULT_RANK = 6

_MOST_ITERATIONS = 1 << 8
"""Each is traced. A few are enough for any matrix."""

_REMEDY = "past the rank of A, and at a repeated value, the vectors have no gradient: lower q"


def _basis(x: Array) -> Array:
    return factored(x, complete=False).Q


def _sketched(a: Array, q: int, niter: int, key: Array | None) -> tuple[Array, Array, Array]:
    """Algorithm 5.1 of Halko, Martinsson and Tropp, 2009."""
    require_between("q", q, 0)
    require_between("niter", niter, 0)
    require_at_most(MOST_STEPS, "q", q)
    require_at_most(_MOST_ITERATIONS, "niter", niter)
    key = require_key(key, "the sketch needs a random key")
    is_wide = a.shape[-2] < a.shape[-1]
    tall = adjoint(a) if is_wide else a
    basis = _basis(matmul(tall, jax.random.normal(key, (tall.shape[-1], q), a.dtype)))
    for _ in range(niter):
        basis = _basis(matmul(tall, _basis(matmul(adjoint(tall), basis))))
    u, values, vh = thin_svd(matmul(adjoint(basis), tall))
    u, values, vh = with_phases_fixed(SVD(matmul(basis, u), values, vh))
    return (adjoint(vh), values, u) if is_wide else (u, values, adjoint(vh))


@op(method="none", complex=True, remedy=_REMEDY)
def svd_lowrank(
    A: Array,
    q: int | None = _DEFAULT_RANK,
    niter: int | None = 2,
    M: Array | None = None,
    *,
    key: Array | None = None,
) -> tuple[Array, Array, Array]:
    """`U`, `S` and `V` with `A − M ≈ U·diag(S)·Vᴴ` of rank `q`, after `niter` subspace iterations.

    `key` is a JAX random key, and is required.

    Backward: those of `matmul`, `linalg.qr` and `linalg.svd`.
    """
    a = matrix(A)
    if M is not None:
        require_same_dtype(A=A, M=M)
        if not broadcasts_to(M.shape, A.shape):
            raise ValueError(f"M of shape {M.shape} does not broadcast to A of shape {A.shape}")
        a = a - wide(M)
    rank, iterations = _DEFAULT_RANK if q is None else q, 2 if niter is None else niter
    return narrowed(_sketched(a, rank, iterations, key), A)


@op(method="none", complex=True, remedy=_REMEDY)
def pca_lowrank(
    A: Array,
    q: int | None = None,
    center: bool = True,
    niter: int = 2,
    *,
    key: Array | None = None,
) -> tuple[Array, Array, Array]:
    """`svd_lowrank` of `A` less its mean row. The columns of `V` are the principal directions.

    Backward: that of `svd_lowrank`.
    """
    a = matrix(A)
    most = min(a.shape[-2:])
    rank = min(_DEFAULT_RANK, most) if q is None else q
    require_between("q", rank, 0, most)
    return narrowed(_sketched(a - mean(a, -2, True) if center else a, rank, niter, key), A)
