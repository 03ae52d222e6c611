"""The products other than `addmm` and `baddbmm` that are scaled and added to a tensor."""

import jax.numpy as jnp
from jax import Array

from fvjp._core import converted, op, result_type
from fvjp._ops.products.matrices import matrix_product, require_batches, require_ndim
from fvjp._ops.shapes.permuting import transpose
from fvjp._ops.shapes.reshaping import flatten, unsqueeze


@op(overflow="estimated", complex=True)
def addmv(
    input: Array, mat: Array, vec: Array, *, beta: Array | float = 1, alpha: Array | float = 1
) -> Array:
    """`beta·input + alpha·mv(mat, vec)`. With `beta=0`, even NaN in `input` is ignored.

    Backward: that of `addmm`.
    """
    require_ndim(2, mat=mat)
    require_ndim(1, vec=vec)
    return matrix_product({"mat": mat, "vec": vec}, input, alpha, beta)


@op(overflow="estimated", complex=True)
def addbmm(
    input: Array, batch1: Array, batch2: Array, *, beta: Array | float = 1, alpha: Array | float = 1
) -> Array:
    """`beta·input + alpha·bmm(batch1, batch2).sum(0)`, as one product.

    Backward: that of `addmm`.
    """
    require_batches(batch1=batch1, batch2=batch2)
    if batch1.shape[2] != batch2.shape[1]:
        raise ValueError(
            f"batch1 of shape {batch1.shape} and batch2 of shape {batch2.shape} cannot be "
            f"multiplied: {batch1.shape[2]} and {batch2.shape[1]} differ"
        )
    factors = {"batch1": flatten(transpose(batch1, 0, 1), 1), "batch2": flatten(batch2, 0, 1)}
    return matrix_product(factors, input, alpha, beta)


@op(overflow="estimated", complex=True)
def addr(
    input: Array, vec1: Array, vec2: Array, *, beta: Array | float = 1, alpha: Array | float = 1
) -> Array:
    """`beta·input + alpha·outer(vec1, vec2)`. With `beta=0`, even NaN in `input` is ignored.

    Backward: that of `addmm`.
    """
    require_ndim(1, vec1=vec1, vec2=vec2)
    dtype = result_type(input, vec1, vec2)
    if dtype == jnp.bool_:
        counts = [x.astype(jnp.int8) for x in (input & (beta != 0), vec1 & (alpha != 0), vec2)]
        return addr(*counts) != 0
    if jnp.bool_ in (result_type(beta), result_type(alpha)):
        raise TypeError(f"beta and alpha must be numbers, not bools, since the result is {dtype}")
    x, a, b = (converted(each, dtype) for each in (input, vec1, vec2))
    return matrix_product({"vec1": unsqueeze(a, 1), "vec2": unsqueeze(b, 0)}, x, alpha, beta)
