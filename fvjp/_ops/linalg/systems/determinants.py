"""Determinants, whose gradient is the matrix of cofactors, singular or not."""

from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from fvjp._core import is_complex, named_result, op, rule
from fvjp._ops.linalg.matrices import (
    adjoint,
    diagonal_of,
    each,
    largest_entry,
    matrix,
    narrowed,
    on_diagonal,
    patched,
)
from fvjp._ops.linalg.spectra.svd import thin_svd
from fvjp._ops.linalg.systems.lu import lu_factors
from fvjp._ops.linalg.systems.solving import inverted
from fvjp._ops.reductions.prod import prod
from fvjp._ops.reductions.reducing import is_normal


@named_result
class Slogdet(NamedTuple):
    sign: Array
    logabsdet: Array


def _sign_and_pivots(a: Array) -> tuple[Array, Array]:
    """The determinant's sign, and the magnitudes whose product is its own."""
    packed, swaps, _ = lu_factors(a.mT)
    pivots = diagonal_of(packed)
    is_swap = swaps != jnp.arange(a.shape[-1], dtype=swaps.dtype)
    return jnp.sign(jnp.where(is_swap, -pivots, pivots)).prod(-1), jnp.abs(pivots)


def _inverse_transposed(a: Array) -> Array:
    """Like the pivots it comes from the factors of `Aᵀ`, so the two share one factorization."""
    return inverted(a.mT).inverse


def _determinant(a: Array) -> Array:
    sign, sizes = _sign_and_pivots(a)
    return sign * prod(sizes, -1)


def _products_of_others(values: Array) -> Array:
    return jax.grad(lambda values: prod(values, -1).sum())(values)


def _through_svd(a: Array, direction: Array | None = None) -> Array:
    """The cofactors or their derivative, from those of the diagonal `Σ`, with no division."""
    u, values, vh = thin_svd(a)
    if direction is None:
        inner = on_diagonal(_products_of_others(values))
    else:
        is_diagonal = jnp.eye(a.shape[-1], dtype=bool)
        without_two = _products_of_others(jnp.where(is_diagonal, 1, values[..., None, :]))
        without_two = jnp.where(is_diagonal, 0, without_two)
        turned = adjoint(u) @ direction @ adjoint(vh)
        inner = on_diagonal((without_two * diagonal_of(turned)[..., None, :]).sum(-1))
        inner -= without_two * turned.mT
    return each(_slogdet(u @ vh).sign) * (u.conj() @ inner @ vh.conj())


@rule
def _cofactors(a: Array) -> Array:
    # With both from one factorization, a tiny pivot cancels exactly. One that is 0 cannot.
    size = _determinant(a)
    quick = each(size) * _inverse_transposed(a)
    holds = is_normal(jnp.abs(size)) & jnp.isfinite(quick).all((-2, -1))
    return patched(holds, quick, partial(_through_svd, a))


@_cofactors.backward
def _(g: Array, y: Array, a: Array) -> Array:
    inverse = _inverse_transposed(a)
    # The two terms below cancel by as much as the condition number: a quarter of the digits may go.
    holds = largest_entry(a) * largest_entry(inverse) < jnp.finfo(a.dtype).eps ** -0.25
    holds &= is_normal(largest_entry(y)) & jnp.isfinite(inverse * y).all((-2, -1))
    inverse, y = jnp.where(each(holds), inverse, 0), jnp.where(each(holds), y, 0)
    quick = each((inverse * g).sum((-2, -1))) * y - (inverse @ g.mT) @ y
    return patched(holds, quick, partial(_through_svd, a, g))


def _cofactors_of(a: Array) -> Array:
    """Up to three rows they are written out, which is cheaper and has every derivative."""
    if a.shape[-1] <= 1:
        return jnp.ones_like(a)
    if a.shape[-1] == 2:
        return jnp.flip(a, (-2, -1)) * jnp.array([[1, -1], [-1, 1]], a.dtype)
    if a.shape[-1] == 3:
        return jnp.cross(jnp.roll(a, -1, -2), jnp.roll(a, -2, -2))
    return _cofactors(a)


@rule(has_aux=True)
def _det(a: Array) -> tuple[Array, Array]:
    return _determinant(a), _cofactors_of(a)


@_det.backward
def _(g: Array, y: tuple[Array, Array], a: Array) -> Array:
    return each(g) * y[1]


@op(name="linalg.det", aliases=["det"], complex=True)
def det(A: Array) -> Array:
    """The determinant. No partial product overflows or vanishes on the way to it.

    Backward: `g` times the cofactors, which are all that is saved. They are `y·A⁻ᴴ`, and come from
    an SVD only where `y` is 0 or out of range. The second derivative is right there too.
    """
    return narrowed(_det(matrix(A, square=True)), A)


@rule(has_aux=True)
def _slogdet(a: Array) -> tuple[Slogdet, Array]:
    sign, sizes = _sign_and_pivots(a)
    return Slogdet(sign, jnp.log(sizes).sum(-1)), _inverse_transposed(a)


@_slogdet.backward
def _(g: Slogdet, y: tuple[Slogdet, Array], a: Array) -> Array:
    (sign, _), inverse = y
    # The two results are the parts of log(det(A)), but for the sign being exp(i·angle).
    g_log = g.logabsdet + 1j * (g.sign * sign).imag if is_complex(a.dtype) else g.logabsdet
    return each(g_log) * inverse


@op(name="linalg.slogdet", aliases=["slogdet"], complex=True)
def slogdet(A: Array) -> Slogdet:
    """The determinant's sign and the logarithm of its magnitude: 0 and `-inf` if it is 0.

    Backward: `g·A⁻ᴴ`, and NaN for a singular matrix.
    """
    return narrowed(_slogdet(matrix(A, square=True)), A)


@op(complex=True)
def logdet(input: Array) -> Array:
    """The logarithm of the determinant, and NaN where a real one is negative.

    Backward: that of `linalg.slogdet`.
    """
    sign, size = _slogdet(matrix(input, "input", square=True))
    if is_complex(input.dtype):
        return lax.complex(size, jnp.angle(sign))
    return narrowed(size + jnp.where(sign < 0, jnp.nan, 0), input)
