"""What the eigenvalue and singular value decompositions share."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax import Array, lax

from fvjp._core import is_complex, poison
from fvjp._core.rule import as_in_a_rule
from fvjp._jax import default_matmul_precision
from fvjp._ops.linalg.matrices import each, largest_entry
from fvjp._ops.reductions.reducing import exponent_of, power_of_two


def scaled(a: Array) -> tuple[Array, Array]:
    """`a/unit` with entries near 1, whose squares are in range, and the `unit` for its values.

    The unit is a power of two, so nothing is rounded. It is NaN for a matrix that is not finite.
    """
    exponent, real = exponent_of(largest_entry(a)), a.real.dtype
    unit = poison(power_of_two(exponent, real), ~jnp.isfinite(a).all((-2, -1)))
    return a * each(1 / unit), unit[..., None]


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
