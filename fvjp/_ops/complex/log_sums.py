"""The logarithms of sums of complex exponentials, each shifted by the largest real part."""

import jax.numpy as jnp
from jax import Array, lax

from fvjp._core import Shape, extremum, rule
from fvjp._ops.elementwise.exponentials import logaddexp
from fvjp._ops.reductions.reducing import recurrence, shifted


def _terms(z: Array, dims: Shape) -> tuple[Array, Array]:
    """The exponentials in units of the largest, and that unit's logarithm."""
    top = extremum(lax.stop_gradient(z.real), dims)
    top = jnp.where(jnp.isinf(top), 0, top)
    return jnp.exp(z - top), top


@rule
def complex_logsumexp(z: Array, *, dims: Shape) -> Array:
    terms, top = _terms(z, dims)
    return top + jnp.log(terms.sum(dims, keepdims=True))


@complex_logsumexp.backward
def _(g: Array, y: Array, z: Array, *, dims: Shape) -> Array:
    terms, _ = _terms(z, dims)
    is_void = (terms == 0).all(dims, keepdims=True)
    return g * (terms / jnp.where(is_void, 1, terms.sum(dims, keepdims=True)))


@rule
def complex_logcumsumexp(z: Array, *, dim: int) -> Array:
    # One entry after another, since the order decides the multiple of 2π in each result.
    def step(total: Array, entry: Array) -> tuple[Array, Array]:
        total = logaddexp(entry, total)
        return total, total

    z = jnp.moveaxis(z, dim, 0)
    return jnp.moveaxis(jnp.concatenate([z[:1], lax.scan(step, z[0], z[1:])[1]]), 0, dim)


def _share(part: Array, whole: Array) -> Array:
    """`exp(part − whole)`, and 0 for a part that adds nothing."""
    is_void = part.real == -jnp.inf
    return jnp.where(is_void, 0, jnp.exp(jnp.where(is_void, 0, part - whole)))


@complex_logcumsumexp.backward
def _(g: Array, y: Array, z: Array, *, dim: int) -> Array:
    decay = _share(shifted(y, dim, 1, -jnp.inf), y)
    return _share(z, y) * recurrence(shifted(decay, dim, -1, 0), g, dim, reverse=True)
