"""Eigenvalues and eigenvectors, of Hermitian matrices and of any."""

from functools import partial
from typing import Literal, NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from fvjp._core import named_result, op, poison, rule, smaller
from fvjp._ops.linalg.matrices import (
    adjoint,
    each,
    largest_entry,
    matrix,
    narrowed,
    on_diagonal,
    product,
    skew_part,
    with_adjoints,
)
from fvjp._ops.linalg.spectra.decomposing import phases_of, unit_of, with_tangent
from fvjp._ops.linalg.systems.solving import inverted
from fvjp._ops.linalg.ties import (
    gaps_of,
    has_tie,
    new_witness,
    reciprocal_unless,
    resolution,
    ties_among,
    undetermined,
    values_cotangent,
    witnessed,
)

Triangle = Literal["L", "U", "l", "u"]

Witnessed = tuple[Array, Array, Array]
"""The eigenvalues, the eigenvectors, and the witness to the vectors' use."""

_REMEDY = (
    "at a repeated eigenvalue the eigenvectors have no gradient: use linalg.matrix_function, "
    "which is exact there"
)


@named_result
class Eig(NamedTuple):
    eigenvalues: Array
    eigenvectors: Array


def hermitian_eig(a: Array, *, lower: bool = True) -> Eig:
    """The decomposition of the matrix that one triangle of `a` stands for, with no rule."""
    unit = unit_of(jnp.tril(a) if lower else jnp.triu(a))
    vectors, values = lax.linalg.eigh(a * each(1 / unit), lower=lower, symmetrize_input=False)
    return Eig(values * unit[..., None], vectors)


@rule
def _eigh(a: Array, *, lower: bool) -> Witnessed:
    return *hermitian_eig(a, lower=lower), new_witness(a)


@_eigh.backward
@with_adjoints
def _(g: Witnessed, y: Witnessed, a: Array, *, lower: bool) -> Array:
    values, vectors = y[0], witnessed(y[1], y[2])
    gaps = gaps_of(values)
    is_close, is_tied = ties_among(values)
    g_values = values_cotangent(g[0], is_tied, g[2])
    g_vectors = undetermined(g[1], is_tied[..., None, :])
    turn = skew_part(product(adjoint(vectors), g_vectors)) * reciprocal_unless(is_close, gaps)
    return product(vectors, turn + on_diagonal(g_values), adjoint(vectors))


@op(name="linalg.eigh", complex=True, remedy=_REMEDY)
def eigh(A: Array, UPLO: Triangle = "L") -> Eig:
    """The ascending eigenvalues and the eigenvectors of a Hermitian matrix, from one triangle.

    A complex eigenvector's largest entry is real and positive.

    Backward: `V·(diag(g_λ) + skew(Vᴴ·g_V)/(λⱼ − λᵢ))·Vᴴ`. At repeated eigenvalues it is right if
    the vectors are unused, or if the tied values and vectors have no cotangent, and else NaN.
    """
    values, vectors, witness = _eigh(matrix(A, square=True), lower=UPLO in "Ll")
    vectors = witnessed(vectors, witness)
    return narrowed(Eig(values, vectors * phases_of(vectors)), A)


def _hermitian_values_pushed(a: Array, tangent: Array, *, lower: bool) -> tuple[Array, Array]:
    values, vectors, witness = _eigh(a, lower=lower)
    vectors = witnessed(vectors, witness)
    return values, (vectors.conj() * product(tangent, vectors)).sum(-2).real


@op(name="linalg.eigvalsh", complex=True, remedy=_REMEDY)
def eigvalsh(A: Array, UPLO: Triangle = "L") -> Array:
    """The eigenvalues of `linalg.eigh`.

    Backward: `V·diag(g)·Vᴴ`.
    """
    lower = UPLO in "Ll"
    values = with_tangent(
        lambda a: hermitian_eig(a, lower=lower).eigenvalues,
        partial(_hermitian_values_pushed, lower=lower),
    )
    return narrowed(values(matrix(A, square=True)), A)


def _general_eig(a: Array, *, vectors: bool) -> list[Array]:
    unit = unit_of(a)
    values, *others = lax.linalg.eig(
        a * each(1 / unit),
        compute_left_eigenvectors=False,
        compute_right_eigenvectors=vectors,
        enable_eigvec_derivs=True,
    )
    return [values * unit[..., None], *others]


def _dual_basis(values: Array, vectors: Array, size: Array) -> tuple[Array, Array]:
    """`V⁻¹`, or NaN for a matrix that lacks eigenvectors, and which eigenvalues count as equal."""
    dual = inverted(vectors).inverse
    # Rounding moves an eigenvalue by as much more as its left eigenvector is long.
    condition = jnp.abs(lax.stop_gradient(dual)).max(-1, initial=0)
    reach = resolution(each(size) * smaller(condition[..., :, None], condition[..., None, :]))
    is_close = jnp.abs(gaps_of(values)) <= reach
    is_defective = has_tie(is_close) & (condition > jnp.finfo(size.dtype).eps ** -0.25)
    return poison(dual, each(is_defective.any(-1))), is_close


def _size(a: Array, values: Array) -> Array:
    return largest_entry(a) + largest_entry(values[..., None])


@rule(has_aux=True)
def _eig(a: Array) -> tuple[Witnessed, Array]:
    values, vectors = _general_eig(a, vectors=True)
    return (values, vectors, new_witness(a)), _size(a, values)


@_eig.backward
@with_adjoints
def _(g: Witnessed, y: tuple[Witnessed, Array], a: Array) -> Array:
    (values, vectors, witness), size = y
    vectors = witnessed(vectors, witness)
    dual, is_close = _dual_basis(values, vectors, size)
    is_tied = has_tie(is_close)
    g_values = values_cotangent(g[0], is_tied, g[2])
    g_vectors = undetermined(g[1], is_tied[..., None, :])
    # Each vector keeps its length.
    g_vectors -= vectors * (vectors.conj() * g_vectors).sum(-2, keepdims=True)
    turn = adjoint(vectors) @ g_vectors * reciprocal_unless(is_close, gaps_of(values).conj())
    return adjoint(dual) @ (turn + on_diagonal(g_values)) @ adjoint(vectors)


_GENERAL_REMEDY = (
    "at a repeated eigenvalue the eigenvectors have no gradient: use linalg.matrix_exp, "
    "linalg.matrix_power or, for a Hermitian matrix, linalg.matrix_function"
)


@op(name="linalg.eig", complex=True, remedy=_GENERAL_REMEDY)
def eig(A: Array) -> Eig:
    """The complex eigenvalues, in no order, and eigenvectors of length 1.

    An eigenvector's largest entry is real and positive.

    Backward: `V⁻ᴴ·(diag(g_λ) + Vᴴ·g_V/conj(λⱼ − λᵢ))·Vᴴ`, for the part of `g_V` that is across each
    vector. Ties are as in `linalg.eigh`, and a matrix that lacks eigenvectors gets NaN.
    """
    values, vectors, witness = _eig(matrix(A, square=True))
    vectors = witnessed(vectors, witness)
    return Eig(values, vectors * phases_of(vectors))


def _general_values_pushed(a: Array, tangent: Array) -> tuple[Array, Array]:
    values, vectors, witness = _eig(a)
    vectors = witnessed(vectors, witness)
    dual, _ = _dual_basis(values, vectors, _size(a, values))
    return values, (dual.mT * (tangent.astype(vectors.dtype) @ vectors)).sum(-2)


@op(name="linalg.eigvals", complex=True, remedy=_GENERAL_REMEDY)
def eigvals(A: Array) -> Array:
    """The eigenvalues of `linalg.eig`.

    Backward: `V⁻ᴴ·diag(g)·Vᴴ`, and NaN for a matrix that lacks eigenvectors.
    """
    values = with_tangent(lambda a: _general_eig(a, vectors=False)[0], _general_values_pushed)
    return values(matrix(A, square=True))
