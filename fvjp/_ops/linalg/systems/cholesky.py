"""The Cholesky factorization, and the systems that its factor solves."""

from functools import partial
from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from fvjp._core import named_result, op, poison, rule, staged
from fvjp._ops.linalg.failures import first_zero_pivot, refuse
from fvjp._ops.linalg.matrices import (
    adjoint,
    by_columns,
    each,
    halved_lower,
    hermitian_part,
    identity_like,
    matrix,
    narrowed,
    product,
    with_adjoints,
)
from fvjp._ops.linalg.systems.triangular import (
    require_system,
    side_by_side,
    substitution,
    triangular_solution,
)
from fvjp._ops.products.matrices import matmul

_INDEFINITE = "A is not positive definite"


@named_result
class CholeskyEx(NamedTuple):
    L: Array
    info: Array


@rule
def _factor(a: Array) -> tuple[Array, Array]:
    """The lower factor, and whether there is none."""
    lower = lax.linalg.cholesky(by_columns(a), symmetrize_input=False)
    # A failure, or a NaN in `a`, always reaches the last entry.
    return lower, jnp.isnan(lower[..., -1:, -1:]).any((-2, -1))


@_factor.backward
@with_adjoints
def _(g: tuple[Array, None], y: tuple[Array, Array], a: Array) -> Array:
    lower, solve = y[0], partial(substitution, lower=True, unit=False)
    inner = halved_lower(product(adjoint(lower), jnp.tril(g[0])))
    # Its adjoint gives the same Hermitian part, and already lies by columns.
    inner = solve(lower.conj(), adjoint(inner), transposed=True, left=True)
    return hermitian_part(solve(lower, inner, transposed=False, left=False))


@staged
def _cholesky(A: Array, upper: bool) -> tuple[Array, Array]:
    a = matrix(A, square=True)
    lower, failed = _factor(adjoint(a) if upper else a)
    return narrowed(poison(adjoint(lower) if upper else lower, each(failed)), A), failed


@op(name="linalg.cholesky", jit=False, complex=True)
def cholesky(A: Array, *, upper: bool = False) -> Array:
    """The lower triangular `L` with `L·Lᴴ = A`, or with `upper` its adjoint.

    It reads that triangle of the Hermitian `A`. One that is not positive definite raises
    `LinAlgError`, and under `jit` gives NaN.

    Backward: the Hermitian part of `L⁻ᴴ·Φ(Lᴴ·g)·L⁻¹`, where `Φ` keeps the lower triangle and
    halves the diagonal. Only `L` is saved.
    """
    factor, failed = _cholesky(A, upper)
    refuse(failed, _INDEFINITE)
    return factor


@staged
def _first_bad_minor(A: Array, failed: Array, upper: bool) -> Array:
    """The order of the first leading minor that is not positive definite, or 0.

    JAX reports a failure without it, so it is found by bisection, which only a failure starts.
    """
    a = lax.stop_gradient(matrix(adjoint(A) if upper else A))
    size = a.shape[-1]

    def halve(bounds: tuple[Array, Array]) -> tuple[Array, Array]:
        good, bad = bounds
        middle = (good + bad) // 2
        inside = jnp.arange(size) < middle[..., None]
        minor = jnp.where(inside[..., :, None] & inside[..., None, :], a, identity_like(a))
        fails = _factor.forward(minor)[1]
        return jnp.where(fails, good, middle), jnp.where(fails, middle, bad)

    bad = failed.astype(jnp.int32) * size
    return lax.while_loop(lambda ends: (ends[1] - ends[0] > 1).any(), halve, (bad * 0, bad))[1]


@op(name="linalg.cholesky_ex", jit=False, complex=True)
def cholesky_ex(A: Array, *, upper: bool = False, check_errors: bool = False) -> CholeskyEx:
    """`cholesky`, with NaN in place of the error unless `check_errors`.

    `info` is the order of the first leading minor that is not positive definite, or 0.

    Backward: that of `cholesky`.
    """
    factor, failed = _cholesky(A, upper)
    if check_errors:
        refuse(failed, _INDEFINITE)
    return CholeskyEx(factor, _first_bad_minor(A, failed, upper))


@staged
def _cholesky_solve(input: Array, input2: Array, upper: bool) -> tuple[Array, Array]:
    factor, b = matrix(input2, "input2", square=True), matrix(input, "input")
    require_system(True, input2=input2, input=input)
    lower = adjoint(factor) if upper else factor
    b, parted = side_by_side(b, lower.shape[:-2])
    x = triangular_solution(adjoint(lower), triangular_solution(lower, b, lower=True), lower=False)
    return narrowed(parted(x), input), first_zero_pivot(lower)


@op(jit=False, complex=True)
def cholesky_solve(input: Array, input2: Array, upper: bool = False) -> Array:
    """The `X` with `A·X = input`, given the Cholesky factor `input2` of `A`.

    Backward: that of two calls of `linalg.solve_triangular`.
    """
    x, info = _cholesky_solve(input, input2, upper)
    refuse(info, "input2 is singular")
    return x


@staged
def _cholesky_inverse(input: Array, upper: bool) -> tuple[Array, Array]:
    factor = matrix(input, "input", square=True)
    lower = adjoint(factor) if upper else factor
    root = triangular_solution(lower, identity_like(lower), lower=True)
    return narrowed(matmul(adjoint(root), root), input), first_zero_pivot(lower)


@op(jit=False, complex=True)
def cholesky_inverse(input: Array, upper: bool = False) -> Array:
    """The inverse of the matrix whose Cholesky factor is `input`.

    Backward: those of `linalg.solve_triangular` and `matmul`.
    """
    inverse, info = _cholesky_inverse(input, upper)
    refuse(info, "input is singular")
    return inverse
