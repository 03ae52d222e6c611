"""Batches of matrices: the checks on them, and the words that the formulas are written in."""

from collections.abc import Callable, Sequence
from functools import reduce, wraps
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
from jax import Array, lax

from fvjp._core import (
    Shape,
    is_floating,
    kernel,
    require_inexact,
    require_same_dtype,
    wide,
    widened,
)
from fvjp._jax import everywhere
from fvjp._ops.products.contraction import dot_product

T = TypeVar("T")


def require_matrices(*, square: bool = False, **operands: Array) -> None:
    for name, x in operands.items():
        if x.ndim < 2 or (square and x.shape[-2] != x.shape[-1]):
            kind = "a square matrix" if square else "a matrix"
            raise ValueError(f"{name} must be {kind} or a batch of them, not of shape {x.shape}")


def matrix(x: Array, name: str = "A", *, square: bool = False) -> Array:
    """The argument `name`, checked, and in a dtype that can be factored."""
    require_matrices(square=square, **{name: x})
    require_inexact(**{name: x})
    return wide(x)


def narrowed(result: T, like: Array) -> T:
    """The floats of `result` in the half precision that `matrix` widened, if it did."""
    if widened(like.dtype) == like.dtype:
        return result
    return jax.tree.map(lambda y: y.astype(like.dtype) if is_floating(y.dtype) else y, result)


def common_batch(**operands: Array) -> Shape:
    """The shape that the batch dims broadcast to, for matrices of one dtype."""
    require_same_dtype(**operands)
    try:
        return jnp.broadcast_shapes(*(x.shape[:-2] for x in operands.values()))
    except ValueError:
        both = " and ".join(f"{name} of shape {x.shape}" for name, x in operands.items())
        raise ValueError(f"the batch dims of {both} do not broadcast together") from None


def adjoint(x: Array) -> Array:
    return x.mT.conj()


@kernel
def by_columns(a: Array) -> Array:
    """`a`, for a factorization. A body may lay it out as LAPACK wants it."""
    return a


def product(*factors: Array) -> Array:
    """Their matrix product, from the left. A back end may have a body for a batch."""

    def times(a: Array, b: Array) -> Array:
        batch = tuple(range(a.ndim - 2))
        if not batch or (a.shape[:-2], a.dtype) != (b.shape[:-2], b.dtype):
            return a @ b
        axes = ((a.ndim - 1,), (a.ndim - 2,)), (batch, batch)
        return dot_product(a, b, None, axes=axes, dtype=a.dtype)

    return reduce(times, factors)


def hermitian_part(x: Array) -> Array:
    return x / 2 + adjoint(x) / 2


def skew_part(x: Array) -> Array:
    return x / 2 - adjoint(x) / 2


def halved_lower(x: Array) -> Array:
    """The lower triangle with half of the diagonal, which is `Φ` in the formulas."""
    return jnp.tril(x * (1 - jnp.eye(x.shape[-1], dtype=x.real.dtype) / 2))


def diagonal_of(x: Array) -> Array:
    *batch, rows, columns = x.shape
    count = min(rows, columns)
    flat = x.reshape(*batch, rows * columns)
    return lax.slice_in_dim(flat, 0, max(0, count * (columns + 1) - columns), columns + 1, -1)


def on_diagonal(x: Array) -> Array:
    """Square matrices with the vectors `x` on their diagonals."""
    return jnp.where(jnp.eye(x.shape[-1], dtype=bool), x[..., None, :], 0)


def identity_like(x: Array) -> Array:
    return jnp.broadcast_to(jnp.eye(x.shape[-2], x.shape[-1], dtype=x.dtype), x.shape)


def with_columns(x: Array, count: int) -> Array:
    """`x`, with columns of zeros added until it has `count`."""
    return jnp.pad(x, [(0, 0)] * (x.ndim - 1) + [(0, count - x.shape[-1])])


def each(x: Array) -> Array:
    """One number for each matrix, shaped to broadcast over its entries."""
    return x[..., None, None]


def largest_entry(x: Array) -> Array:
    """The largest magnitude in each matrix, as a scale that carries no gradient."""
    return jnp.abs(lax.stop_gradient(x)).max((-2, -1), initial=0)


def patched(holds: Array, quick: Array, careful: Callable[[], Array]) -> Array:
    """The matrices `quick` where that formula `holds`. `careful` runs only if one does not."""
    return lax.cond(
        everywhere(holds), lambda: quick, lambda: jnp.where(each(holds), quick, careful())
    )


def with_adjoints(backward: Callable[..., Any]) -> Callable[..., Any]:
    """Lets a backward be written as in the textbooks, which conjugate JAX's cotangents."""

    @wraps(backward)
    def transposed(g: Any, *args: Any, **static: Any) -> Any:
        return jax.tree.map(jnp.conj, backward(jax.tree.map(jnp.conj, g), *args, **static))

    return transposed


def symmetric_pullback(
    derivative: Callable[[tuple[Array, ...]], Array], g: Array, directions: Sequence[Array]
) -> tuple[Array, tuple[Array, ...]]:
    """The gradients of `derivative(directions)`, a Fréchet derivative of a matrix function.

    `tr(G·Dᵏf(A)[E₁, …, Eₖ])` is symmetric in `G` and the `E`s. So the gradient for `A` is the next
    derivative, and that for a direction is the same derivative with `gᵀ` in its place.
    """
    others = [(*directions[:i], *directions[i + 1 :]) for i in range(len(directions))]
    return derivative((g.mT, *directions)).mT, (*(derivative((g.mT, *e)).mT for e in others),)
