"""Triangular systems, and how any system's right-hand sides meet its batch of matrices."""

import math
from collections.abc import Callable

import jax.numpy as jnp
from jax import Array, lax

from fvjp._core import Shape, kernel, op, poison, rule, staged
from fvjp._ops.linalg.failures import first_zero_pivot, refuse
from fvjp._ops.linalg.matrices import common_batch, diagonal_of, each, matrix, narrowed, product


def require_system(left: bool, **operands: Array) -> None:
    """Refuse a matrix and right-hand sides, given by their names, that do not fit each other."""
    a, b = operands.values()
    if a.shape[-1] != b.shape[-2 if left else -1]:
        both = " and ".join(f"{name} of shape {x.shape}" for name, x in operands.items())
        raise ValueError(f"{both} must have the same number of {'rows' if left else 'columns'}")
    common_batch(**operands)


def side_by_side(b: Array, batch: Shape) -> tuple[Array, Callable[[Array], Array]]:
    """The right-hand sides with just the matrices' `batch`, and what parts their solutions again.

    Those that share a matrix become columns of one system, so that the matrix is not copied and
    its gradient is one product.
    """
    whole = jnp.broadcast_shapes(batch, b.shape[:-2])
    own = (1,) * (len(whole) - len(batch)) + batch
    shared = [dim for dim, size in enumerate(whole) if size != own[dim]]
    last = range(-len(shared), 0)
    moved = jnp.moveaxis(jnp.broadcast_to(b, whole + b.shape[-2:]), shared, last)
    columns = math.prod(moved.shape[-len(shared) - 1 :])
    joined = moved.reshape(*batch, b.shape[-2], columns)
    return joined, lambda x: jnp.moveaxis(x.reshape(moved.shape), last, shared)


@kernel
def substitution(
    a: Array, b: Array, *, lower: bool, unit: bool, transposed: bool, left: bool
) -> Array:
    """`A⁻¹·B`, or `B·A⁻¹` unless `left`, for one triangle of `a` or its transpose."""
    return lax.linalg.triangular_solve(
        a, b, left_side=left, lower=lower, unit_diagonal=unit, transpose_a=transposed
    )


def substituted(
    a: Array, b: Array, *, lower: bool, unit: bool = False, transposed: bool = False
) -> Array:
    """`A⁻¹·B` or `A⁻ᵀ·B`, and NaN for a singular triangle."""
    x = substitution(a, b, lower=lower, unit=unit, transposed=transposed, left=True)
    return x if unit else poison(x, each((diagonal_of(a) == 0).any(-1)))


def over_adjoint(b: Array, upper: Array) -> Array:
    """`B·U⁻ᴴ` for an upper triangle."""
    return substitution(upper.conj(), b, lower=False, unit=False, transposed=True, left=False)


@rule
def triangular_solution(a: Array, b: Array, *, lower: bool, unit: bool = False) -> Array:
    return substituted(a, b, lower=lower, unit=unit)


@triangular_solution.backward
def _(g: Array, x: Array, a: Array, b: Array, *, lower: bool, unit: bool) -> tuple[Array, Array]:
    g_b = substituted(a, g, lower=lower, unit=unit, transposed=True)
    g_a = product(-g_b, x.mT)
    return jnp.tril(g_a, -unit) if lower else jnp.triu(g_a, +unit), g_b


@staged
def _solve_triangular(A: Array, B: Array, upper: bool, left: bool, unit: bool) -> tuple[Array, ...]:
    a, b = matrix(A, square=True), matrix(B, "B")
    require_system(left, A=A, B=B)
    if not left:
        a, b, upper = a.mT, b.mT, not upper
    b, parted = side_by_side(b, a.shape[:-2])
    x = parted(triangular_solution(a, b, lower=not upper, unit=unit))
    return narrowed(x if left else x.mT, A), first_zero_pivot(a)


@op(name="linalg.solve_triangular", jit=False, complex=True)
def solve_triangular(
    A: Array, B: Array, *, upper: bool, left: bool = True, unitriangular: bool = False
) -> Array:
    """The `X` with `A·X = B`, or `X·A = B` unless `left`. It reads one triangle of `A`.

    A zero on the diagonal raises `LinAlgError`, and under `jit` gives NaN.

    Backward: `A⁻ᴴ·g` for `B`, and that triangle of `−A⁻ᴴ·g·Xᴴ` for `A`.
    """
    x, info = _solve_triangular(A, B, upper, left, unitriangular)
    if not unitriangular:
        refuse(info, "A is singular")
    return x
