"""Least squares."""

from typing import Literal, NamedTuple

import jax.numpy as jnp
from jax import Array

from fvjp._core import default_int, named_result, op, staged
from fvjp._ops.linalg.failures import first_zero_pivot, refuse
from fvjp._ops.linalg.matrices import adjoint, common_batch, matrix, narrowed
from fvjp._ops.linalg.spectra.pseudoinverse import pseudoinverse, tolerances
from fvjp._ops.linalg.spectra.svd import svdvals
from fvjp._ops.linalg.systems.qr import factored
from fvjp._ops.linalg.systems.solving import holds_vectors
from fvjp._ops.linalg.systems.triangular import side_by_side, triangular_solution
from fvjp._ops.products.matrices import matmul


@named_result
class Lstsq(NamedTuple):
    solution: Array
    residuals: Array
    rank: Array
    singular_values: Array


def _at_full_rank(a: Array, b: Array) -> tuple[Array, Array]:
    """The solution by QR, and the `info` of its triangle."""
    is_tall = a.shape[-2] >= a.shape[-1]
    q, r = factored(a if is_tall else adjoint(a), complete=False)
    b, parted = side_by_side(matmul(adjoint(q), b) if is_tall else b, a.shape[:-2])
    x = parted(triangular_solution(r if is_tall else adjoint(r), b, lower=not is_tall))
    return x if is_tall else matmul(q, x), first_zero_pivot(r)


@staged
def _lstsq(A: Array, B: Array, rcond: Array | float | None, driver: str) -> tuple[Lstsq, Array]:
    a, is_vector = matrix(A), holds_vectors(A, B)
    columns = B[..., None] if is_vector else B
    b, batch = matrix(columns, "B"), common_batch(A=A, B=columns)
    if a.shape[-2] != b.shape[-2]:
        raise ValueError(f"A of shape {A.shape} and B of shape {B.shape} differ in their rows")

    residuals = values = jnp.zeros(0, a.real.dtype)
    if driver == "gels":
        (x, info), rank = _at_full_rank(a, b), jnp.zeros(0, default_int())
    else:
        if rcond is not None:  # As in LAPACK, a negative one stands for one rounding.
            rcond = jnp.where(rcond < 0, jnp.finfo(a.dtype).eps, rcond)
        inverse, rank = pseudoinverse(a, *tolerances(a, None, rcond), hermitian=False)
        x, rank, info = matmul(inverse, b), jnp.broadcast_to(rank, batch), jnp.array(0)
    if driver != "gelsy" and a.shape[-2] > a.shape[-1]:
        errors = matmul(a, x) - b
        residuals = (errors * errors.conj()).real.sum(-2)
    if driver in ("gelsd", "gelss"):
        values = jnp.broadcast_to(svdvals(a), (*batch, min(a.shape[-2:])))
    return narrowed(Lstsq(x[..., 0] if is_vector else x, residuals, rank, values), A), info


@op(name="linalg.lstsq", jit=False, complex=True)
def lstsq(
    A: Array,
    B: Array,
    rcond: Array | float | None = None,
    *,
    driver: Literal["gels", "gelsy", "gelsd", "gelss"] | None = None,
) -> Lstsq:
    """The smallest `X` that minimizes `‖A·X − B‖`, which is `pinv(A, rcond)·B`.

    `driver` says which results are not empty, as in PyTorch: the rank for all but `"gels"`, the
    residuals of a tall `A` for all but the default `"gelsy"`, and the singular values for the other
    two. `"gels"` goes through `linalg.qr`, and refuses a pivot of 0 as `linalg.solve` does.

    Backward: those of `linalg.pinv` and `matmul`.
    """
    found, info = _lstsq(A, B, rcond, driver or "gelsy")
    if driver == "gels":
        refuse(info, "A does not have full rank")
    return found
