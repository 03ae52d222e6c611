"""Square systems and inverses."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

from fvjp._core import Shape, canonical_dims, named_result, op, rule, staged
from fvjp._ops.linalg.failures import first_zero_pivot, refuse
from fvjp._ops.linalg.matrices import by_columns, matrix, narrowed, product
from fvjp._ops.linalg.systems.lu import lu_factors, one_hot_rows, rows_of, undone
from fvjp._ops.linalg.systems.triangular import require_system, side_by_side, substituted

Factors = tuple[Array, Array]
"""The packed triangles of an LU factorization, and its order of rows."""


@named_result
class SolveEx(NamedTuple):
    result: Array
    info: Array


@named_result
class InvEx(NamedTuple):
    inverse: Array
    info: Array


def _through_triangles(packed: Array, b: Array) -> Array:
    return substituted(packed, substituted(packed, b, lower=True, unit=True), lower=False)


@rule(has_aux=True)
def _solution(a: Array, b: Array) -> tuple[SolveEx, Factors]:
    packed, _, order = lu_factors(by_columns(a))
    x = _through_triangles(packed, rows_of(b, order))
    return SolveEx(x, first_zero_pivot(packed)), (packed, order)


@_solution.backward
def _(g: SolveEx, y: tuple[SolveEx, Factors], a: Array, b: Array) -> tuple[Array, Array]:
    (x, _), (packed, order) = y
    g_b = substituted(packed, g.result, lower=False, transposed=True)
    g_b = rows_of(substituted(packed, g_b, lower=True, unit=True, transposed=True), undone(order))
    return product(-g_b, x.mT), g_b


def holds_vectors(A: Array, B: Array) -> bool:
    """PyTorch's test for whether the right-hand sides are vectors, not matrices."""
    return B.ndim == 1 or B.shape == A.shape[:-1]


@staged
def _solve(A: Array, B: Array, left: bool) -> SolveEx:
    a, is_vector = matrix(A, square=True), holds_vectors(A, B)
    if is_vector and not left:
        raise ValueError(
            f"with left=False, B must hold matrices, but of shape {B.shape} it is vectors"
        )
    columns = B[..., None] if is_vector else B
    b = matrix(columns, "B")
    require_system(left, A=A, B=columns)
    b, parted = side_by_side(b if left else b.mT, a.shape[:-2])
    x, info = _solution(a if left else a.mT, b)
    x = parted(x) if left else parted(x).mT
    return SolveEx(narrowed(x[..., 0] if is_vector else x, A), info)


@op(name="linalg.solve_ex", jit=False, complex=True)
def solve_ex(A: Array, B: Array, *, left: bool = True, check_errors: bool = False) -> SolveEx:
    """`solve`, with NaN in place of the error unless `check_errors`.

    `info` is the place of the first pivot that is 0, counted from 1, or else 0.

    Backward: that of `linalg.solve`.
    """
    found = _solve(A, B, left)
    if check_errors:
        refuse(found.info, "A is singular")
    return found


@op(name="linalg.solve", jit=False, complex=True)
def solve(A: Array, B: Array, *, left: bool = True) -> Array:
    """The `X` with `A·X = B`, or `X·A = B` unless `left`.

    `B` is vectors if it is 1-d or has the shape `A.shape[:-1]`. A singular `A` raises
    `LinAlgError`, and under `jit` gives NaN.

    Backward: `A⁻ᴴ·g` for `B`, and `−A⁻ᴴ·g·Xᴴ` for `A`, from the saved factors of `A`.
    """
    return solve_ex(A, B, left=left, check_errors=True).result


@rule
def inverted(a: Array) -> InvEx:
    packed, _, order = lu_factors(a)
    inverse = _through_triangles(packed, one_hot_rows(order).astype(a.dtype))
    return InvEx(inverse, first_zero_pivot(packed))


@inverted.backward
def _(g: InvEx, y: InvEx, a: Array) -> Array:
    return -product(y.inverse.mT, g.inverse, y.inverse.mT)


@staged
def _inv(A: Array) -> InvEx:
    return narrowed(inverted(matrix(A, square=True)), A)


@op(name="linalg.inv_ex", jit=False, complex=True)
def inv_ex(A: Array, *, check_errors: bool = False) -> InvEx:
    """`inv`, with NaN in place of the error unless `check_errors`, and the `info` of `solve_ex`.

    Backward: that of `linalg.inv`.
    """
    found = _inv(A)
    if check_errors:
        refuse(found.info, "A is singular")
    return found


@op(name="linalg.inv", aliases=["inverse"], jit=False, complex=True)
def inv(A: Array) -> Array:
    """The inverse. A singular matrix raises `LinAlgError`, and under `jit` gives NaN.

    Backward: `−yᴴ·g·yᴴ`. Only `y` is saved.
    """
    return inv_ex(A, check_errors=True).inverse


def _as_square(x: Array, split: int) -> tuple[Array, Shape, Shape]:
    """`x` as a matrix whose rows are its first `split` dims, and the shapes of both sides."""
    rows, columns = x.shape[:split], x.shape[split:]
    if math.prod(rows) != math.prod(columns):
        raise ValueError(f"A is no square matrix: its sides {rows} and {columns} differ in size")
    return x.reshape(math.prod(rows), math.prod(columns)), rows, columns


@staged
def _tensorinv(A: Array, ind: int) -> InvEx:
    if ind < 1:
        raise ValueError(f"ind must be positive, not {ind}")
    square, rows, columns = _as_square(A, ind)
    inverse, info = _inv(square)
    return InvEx(inverse.reshape(columns + rows), info)


@op(name="linalg.tensorinv", jit=False, complex=True)
def tensorinv(A: Array, ind: int = 2) -> Array:
    """The inverse under `tensordot`, with the first `ind` dims as the rows of a matrix.

    Backward: that of `linalg.inv`.
    """
    inverse, info = _tensorinv(A, ind)
    refuse(info, "A is singular")
    return inverse


@staged
def _tensorsolve(A: Array, B: Array, dims: Sequence[int] | None) -> SolveEx:
    moved = canonical_dims(dims or (), A.ndim, "dims")
    square, rows, columns = _as_square(jnp.moveaxis(A, moved, range(-len(moved), 0)), B.ndim)
    if B.size != math.prod(rows):
        raise ValueError(f"B of shape {B.shape} does not fit the first dims of A, {rows}")
    x, info = _solve(square, B.ravel(), True)
    return SolveEx(x.reshape(columns), info)


@op(name="linalg.tensorsolve", jit=False, complex=True)
def tensorsolve(A: Array, B: Array, dims: Sequence[int] | None = None) -> Array:
    """The `X` with `tensordot(A, X, X.ndim) = B`, once the `dims` of `A` are moved to the end.

    Backward: that of `linalg.solve`.
    """
    x, info = _tensorsolve(A, B, dims)
    refuse(info, "A is singular")
    return x
