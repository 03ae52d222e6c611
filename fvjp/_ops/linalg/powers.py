"""Powers of a matrix, and its exponential."""

import math
from collections.abc import Callable, Sequence
from functools import partial

import jax
import jax.numpy as jnp
from jax import Array, lax

from fvjp._core import op, poison, rule, staged, wide
from fvjp._ops.linalg.matrices import (
    diagonal_of,
    each,
    identity_like,
    matrix,
    narrowed,
    on_diagonal,
    require_matrices,
    symmetric_pullback,
)
from fvjp._ops.linalg.systems.solving import inv
from fvjp._ops.products.matrices import matmul
from fvjp._ops.reductions.reducing import exponent_of, power_of_two

_DEGREES = {32: 12, 64: 20}
"""By a float's bits. Within norm 1, such a Taylor polynomial and its slope are exact enough."""

_BLOCK = 4
"""Terms that Paterson and Stockmeyer's scheme gathers for each product."""


@staged(overflow="estimated")
def _power(A: Array, n: int) -> Array:
    require_matrices(square=True, A=A)
    if n == 0:
        return identity_like(A)
    base = result = wide(A)
    for bit in f"{n:b}"[1:]:
        result = matmul(result, result)
        result = matmul(result, base) if bit == "1" else result
    return narrowed(result, A)


@op(name="linalg.matrix_power", aliases=["matrix_power"], jit=False, complex=True)
def matrix_power(A: Array, n: int) -> Array:
    """`A` multiplied by itself `n` times, by repeated squaring. A negative `n` inverts it first.

    Backward: those of `matmul` and `linalg.inv`.
    """
    return _power(inv(A) if n < 0 else A, abs(n))


def _series_less_one(x: Array) -> Array:
    """`exp(X) − I`, for a norm of at most 1."""
    powers = [x]
    for _ in range(_BLOCK - 1):
        powers.append(powers[-1] @ x)
    total = None
    for start in reversed(range(0, _DEGREES[jnp.finfo(x.dtype).bits], _BLOCK)):
        terms = [power * (1 / math.factorial(start + i + 1)) for i, power in enumerate(powers)]
        total = sum(terms, start=0 if total is None else powers[-1] @ total)
    return jnp.asarray(total)


def _scaled_and_squared(a: Array) -> Array:
    """The exponential. That of `jax.scipy` is NaN at a norm of 10⁶, and loses digits before it.

    A 1 on the diagonal is kept apart for as long as its entry is near 1. Otherwise squaring would
    magnify the rounding of `1 + x` by the norm of `A`, also in the entries that change slowly.
    """
    norm = jnp.abs(lax.stop_gradient(a)).sum(-2).max(-1, initial=0)
    squarings = jnp.clip(exponent_of(norm) + 1, 0, -jnp.finfo(norm.dtype).minexp)
    shrink = poison(power_of_two(-squarings, norm.dtype), ~jnp.isfinite(norm))

    def square(step: Array, parts: tuple[Array, Array]) -> tuple[Array, Array]:
        rest, ones = parts
        joins = jnp.where(jnp.abs(1 + diagonal_of(lax.stop_gradient(rest))) < 0.5, ones, 0)
        rest, ones = rest + on_diagonal(joins), ones - joins
        squared = rest @ rest + (ones[..., :, None] + ones[..., None, :]) * rest
        return jnp.where(each(step < squarings), squared, rest), ones

    start = _series_less_one(a * each(shrink)), jnp.ones_like(diagonal_of(a).real)
    rest, ones = lax.fori_loop(0, squarings.max(initial=0), square, start)
    return rest + on_diagonal(ones)


def _along(function: Callable[[Array], Array], direction: Array, a: Array) -> Array:
    return jax.jvp(function, (a,), (direction,))[1]


@rule
def _exponential(a: Array, directions: Sequence[Array]) -> Array:
    """The derivative of the exponential along all `directions`."""
    function: Callable[[Array], Array] = _scaled_and_squared
    for direction in directions:
        function = partial(_along, function, direction)
    return function(a)


@_exponential.backward
def _(g: Array, y: Array, a: Array, directions: Sequence[Array]) -> tuple[Array, Sequence[Array]]:
    return symmetric_pullback(partial(_exponential, a), g, directions)


@op(name="linalg.matrix_exp", aliases=["matrix_exp"], complex=True)
def matrix_exp(A: Array) -> Array:
    """The matrix exponential `Σ Aᵏ/k!`, by scaling and squaring.

    Backward: its Fréchet derivative at `Aᴴ` along `g`, which needs no eigenvectors. Only `A` is
    saved.
    """
    return narrowed(_exponential(matrix(A, square=True), ()), A)
