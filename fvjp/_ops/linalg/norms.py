"""Norms of matrices, and condition numbers."""

import math
from collections.abc import Sequence
from typing import Literal

import jax.numpy as jnp
from jax import Array

from fvjp._core import DType, canonical_dims, op, require_inexact, wide
from fvjp._ops.elementwise.arithmetic import div
from fvjp._ops.linalg.matrices import matrix, narrowed, require_matrices
from fvjp._ops.linalg.spectra.polar import nuclear_norm
from fvjp._ops.linalg.spectra.svd import svdvals
from fvjp._ops.linalg.systems.solving import inverted
from fvjp._ops.reductions.distances import in_dtype, vector_norm
from fvjp._ops.reductions.extrema import amax, amin
from fvjp._ops.reductions.reducing import Dims, kept

_ORDERS = ("fro", "nuc", 1, -1, 2, -2, math.inf, -math.inf)


def _require_order(name: str, order: float | str) -> None:
    if order not in _ORDERS:
        raise ValueError(f"{name} must be 'fro', 'nuc', ±1, ±2 or ±inf for a matrix, not {order}")


def _extreme(sizes: Array, order: float) -> Array:
    """The largest of `sizes` for a positive order, and the smallest for a negative one."""
    if sizes.shape[-1]:
        return (amax if order > 0 else amin)(sizes, -1)
    if order < 0:
        raise ValueError(f"the {order}-norm of a matrix with no entries is undefined")
    return sizes.sum(-1)


def _norm(a: Array, order: float | str) -> Array:
    if isinstance(order, str):
        return vector_norm(a, 2, (-2, -1)) if order == "fro" else nuclear_norm(a)
    if abs(order) != 2:
        return _extreme(vector_norm(a, 1, -2 if abs(order) == 1 else -1), order)
    return _extreme(svdvals(a), order)


@op(name="linalg.matrix_norm", complex=True)
def matrix_norm(
    A: Array,
    ord: float | Literal["fro", "nuc"] = "fro",
    dim: Sequence[int] = (-2, -1),
    keepdim: bool = False,
    *,
    dtype: DType | None = None,
) -> Array:
    """The Frobenius or nuclear norm, or an extreme column sum, singular value or row sum.

    Those three are `ord` 1, 2 and `inf` for the largest, and their negatives for the smallest.

    Backward: those of `vector_norm`, `linalg.svdvals` and `amax`, or `g·U·Vᴴ` for the nuclear norm.
    """
    require_matrices(A=A)
    require_inexact(A=A)
    _require_order("ord", ord)
    x, dims = in_dtype(A, dtype), canonical_dims(dim, A.ndim)
    if len(dims) != 2:
        raise ValueError(f"a matrix norm is over two dims, not {dims} of shape {A.shape}")
    return narrowed(kept(_norm(jnp.moveaxis(wide(x), dims, (-2, -1)), ord), x, dims, keepdim), x)


@op(name="linalg.norm", complex=True)
def norm(
    input: Array,
    ord: float | Literal["fro", "nuc"] | None = None,
    dim: Dims = None,
    keepdim: bool = False,
    *,
    dtype: DType | None = None,
) -> Array:
    """`vector_norm` over one dim and `linalg.matrix_norm` over two. By default it is Euclidean.

    Backward: that of the one it stands for.
    """
    require_inexact(input=input)
    dims = tuple(range(input.ndim)) if dim is None else (dim,) if isinstance(dim, int) else dim
    if len(dims) not in (1, 2) and not (dim is None and ord is None):
        raise ValueError(f"a norm is over one dim or two, not {dims} of shape {input.shape}")
    if ord is not None and (isinstance(ord, str) or len(dims) == 2):
        return matrix_norm(input, ord, dims, keepdim, dtype=dtype)
    return vector_norm(input, 2 if ord is None else ord, dim, keepdim, dtype=dtype)


@op(name="linalg.cond", complex=True)
def cond(A: Array, p: float | Literal["fro", "nuc"] | None = None) -> Array:
    """The condition number `‖A‖·‖A⁻¹‖` in a `linalg.matrix_norm`, by default the spectral one.

    It is infinite for a singular matrix. For `±2`, `A` need not be square.

    Backward: that of `linalg.svdvals`, or those of `linalg.matrix_norm` and `linalg.inv`.
    """
    order = 2 if p is None else p
    _require_order("p", order)
    a = matrix(A, square=order not in (2, -2))
    if 0 in a.shape[-2:]:
        return jnp.zeros(a.shape[:-2], A.real.dtype)
    if order in (2, -2):
        values = svdvals(a)
        ends = values[..., 0], values[..., -1]
        return narrowed(div(*ends) if order == 2 else div(*reversed(ends)), A)
    inverse, info = inverted(a)
    return narrowed(jnp.where(info != 0, jnp.inf, _norm(a, order) * _norm(inverse, order)), A)
