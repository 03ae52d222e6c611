"""The singular value decomposition."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from fvjp._core import named_result, op, rule
from fvjp._ops.linalg.matrices import (
    adjoint,
    each,
    matrix,
    narrowed,
    on_diagonal,
    product,
    skew_part,
    with_adjoints,
)
from fvjp._ops.linalg.spectra.decomposing import phases_of, unit_of, with_tangent
from fvjp._ops.linalg.ties import (
    from_completion,
    gaps_of,
    new_witness,
    reciprocal_unless,
    resolution_of,
    ties_among,
    undetermined,
    values_cotangent,
    witnessed,
)

REMEDY = (
    "at a repeated or zero singular value the vectors have no gradient: use linalg.polar, "
    "linalg.pinv or linalg.matrix_function, or only the vectors of the other values"
)


@named_result
class SVD(NamedTuple):
    U: Array
    S: Array
    Vh: Array


def decomposed(a: Array, *, full: bool = False) -> SVD:
    """The decomposition, with no rule."""
    unit = unit_of(a)
    u, values, vh = lax.linalg.svd(a * each(1 / unit), full_matrices=full)
    return SVD(u, values * unit[..., None], vh)


def values_alone(a: Array) -> Array:
    """The singular values, with no rule."""
    unit = unit_of(a)
    values = lax.linalg.svd(a * each(1 / unit), full_matrices=False, compute_uv=False)
    return values * unit[..., None]


def sums_of(values: Array) -> tuple[Array, Array]:
    """The matrix of `σᵢ + σⱼ`, and where that is 0 but for rounding."""
    sums = values[..., None, :] + values[..., :, None]
    return sums, sums <= resolution_of(values)[..., None]


def zeros_among(values: Array) -> Array:
    """Which singular values are 0 but for rounding."""
    return values <= resolution_of(values) / 2


@rule
def _svd(a: Array, *, full: bool) -> tuple[SVD, Array]:
    return decomposed(a, full=full), new_witness(a)


@_svd.backward
@with_adjoints
def _(g: tuple[SVD, Array], y: tuple[SVD, Array], a: Array, *, full: bool) -> Array:
    cotangents, g_witness = g
    found = _noting_use(*y)
    if a.shape[-2] >= a.shape[-1]:
        return _tall_backward(cotangents, found, g_witness)
    return adjoint(_tall_backward(_of_adjoint(cotangents), _of_adjoint(found), g_witness))


def _noting_use(found: SVD, witness: Array) -> SVD:
    return SVD(witnessed(found.U, witness), found.S, witnessed(found.Vh, witness))


def _of_adjoint(found: SVD) -> SVD:
    return SVD(adjoint(found.Vh), found.S, adjoint(found.U))


def _tall_backward(g: SVD, y: SVD, g_witness: Array) -> Array:
    count = y.S.shape[-1]
    u, values, vh = y.U[..., :count], y.S, y.Vh
    is_tall = u.shape[-2] > count

    gaps, (sums, is_zero_sum), is_zero = gaps_of(values), sums_of(values), zeros_among(values)
    is_close, is_tied = ties_among(values)
    # A left vector of a zero value may turn out of the basis, or change its phase alone.
    is_open = is_tied | is_zero if is_tall or jnp.iscomplexobj(u) else is_tied
    g_values = values_cotangent(g.S, is_open, g_witness)
    g_u = undetermined(g.U[..., :count], is_open[..., None, :])
    g_vh = undetermined(g.Vh, is_tied[..., None])
    if y.U.shape[-1] > count:
        g_u += from_completion(g.U, y.U, count, is_zero.any(-1))

    within = product(adjoint(u), g_u)
    left, right = skew_part(within), skew_part(product(vh, adjoint(g_vh)))
    inner = (left + right) * reciprocal_unless(is_close, gaps) + on_diagonal(g_values)
    inner += (left - right) * reciprocal_unless(is_zero_sum, sums)
    if not is_tall:
        return product(u, inner, vh)
    shrink = reciprocal_unless(is_zero, values)[..., None, :]
    return product(product(u, inner - within * shrink) + g_u * shrink, vh)


def thin_svd(a: Array) -> SVD:
    """For a formula that does not depend on the vectors' phases."""
    return _noting_use(*_svd(a, full=False))


def with_phases_fixed(found: SVD) -> SVD:
    """The decomposition whose vectors on the short side have a positive largest entry."""
    u, values, vh = found
    if not jnp.iscomplexobj(u):
        return found
    if u.shape[-2] < vh.shape[-1]:
        return _of_adjoint(with_phases_fixed(_of_adjoint(found)))
    count = values.shape[-1]
    paired, rest = phases_of(adjoint(vh)), u[..., count:]
    u = jnp.concatenate([u[..., :count] * paired, rest * phases_of(rest)], -1)
    return SVD(u, values, vh * adjoint(paired))


def _refuse_driver(driver: str | None) -> None:
    if driver is not None:
        raise ValueError(f"driver={driver!r} is not supported: JAX chooses the algorithm")


@op(name="linalg.svd", complex=True, remedy=REMEDY)
def svd(A: Array, full_matrices: bool = True, *, driver: str | None = None) -> SVD:
    """`A = U·diag(S)·Vh`, with descending singular values, and square factors if `full_matrices`.

    For a complex matrix, each vector on its short side has a real and positive largest entry.

    Backward: `U·(diag(g_S) + (J + K)/(σⱼ − σᵢ) + (J − K)/(σⱼ + σᵢ))·Vᴴ + (I − U·Uᴴ)·g_U·S⁻¹·Vᴴ`,
    with `J` and `K` the skew parts of `Uᴴ·g_U` and `Vᴴ·g_V`. At repeated or zero values it is right
    if the vectors are unused, or if those values and their vectors have no cotangent, and else NaN.
    """
    _refuse_driver(driver)
    return narrowed(with_phases_fixed(_noting_use(*_svd(matrix(A), full=full_matrices))), A)


def _values_pushed(a: Array, tangent: Array) -> tuple[Array, Array]:
    u, values, vh = thin_svd(a)
    return values, (u.conj() * product(tangent, adjoint(vh))).sum(-2).real


@op(name="linalg.svdvals", complex=True, remedy=REMEDY)
def svdvals(A: Array, *, driver: str | None = None) -> Array:
    """The singular values of `linalg.svd`.

    Backward: `U·diag(g)·Vᴴ`.
    """
    _refuse_driver(driver)
    return narrowed(with_tangent(values_alone, _values_pushed)(matrix(A)), A)
