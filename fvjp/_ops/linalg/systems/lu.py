"""The LU factorization with partial pivoting, in LAPACK's packed form and as three matrices."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from fvjp._core import (
    Fault,
    check_indices,
    kernel,
    named_result,
    op,
    poison,
    rule,
    staged,
)
from fvjp._ops.linalg.failures import first_zero_pivot, refuse
from fvjp._ops.linalg.matrices import (
    adjoint,
    by_columns,
    each,
    identity_like,
    matrix,
    narrowed,
    product,
    with_adjoints,
    with_columns,
)
from fvjp._ops.linalg.systems.triangular import (
    over_adjoint,
    require_system,
    side_by_side,
    substituted,
    triangular_solution,
)


@named_result
class LU(NamedTuple):
    P: Array
    L: Array
    U: Array


@named_result
class LUFactor(NamedTuple):
    LU: Array
    pivots: Array


@named_result
class LUFactorEx(NamedTuple):
    LU: Array
    pivots: Array
    info: Array


def rows_of(x: Array, order: Array) -> Array:
    """The rows of `x` in the order of a permutation."""
    if not order.shape[-1]:
        return x
    return jnp.take_along_axis(x, order[..., None], -2, mode="promise_in_bounds")


def one_hot_rows(order: Array) -> Array:
    """The matrix `M` for which `M·x` is `rows_of(x, order)`, as bools."""
    return order[..., None] == jnp.arange(order.shape[-1], dtype=order.dtype)


def undone(order: Array) -> Array:
    """The inverse of a permutation."""
    places = jnp.arange(order.shape[-1], dtype=order.dtype)
    return jnp.vectorize(lambda each: places.at[each].set(places), signature="(n)->(n)")(order)


def _triangles(packed: Array) -> tuple[Array, Array]:
    count = min(packed.shape[-2:])
    left = packed[..., :count]
    return jnp.tril(left, -1) + identity_like(left), jnp.triu(packed[..., :count, :])


@kernel
def lu_factors(a: Array) -> tuple[Array, Array, Array]:
    """The packed triangles, the swaps, and the order of the rows."""
    return lax.linalg.lu(a)


@rule
def _factor(a: Array) -> tuple[Array, Array, Array]:
    return lu_factors(by_columns(a))


@_factor.backward
@with_adjoints
def _(g: tuple[Array, None, None], y: tuple[Array, Array, Array], a: Array) -> Array:
    (packed, _, order), (rows, columns) = y, a.shape[-2:]
    count = min(rows, columns)
    lower, upper = _triangles(packed[..., :count, :])
    g_lower, g_upper = jnp.tril(g[0][..., :count, :count], -1), jnp.triu(g[0][..., :count, :])
    if rows > columns:  # The rows below the square are those of A·U⁻¹.
        below = over_adjoint(g[0][..., count:, :], upper)
        g_upper -= jnp.triu(adjoint(packed[..., count:, :]) @ below)
    inner = jnp.tril(product(adjoint(lower), g_lower) - product(g_upper, adjoint(upper)), -1)
    # The last column of `inner` is 0, so a last pivot of 0 need not divide it.
    is_last = jnp.arange(count) == count - 1
    inner = over_adjoint(inner, jnp.where(is_last & is_last[:, None], 1, upper[..., :count]))
    inner = g_upper + with_columns(inner, columns)
    square = substituted(lower.conj(), inner, lower=True, unit=True, transposed=True)
    whole = jnp.concatenate([square, below], -2) if rows > columns else square
    return rows_of(whole, undone(order))


def _factored(A: Array, pivot: bool) -> tuple[Array, Array, Array]:
    if not pivot:
        raise ValueError("pivot=False is not supported")
    return narrowed(_factor(matrix(A)), A)


@op(name="linalg.lu", complex=True)
def lu(A: Array, *, pivot: bool = True) -> LU:
    """`A = P·L·U`: a permutation, a lower triangle with a unit diagonal, and an upper triangle.

    Backward: `P·L⁻ᴴ·(g_U + tril(Lᴴ·g_L − g_U·Uᴴ, −1)·U⁻ᴴ)` for a square `A`.
    """
    packed, _, order = _factored(A, pivot)
    return LU(one_hot_rows(order).mT.astype(A.dtype), *_triangles(packed))


@staged
def _lu_factor(A: Array, pivot: bool) -> LUFactorEx:
    packed, swaps, _ = _factored(A, pivot)
    return LUFactorEx(packed, swaps + 1, first_zero_pivot(packed))


@op(name="linalg.lu_factor_ex", jit=False, complex=True)
def lu_factor_ex(A: Array, *, pivot: bool = True, check_errors: bool = False) -> LUFactorEx:
    """`lu_factor`, which also factors a singular matrix unless `check_errors`.

    `info` is the place of the first pivot that is 0, counted from 1, or else 0.

    Backward: that of `linalg.lu`.
    """
    found = _lu_factor(A, pivot)
    if check_errors:
        refuse(found.info, "A is singular")
    return found


@staged
def _nan_if_singular(packed: Array, info: Array) -> Array:
    return poison(packed, each(info != 0))


@op(name="linalg.lu_factor", jit=False, complex=True)
def lu_factor(A: Array, *, pivot: bool = True) -> LUFactor:
    """The triangles of `linalg.lu` in one matrix, and the row swaps, counted from 1.

    A singular matrix raises `LinAlgError`, and under `jit` gives NaN.

    Backward: that of `linalg.lu`.
    """
    packed, pivots, info = lu_factor_ex(A, pivot=pivot, check_errors=True)
    return LUFactor(_nan_if_singular(packed, info), pivots)


def _order_from(pivots: Array, packed: Array, name: str) -> tuple[Array, Array]:
    """The permutation that the swaps make, and for each matrix whether one is out of range."""
    rows, wanted = packed.shape[-2], (*packed.shape[:-2], min(packed.shape[-2:]))
    if pivots.dtype.kind not in "iu":
        raise TypeError(f"{name} must hold integers, not {pivots.dtype}")
    if pivots.shape != wanted:
        raise ValueError(f"{name} must have the shape {wanted}, not {pivots.shape}")
    is_bad = ((pivots < 1) | (pivots > rows)).any(-1)
    swaps = jnp.where(is_bad[..., None], 0, pivots.astype(jnp.int32) - 1)
    return lax.linalg.lu_pivots_to_permutation(swaps, rows), each(is_bad)


def _check_pivots(LU: Array, pivots: Array) -> Fault | None:
    return check_indices(pivots - 1, LU.shape[-2], "pivot − 1 =")


def _check_unpacked_pivots(LU_data: Array, LU_pivots: Array, unpack_pivots: bool) -> Fault | None:
    return _check_pivots(LU_data, LU_pivots) if unpack_pivots else None


@op(method="none", check=_check_unpacked_pivots, complex=True)
def lu_unpack(
    LU_data: Array, LU_pivots: Array, unpack_data: bool = True, unpack_pivots: bool = True
) -> LU:
    """The `P`, `L` and `U` of what `linalg.lu_factor` gives. Those not asked for are empty.

    Backward: the strict lower triangle of `g_L`, and the upper one of `g_U`.
    """
    packed = matrix(LU_data, "LU_data")
    permutation = lower = upper = jnp.zeros(0, packed.dtype)
    if unpack_pivots:
        order, is_bad = _order_from(LU_pivots, packed, "LU_pivots")
        permutation = poison(one_hot_rows(order).mT.astype(packed.dtype), is_bad)
    if unpack_data:
        lower, upper = _triangles(packed)
    return narrowed(LU(permutation, lower, upper), LU_data)


@staged
def _lu_solve(LU: Array, pivots: Array, B: Array, left: bool, adjoint: bool) -> tuple[Array, Array]:
    packed, b = matrix(LU, "LU", square=True), matrix(B, "B")
    require_system(left, LU=LU, B=B)
    order, is_bad = _order_from(pivots, packed, "pivots")
    packed = packed.conj() if adjoint else packed
    b, parted = side_by_side(b if left else b.mT, packed.shape[:-2])
    if left != adjoint:
        halfway = triangular_solution(packed, rows_of(b, order), lower=True, unit=True)
        x = triangular_solution(packed, halfway, lower=False)
    else:
        halfway = triangular_solution(packed.mT, b, lower=True)
        x = rows_of(triangular_solution(packed.mT, halfway, lower=False, unit=True), undone(order))
    x = parted(poison(x, is_bad))
    return narrowed(x if left else x.mT, B), first_zero_pivot(packed)


@op(name="linalg.lu_solve", jit=False, check=_check_pivots, complex=True)
def lu_solve(
    LU: Array, pivots: Array, B: Array, *, left: bool = True, adjoint: bool = False
) -> Array:
    """`linalg.solve`, given what `linalg.lu_factor` makes of `A`. With `adjoint` it is for `Aᴴ`.

    Backward: that of two calls of `linalg.solve_triangular`.
    """
    x, info = _lu_solve(LU, pivots, B, left, adjoint)
    refuse(info, "LU is singular")
    return x
