"""The QR factorization, and products of the Householder reflectors that it is made of."""

from typing import Literal, NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from fvjp._core import is_complex, named_result, op, require_same_dtype, rule, wide
from fvjp._ops.linalg.matrices import (
    adjoint,
    diagonal_of,
    halved_lower,
    identity_like,
    matrix,
    narrowed,
    product,
    with_adjoints,
    with_columns,
)
from fvjp._ops.linalg.systems.triangular import over_adjoint, triangular_solution
from fvjp._ops.linalg.ties import from_completion, resolution, undetermined
from fvjp._ops.products.matrices import matmul


@named_result
class QR(NamedTuple):
    Q: Array
    R: Array


@rule
def factored(a: Array, *, complete: bool) -> QR:
    return QR(*lax.linalg.qr(a, full_matrices=complete))


@factored.backward
@with_adjoints
def _(g: QR, y: QR, a: Array, *, complete: bool) -> Array:
    rows, columns = a.shape[-2:]
    count = min(rows, columns)
    q, r = y.Q[..., :count], y.R[..., :count, :]
    square = r[..., :count]

    # A column that depends on those before it leaves its own direction open, and all later ones.
    is_zero = jnp.abs(diagonal_of(square)) <= resolution(jnp.abs(square).max(-2, initial=0))
    is_open = is_zero
    if rows <= columns and not is_complex(a.dtype):  # The last is what the others leave over.
        is_open &= jnp.arange(count) < count - 1
    is_open = jnp.cumsum(is_open, -1) > 0
    g_q = undetermined(g.Q[..., :count], is_open[..., None, :])
    g_r = undetermined(jnp.triu(g.R[..., :count, :]), is_open[..., None])
    if y.Q.shape[-1] > count:
        g_q += from_completion(g.Q, y.Q, count, is_open.any(-1) | is_complex(a.dtype))

    within = product(adjoint(q), g_q)
    turn = within - product(g_r, adjoint(r))
    turn = halved_lower(turn - adjoint(turn))
    moved = product(q, turn - within) + g_q if rows > columns else product(q, turn)
    regular = jnp.where((is_zero | is_open)[..., None, :], identity_like(square), square)
    return product(q, g_r) + with_columns(over_adjoint(moved, regular), columns)


@op(
    name="linalg.qr",
    complex=True,
    remedy="past the rank of A the factors have no gradient: use only the leading columns of Q "
    "and rows of R",
)
def qr(A: Array, mode: Literal["reduced", "complete", "r"] = "reduced") -> QR:
    """`A = Q·R`, with orthonormal columns in `Q` and an upper triangular `R`.

    With `"complete"` `Q` is square, and with `"r"` it is empty.

    Backward: `Q·g_R + (g_Q − Q·Qᴴ·g_Q + Q·Φ(X − Xᴴ))·R⁻ᴴ` with `X = Qᴴ·g_Q − g_R·Rᴴ`, where `Φ`
    keeps the lower triangle and halves the diagonal. At low rank it is right if the cotangents past
    the independent leading columns are 0, and else NaN.
    """
    q, r = factored(matrix(A), complete=mode == "complete")
    return narrowed(QR(jnp.zeros(0, q.dtype) if mode == "r" else q, r), A)


def _reflectors(A: Array, tau: Array, name: str) -> tuple[Array, Array]:
    """The vectors that the first columns of `A` hold below the diagonal, and their scales."""
    a = matrix(A, name)
    require_same_dtype(**{name: A, "tau": tau})
    if (
        tau.ndim != a.ndim - 1
        or tau.shape[:-1] != a.shape[:-2]
        or tau.shape[-1] > min(a.shape[-2:])
    ):
        raise ValueError(
            f"tau of shape {tau.shape} must have the batch dims of {name}, of shape {A.shape}, and "
            "no more entries than that has rows or columns"
        )
    below = a[..., : tau.shape[-1]]
    return jnp.tril(below, -1) + identity_like(below), wide(tau)


def _reflected(vectors: Array, tau: Array, x: Array, *, undo: bool) -> Array:
    """`Q·x` or `Qᴴ·x` for `Q = Π(I − τ·v·vᴴ)`, which is `I − V·(I + τ·triu(VᴴV, 1))⁻¹·τ·Vᴴ`."""
    tau = (tau.conj() if undo else tau)[..., None]
    overlaps = tau * matmul(adjoint(vectors), vectors)
    shares = triangular_solution(overlaps, tau * matmul(adjoint(vectors), x), lower=undo, unit=True)
    return x - matmul(vectors, shares)


@op(name="linalg.householder_product", aliases=["orgqr"], complex=True)
def householder_product(A: Array, tau: Array) -> Array:
    """The first columns of the product of the reflectors `I − τ·v·vᴴ` that `A` and `tau` hold.

    Backward: those of `matmul` and `linalg.solve_triangular`, which apply all reflectors at once.
    """
    vectors, scales = _reflectors(A, tau, "A")
    if A.shape[-2] < A.shape[-1]:
        raise ValueError(f"A of shape {A.shape} must have at least as many rows as columns")
    return narrowed(_reflected(vectors, scales, identity_like(wide(A)), undo=False), A)


@op(complex=True)
def ormqr(
    input: Array, tau: Array, other: Array, left: bool = True, transpose: bool = False
) -> Array:
    """`Q·other`, or `other·Q` unless `left`, for the product `Q` of the reflectors or its adjoint.

    Backward: that of `linalg.householder_product`.
    """
    (vectors, scales), x = _reflectors(input, tau, "input"), matrix(other, "other")
    require_same_dtype(input=input, other=other)
    if x.shape[:-2] != input.shape[:-2] or x.shape[-2 if left else -1] != input.shape[-2]:
        raise ValueError(
            f"other of shape {other.shape} must have the batch dims of input, of shape "
            f"{input.shape}, and as many {'rows' if left else 'columns'} as that has rows"
        )
    if left:
        return narrowed(_reflected(vectors, scales, x, undo=transpose), input)
    return narrowed(adjoint(_reflected(vectors, scales, adjoint(x), undo=not transpose)), input)
