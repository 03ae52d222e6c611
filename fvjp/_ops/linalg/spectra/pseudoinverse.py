"""The pseudoinverse and the rank."""

from functools import partial

import jax.numpy as jnp
from jax import Array, lax

from fvjp._core import (
    broadcast_shapes,
    converted,
    default_int,
    larger,
    op,
    require_real,
    rule,
    staged,
)
from fvjp._ops.linalg.failures import refuse
from fvjp._ops.linalg.matrices import (
    adjoint,
    each,
    hermitian_part,
    matrix,
    narrowed,
    patched,
    skew_part,
    with_adjoints,
)
from fvjp._ops.linalg.spectra.decomposing import unit_of
from fvjp._ops.linalg.spectra.eigen import hermitian_eig
from fvjp._ops.linalg.spectra.svd import (
    decomposed,
    sums_of,
    thin_svd,
    values_alone,
)
from fvjp._ops.linalg.ties import gaps_of, reciprocal_unless, resolution_of

Tolerance = Array | float | None


def tolerances(a: Array, atol: Tolerance, rtol: Tolerance) -> tuple[Array, Array]:
    """Both, with PyTorch's defaults and a dim for the singular values."""
    require_real(atol=atol, rtol=rtol)
    real = a.real.dtype
    broadcast_shapes(**{"the batch of A": jnp.zeros(a.shape[:-2]), "atol": atol, "rtol": rtol})
    absolute = jnp.asarray(0 if atol is None else atol, real)
    if rtol is None:
        rtol = jnp.where(absolute > 0, 0, jnp.finfo(real).eps * max(a.shape[-2:]))
    return lax.stop_gradient((absolute[..., None], jnp.asarray(rtol, real)[..., None]))


def _above(values: Array, atol: Array, rtol: Array) -> Array:
    sizes = jnp.abs(values)
    return sizes > larger(atol, rtol * sizes.max(-1, keepdims=True, initial=0))


def _rank(values: Array, is_kept: Array) -> Array:
    """The number of values that are kept, or NA where they are NaN."""
    return converted(jnp.where(jnp.isnan(values), jnp.nan, is_kept).sum(-1), default_int())


def _operand(A: Array, hermitian: bool) -> Array:
    return _mirrored(matrix(A, square=True)) if hermitian else matrix(A)


@rule
def _mirrored(a: Array) -> Array:
    """The Hermitian matrix that the lower triangle stands for, as if it had been given."""
    return hermitian_part(jnp.tril(a) + jnp.tril(a, -1))


@_mirrored.backward
def _(g: Array, y: Array, a: Array) -> Array:
    return g


@rule(has_aux=True)
def pseudoinverse(
    a: Array, atol: Array, rtol: Array, *, hermitian: bool
) -> tuple[tuple[Array, Array], Array]:
    """The pseudoinverse and the rank, and whether all that is cut off is rounding."""
    if hermitian:
        values, u = hermitian_eig(a)
        vh = adjoint(u)
    else:
        u, values, vh = decomposed(a)
    is_kept = _above(values, atol, rtol)
    inverse = (adjoint(vh) * reciprocal_unless(~is_kept, values)[..., None, :]) @ adjoint(u)
    is_whole = (is_kept | ~(jnp.abs(values) > resolution_of(values))).all(-1)
    return (inverse, _rank(values, is_kept)), is_whole


@pseudoinverse.backward
@with_adjoints
def _(
    g: tuple[Array, None],
    y: tuple[tuple[Array, Array], Array],
    a: Array,
    atol: Array,
    rtol: Array,
    *,
    hermitian: bool,
) -> tuple[Array, None, None]:
    (inverse, rank), is_whole = y
    if a.shape[-2] >= a.shape[-1]:
        quick = _at_constant_rank(g[0], inverse, a)
    else:
        quick = adjoint(_at_constant_rank(adjoint(g[0]), adjoint(inverse), adjoint(a)))
    return patched(is_whole, quick, partial(_with_values_cut_off, g[0], a, rank)), None, None


def _at_constant_rank(g: Array, y: Array, a: Array) -> Array:
    """Golub and Pereyra's formula for a tall matrix, with no product as large as `A·y`."""
    unit = each(unit_of(y))
    g, y, a = g * unit, y * (1 / unit), a * unit
    inner = g @ adjoint(y)
    left, right = adjoint(g) @ (y @ adjoint(y)), adjoint(inner @ y)
    return (left - a @ (y @ left) + right - right @ (y @ a) - adjoint(y) @ inner) * unit


def _with_values_cut_off(g: Array, a: Array, rank: Array) -> Array:
    """The gradient where the kept vectors can also turn towards those of values that are not 0."""
    u, values, vh = thin_svd(a)
    is_kept = jnp.arange(values.shape[-1]) < rank[..., None]
    inverses = reciprocal_unless(~is_kept, values)
    row, column = inverses[..., None, :], inverses[..., :, None]
    is_alike = is_kept[..., None, :] == is_kept[..., :, None]

    left, right = adjoint(vh @ g), adjoint(g @ u)
    inner = adjoint(u) @ left
    across = (
        gaps_of(inverses) * hermitian_part(inner) * reciprocal_unless(is_alike, gaps_of(values))
    )
    even = jnp.where(is_alike, -hermitian_part(inner) * row * column, across)
    sums, _ = sums_of(values)
    odd = skew_part(inner) * (row + column) * reciprocal_unless(sums == 0, sums)
    outside = (left - u @ inner) * row * row
    return (u @ (even + odd) + outside) @ vh + u @ ((right - inner @ vh) * column * column)


@op(name="linalg.pinv", complex=True)
def pinv(
    A: Array,
    rcond: Array | float | None = None,
    hermitian: bool = False,
    *,
    atol: Array | float | None = None,
    rtol: Array | float | None = None,
) -> Array:
    """The pseudoinverse, without the singular values up to `max(atol, rtol·σ₁)`.

    `rtol`, or `rcond`, is by default `max(rows, columns)` roundings, and 0 beside an `atol`.

    Backward: `−yᴴ·g·yᴴ + (I − A·y)·gᴴ·y·yᴴ + yᴴ·y·gᴴ·(I − y·A)`, which holds at constant rank and
    at repeated values. Where a value above rounding is cut off, it is the truncated inverse's own.
    """
    if rcond is not None and (atol is not None or rtol is not None):
        raise ValueError("rcond is another name for rtol, and cannot stand beside it or atol")
    a = _operand(A, hermitian)
    cutoffs = tolerances(a, atol, rtol if rcond is None else rcond)
    return narrowed(pseudoinverse(a, *cutoffs, hermitian=hermitian)[0], A)


@op(complex=True)
def pinverse(input: Array, rcond: Array | float = 1e-15) -> Array:
    """`linalg.pinv`, with another default.

    Backward: that of `linalg.pinv`.
    """
    matrix(input, "input")
    return pinv(input, rcond)


@staged
def _matrix_rank(
    A: Array, hermitian: bool, atol: Tolerance, rtol: Tolerance
) -> tuple[Array, Array]:
    a = lax.stop_gradient(matrix(A, square=hermitian))
    values = hermitian_eig(a).eigenvalues if hermitian else values_alone(a)
    rank = _rank(values, _above(values, *tolerances(a, atol, rtol)))
    return rank, rank < 0


@op(name="linalg.matrix_rank", jit=False, complex=True)
def matrix_rank(
    A: Array,
    tol: Array | float | None = None,
    hermitian: bool = False,
    *,
    atol: Array | float | None = None,
    rtol: Array | float | None = None,
) -> Array:
    """The number of singular values that `linalg.pinv` keeps. `tol` is an `atol` with no `rtol`.

    A matrix that is not finite raises `LinAlgError`, and under `jit` gives the smallest integer.

    No gradient.
    """
    if tol is not None:
        if atol is not None or rtol is not None:
            raise ValueError("tol is another name for atol, and cannot stand beside it or rtol")
        atol, rtol = tol, 0.0
    rank, is_unknown = _matrix_rank(A, hermitian, atol, rtol)
    refuse(is_unknown, "A holds NaN or an infinity")
    return rank
