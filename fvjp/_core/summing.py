"""The sum that reductions and the gradients of broadcast operands share."""

from jax import Array

from fvjp._core.dims import Shape
from fvjp._core.dtypes import widened
from fvjp._core.kernel import kernel


@kernel
def summed(x: Array, *, dims: Shape) -> Array:
    """In at least float32."""
    return x.sum(dims, dtype=widened(x.dtype))


def sum_to(x: Array, shape: Shape) -> Array:
    """Undo a broadcast from `shape`: sum over the added and the stretched dims."""
    if x.shape == shape:
        return x
    added = x.ndim - len(shape)
    stretched = [added + i for i, size in enumerate(shape) if size != x.shape[added + i]]
    return summed(x, dims=(*range(added), *stretched)).astype(x.dtype).reshape(shape)
