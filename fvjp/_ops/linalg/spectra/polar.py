"""The polar decomposition, and the nuclear norm, whose gradient is its orthonormal factor."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from fvjp._core import named_result, op, rule
from fvjp._ops.linalg.matrices import (
    adjoint,
    each,
    hermitian_part,
    identity_like,
    matrix,
    narrowed,
    skew_part,
    with_adjoints,
)
from fvjp._ops.linalg.spectra.decomposing import with_tangent
from fvjp._ops.linalg.spectra.svd import decomposed, sums_of, values_alone, zeros_among
from fvjp._ops.linalg.systems.solving import inverted
from fvjp._ops.linalg.ties import has_tie, reciprocal_unless, undetermined
from fvjp._ops.products.matrices import matmul

Frame = tuple[Array, Array]
"""The eigenvalues of `P` and, as rows, its eigenvectors. No derivative goes through them."""


@named_result
class Polar(NamedTuple):
    U: Array
    P: Array


@rule
def _lyapunov(p: Array, frame: Frame, c: Array) -> Array:
    """The `X` with `P·X + X·P = skew(C)`. Only sums of eigenvalues divide, so ties do no harm."""
    values, vh = frame
    sums, is_zero = sums_of(values)
    return adjoint(vh) @ (skew_part(vh @ c @ adjoint(vh)) * reciprocal_unless(is_zero, sums)) @ vh


@_lyapunov.backward
@with_adjoints
def _(g: Array, x: Array, p: Array, frame: Frame, c: Array) -> tuple[Array, None, Array]:
    g_c = _lyapunov(p, frame, g)
    return g_c @ x + x @ g_c, None, g_c


@rule(has_aux=True)
def _orthonormal(a: Array) -> tuple[tuple[Array, Array], Frame]:
    """`U·Vᴴ` of a matrix that is not wide, and `Σσ`."""
    u, values, vh = decomposed(a)
    return (u @ vh, values.sum(-1)), lax.stop_gradient((values, vh))


@_orthonormal.backward
@with_adjoints
def _(g: tuple[Array, Array], y: tuple[tuple[Array, Array], Frame], a: Array) -> Array:
    (u, _), frame = y
    is_tall, is_zero = a.shape[-2] > a.shape[-1], zeros_among(frame[0])
    # With one zero value, a real square matrix still leaves its factor no way to turn.
    if is_tall or jnp.iscomplexobj(a):
        is_open = each(is_zero.any(-1))
    else:
        is_open = each(has_tie(sums_of(frame[0])[1]).any(-1))
    g_u = undetermined(g[0], is_open)
    p, within = adjoint(u) @ a, adjoint(u) @ g_u
    grad = 2 * u @ _lyapunov(p, frame, within) + each(g[1]) * u
    if is_tall:
        grad += (g_u - u @ within) @ inverted(jnp.where(is_open, identity_like(p), p)).inverse
    return grad


def _factor_and_norm(a: Array) -> tuple[Array, Array]:
    if a.shape[-2] >= a.shape[-1]:
        return _orthonormal(a)
    u, norm = _orthonormal(adjoint(a))
    return adjoint(u), norm


@op(
    name="linalg.polar",
    complex=True,
    remedy="the factors have no gradient at a matrix of low rank: add a multiple of the identity",
)
def polar(A: Array) -> Polar:
    """`A = U·P`, with `U` the nearest matrix whose columns or rows are orthonormal. Not PyTorch's.

    `P` is Hermitian and positive semidefinite.

    Backward: `2·U·X + (I − U·Uᴴ)·g·P⁻¹`, where `P·X + X·P = skew(Uᴴ·g)`. It is exact at repeated
    singular values, at every order. At low rank it is NaN, but for a real square matrix with one
    zero value.
    """
    a = matrix(A)
    u, _ = _factor_and_norm(a)
    return narrowed(Polar(u, hermitian_part(matmul(adjoint(u), a))), A)


def _nuclear_pushed(a: Array, tangent: Array) -> tuple[Array, Array]:
    u, norm = _factor_and_norm(a)
    return norm, (u.conj() * tangent).sum((-2, -1)).real


def nuclear_norm(x: Array) -> Array:
    """The sum of the singular values. At low rank its gradient is PyTorch's subgradient."""
    norm = with_tangent(lambda a: values_alone(a).sum(-1), _nuclear_pushed)
    return narrowed(norm(matrix(x)), x)
