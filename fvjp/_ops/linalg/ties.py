"""Where a factorization is not unique, so that cotangents may not determine the gradient.

At a repeated value, a projector and a whitening matrix can send back the same cotangents and have
different gradients. Dropping the infinite terms would give a plausible wrong number, so a cotangent
that reaches them becomes NaN, and only one that is exactly 0 passes.
"""

import jax.numpy as jnp
from jax import Array, lax

from fvjp._core import larger, poison, rule
from fvjp._ops.linalg.matrices import adjoint, each

_ROUNDINGS = 16
"""How far apart the copies of a repeated value may come out, in roundings of the largest value.

LAPACK leaves them up to 11 apart, at sizes from 2 to 200.
"""


def resolution(size: Array) -> Array:
    """The gap up to which two values of a matrix of this size count as equal."""
    return _ROUNDINGS * jnp.finfo(size.dtype).eps * lax.stop_gradient(size)


def resolution_of(values: Array) -> Array:
    """`resolution` for all the eigenvalues or singular values, with their dim kept."""
    return resolution(jnp.abs(values).max(-1, keepdims=True, initial=0))


def gaps_of(values: Array) -> Array:
    """The matrix of `values[j] − values[i]`."""
    return values[..., None, :] - values[..., :, None]


def ties_among(values: Array) -> tuple[Array, Array]:
    """Which pairs of the sorted `values` count as equal, and which values are in such a pair."""
    reach = resolution(larger(jnp.abs(values[..., :1]), jnp.abs(values[..., -1:])))
    edges = [(0, 0)] * (values.ndim - 1) + [(1, 1)]
    joins = jnp.pad(jnp.abs(jnp.diff(values)) <= reach, edges)[..., : values.shape[-1] + 1]
    return jnp.abs(gaps_of(values)) <= reach[..., None], joins[..., :-1] | joins[..., 1:]


def has_tie(is_close: Array) -> Array:
    """For each value, whether the matrix `is_close` pairs it with another."""
    return (is_close & ~jnp.eye(is_close.shape[-1], dtype=bool)).any(-1)


def reciprocal_unless(is_zero: Array, x: Array) -> Array:
    """`1/x`, and 0 where `is_zero`. A product with it keeps the NaN that a selection would drop."""
    return jnp.where(is_zero, 0, 1 / jnp.where(is_zero, 1, x))


@rule
def undetermined(g: Array, where: Array) -> Array:
    """The cotangent `g`, with NaN in the given places unless it is 0 there.

    It is a rule since forward mode transposes it at `g = 0`, where a selection would hide the NaN.
    """
    return poison(g, where & (g != 0))


@undetermined.backward
def _(g: Array, y: Array, x: Array, where: Array) -> tuple[Array, None]:
    return _unknown(g, where), None


@rule
def _unknown(tangent: Array, where: Array) -> Array:
    return poison(tangent, where)


@_unknown.backward
def _(g: Array, y: Array, tangent: Array, where: Array) -> tuple[Array, None]:
    return undetermined(g, where), None


def new_witness(a: Array) -> Array:
    """A further result of a decomposition, whose cotangent tells whether the vectors are used.

    Their own cotangent cannot tell: it is 0 for `V·log(Λ)·Vᴴ` at the identity, too.
    """
    return jnp.zeros(a.shape[:-2], a.real.dtype)


@rule
def witnessed(vectors: Array, witness: Array) -> Array:
    """`vectors`. If any cotangent comes back for them, `witness` gets one that is not 0."""
    return vectors


@witnessed.backward
def _(g: Array, y: Array, vectors: Array, witness: Array) -> tuple[Array, Array]:
    return g, jnp.ones_like(witness)


def values_cotangent(g: Array, is_tied: Array, g_witness: Array) -> Array:
    """`g`, with NaN for a tied value that has a cotangent although the vectors are used too."""
    return poison(g, is_tied & (g != 0) & (g_witness != 0)[..., None])


def from_completion(g: Array, basis: Array, count: int, is_open: Array) -> Array:
    """What the cotangent of the columns that complete a basis adds to that of its first `count`.

    One last column is determined by the others, unless `is_open`. Several may turn among
    themselves.
    """
    given, rest, g_rest = basis[..., :count], basis[..., count:], g[..., count:]
    if rest.shape[-1] > 1:
        return undetermined(g_rest, jnp.array(True)).sum((-2, -1), keepdims=True)
    return -rest @ (adjoint(undetermined(g_rest, each(is_open))) @ given)
