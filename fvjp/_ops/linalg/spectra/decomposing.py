"""What the eigenvalue and singular value decompositions share."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax import Array, lax

from fvjp._core import is_complex, kernel, poison
from fvjp._core.rule import as_in_a_rule
from fvjp._jax import default_matmul_precision
from fvjp._ops.reductions.reducing import exponent_of, power_of_two, power_of_two_above


@kernel
def sum_of_entries(a: Array) -> Array:
    return a.sum((-2, -1))


def unit_of(a: Array) -> Array:
    """For each matrix, what to divide it by so that its squares are in range, or NaN if none is.

    It is a power of two, and as near to 1 as will do, so that the smallest entries survive.
    """
    shrunk = lax.stop_gradient(a) / power_of_two_above(a.shape[-2] * a.shape[-1])
    mean = sum_of_entries(jnp.abs(shrunk))
    exponent, safe = exponent_of(mean), jnp.finfo(mean.dtype).maxexp // 4
    excess = exponent - jnp.clip(exponent, -safe, safe)
    return poison(power_of_two(excess, mean.dtype), ~jnp.isfinite(mean))


def phases_of(vectors: Array) -> Array:
    """For each column, the factor that makes its largest entry real and positive.

    Fixing the phase of a complex vector gives a gradient to losses that depend on it.
    """
    if not is_complex(vectors.dtype) or not vectors.shape[-2]:
        return jnp.ones((1, vectors.shape[-1]), vectors.dtype)
    place = jnp.abs(lax.stop_gradient(vectors)).argmax(-2, keepdims=True)
    largest = jnp.where(jnp.arange(vectors.shape[-2])[:, None] == place, vectors, 0)
    largest = largest.sum(-2, keepdims=True)
    return largest.conj() / jnp.abs(largest)


def with_tangent(
    alone: Callable[[Array], Array], pushed: Callable[[Array, Array], tuple[Array, Array]]
) -> Callable[[Array], Array]:
    """The function `alone`, which `pushed(a, tangent)` replaces when it is differentiated.

    Values cost less without their vectors, but their derivative needs those. A rule has one
    forward for both uses, and would have to decompose twice.
    """
    precision = default_matmul_precision()

    def jvp(args: tuple[Array], tangents: tuple[Array]) -> tuple[Array, Array]:
        with as_in_a_rule(precision):
            return pushed(*args, *tangents)

    function = jax.custom_jvp(alone)
    function.defjvp(jvp)
    return function
