"""Matrix products, with their factors as XLA's fastest kernel takes them."""

import math

import jax
import jax.numpy as jnp
from jax import Array, lax

from fvjp._core import widened
from fvjp._jax.versions import TRANSPOSED_FACTOR_IS_SLOW
from fvjp._ops.products.contraction import Axes, dot_product

_FEWEST_COLUMNS = 512
"""With fewer in the result, the product is too cheap to repay a copy of its left factor."""
_LARGEST_COPY = 1 << 24
"""In bytes. A larger copy leaves the cache, and takes as long as the faster kernel saves."""


def _transposing_first(a: Array, b: Array, *, axes: Axes) -> Array:
    """A product that sums over the leading dims of `a`, as a weight's gradient does."""
    (inner, of_b), _ = axes
    last = tuple(range(a.ndim - len(inner), a.ndim))

    def product() -> Array:
        moved = lax.optimization_barrier(jnp.moveaxis(a, inner, last))  # Or XLA folds it back in.
        return dot_product.formula(moved, b, axes=((last, of_b), ((), ())))

    # XLA moves nothing out of a branch. It would otherwise make the copy in the forward pass, and
    # hold it until here.
    shape = jax.eval_shape(product)
    return lax.cond(lax.optimization_barrier(True), product, lambda: jnp.zeros_like(shape))


def _transposing_pays(a: Array, b: Array, *, axes: Axes) -> bool:
    (inner, _), (batch, _) = axes
    if not TRANSPOSED_FACTOR_IS_SLOW or batch or not inner or a.ndim - 1 in inner:
        return False
    depth = math.prod(a.shape[dim] for dim in inner)
    return 0 < a.size * a.dtype.itemsize <= _LARGEST_COPY and b.size >= _FEWEST_COLUMNS * depth


def _differs(a: Array, b: Array, *, axes: Axes) -> bool:
    return a.dtype == jnp.bfloat16 or _transposing_pays(a, b, axes=axes)


@dot_product.implement("cpu", when=_differs)
def _(a: Array, b: Array, *, axes: Axes) -> Array:
    # XLA's bfloat16 kernel takes 1.6 times as long as its float32 one, measured with AVX2.
    a, b = a.astype(widened(a.dtype)), b.astype(widened(b.dtype))
    product = _transposing_first if _transposing_pays(a, b, axes=axes) else dot_product.formula
    return product(a, b, axes=axes)
