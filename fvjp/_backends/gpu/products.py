"""Products in half precision, with no float32 array between them and their neighbours."""

from jax import Array, lax

from fvjp._backends.gpu.copies import as_stored, is_half
from fvjp._core import DType
from fvjp._ops.products.contraction import Axes, dot_product, sum_of_rows


@dot_product.implement(
    "gpu", when=lambda a, b, bias, axes, dtype: is_half(a) and a.dtype == dtype, shards=True
)
def _(a: Array, b: Array, bias: Array | None, *, axes: Axes, dtype: DType) -> Array:
    """cuBLAS sums in float32 all the same, and adds the bias before it rounds."""
    y = lax.dot_general(a, b, axes, preferred_element_type=dtype)
    return y if bias is None else (y + bias).astype(dtype)


@sum_of_rows.implement("gpu", when=is_half, shards=True)
def _(g: Array) -> Array:
    return sum_of_rows.formula(as_stored(g))
