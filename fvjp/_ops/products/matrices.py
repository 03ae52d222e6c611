"""Matrix and tensor products."""

from collections.abc import Sequence

import jax.numpy as jnp
from jax import Array

from fvjp._core import (
    Shape,
    broadcasts_to,
    canonical_dims,
    op,
    promote,
    require_same_dtype,
)
from fvjp._ops.elementwise.operands import factor, is_one
from fvjp._ops.products.contraction import Labelled, contract

_ROW, _INNER, _COLUMN = -3, -2, -1
"""Labels. Those of batch dims count from 0."""


def require_ndim(ndim: int, **operands: Array) -> None:
    for name, x in operands.items():
        if x.ndim != ndim:
            raise ValueError(f"{name} must be {ndim}-d, not of shape {x.shape}")


def matrix_product(
    factors: dict[str, Array],
    addend: Array | None = None,
    alpha: Array | float = 1,
    beta: Array | float = 1,
) -> Array:
    """`alpha·matmul(a, b) + beta·addend`, for two factors given by the user's names for them."""
    a, b = factors.values()
    require_same_dtype(**{"input": addend} | factors)
    if a.dtype == bool:
        raise TypeError("the operands must be numbers, not bool")
    both = " and ".join(f"{name} of shape {x.shape}" for name, x in factors.items())
    if a.ndim == 0 or b.ndim == 0:
        raise ValueError(f"{both} must each have at least one dim")
    inner = b.shape[-2:][0]
    if a.shape[-1] != inner:
        raise ValueError(f"{both} cannot be multiplied: {a.shape[-1]} and {inner} differ")
    try:
        batch_shape = jnp.broadcast_shapes(a.shape[:-2], b.shape[:-2])
    except ValueError:
        raise ValueError(f"the batch dims of {both} do not broadcast together") from None
    shape = batch_shape + a.shape[-2:-1] + b.shape[1:][-1:]
    if addend is not None and not broadcasts_to(addend.shape, shape):
        raise ValueError(f"input of shape {addend.shape} does not broadcast to the result, {shape}")
    batch = tuple(range(len(batch_shape)))
    rows, columns = (_ROW,) * (a.ndim > 1), (_COLUMN,) * (b.ndim > 1)
    left = Labelled(a, (*batch, *rows, _INNER)[-a.ndim :])
    right = Labelled(b, (*batch, _INNER, *columns)[-b.ndim :])
    scales = {
        name: None if is_one(value) else factor(name, value, a)
        for name, value in {"alpha": alpha, "beta": beta}.items()
    }
    if addend is not None and isinstance(beta, Array):
        addend = jnp.where((beta == 0) & ~jnp.isfinite(addend), 0, addend)
    bias = addend if isinstance(beta, Array) or beta else None
    return contract(left, right, batch + rows + columns, bias, **scales)


def require_batches(**factors: Array) -> None:
    require_ndim(3, **factors)
    if len({x.shape[0] for x in factors.values()}) > 1:
        both = " and ".join(f"{name} of shape {x.shape}" for name, x in factors.items())
        raise ValueError(f"{both} must have the same batch size")


@op(overflow="estimated", aliases=["linalg.matmul"], complex=True)
def matmul(input: Array, other: Array) -> Array:
    """The matrix product over the last two dims. Batch dims broadcast; a vector has no dim added.

    Backward: `g·otherᵀ` and `inputᵀ·g`. A broadcast dim is summed within those products, and half
    precision accumulates in float32.
    """
    return matrix_product({"input": input, "other": other})


@op(overflow="estimated", complex=True)
def mm(input: Array, mat2: Array) -> Array:
    """The product of two matrices.

    Backward: that of `matmul`.
    """
    require_ndim(2, input=input, mat2=mat2)
    return matrix_product({"input": input, "mat2": mat2})


@op(overflow="estimated", complex=True)
def bmm(input: Array, mat2: Array) -> Array:
    """The products of two equally long batches of matrices.

    Backward: that of `matmul`.
    """
    require_batches(input=input, mat2=mat2)
    return matrix_product({"input": input, "mat2": mat2})


@op(overflow="estimated", complex=True)
def mv(input: Array, vec: Array) -> Array:
    """The product of a matrix and a vector.

    Backward: that of `matmul`.
    """
    require_ndim(2, input=input)
    require_ndim(1, vec=vec)
    return matrix_product({"input": input, "vec": vec})


@op(overflow="estimated", complex=True)
def dot(input: Array, tensor: Array) -> Array:
    """The inner product of two vectors.

    Backward: `g·tensor` and `g·input`.
    """
    require_ndim(1, input=input, tensor=tensor)
    return matrix_product({"input": input, "tensor": tensor})


@op(overflow="estimated", aliases=["ger"], complex=True)
def outer(input: Array, vec2: Array) -> Array:
    """The matrix of the products `input[i]·vec2[j]`.

    Backward: `g·vec2` and `gᵀ·input`.
    """
    require_ndim(1, input=input, vec2=vec2)
    a, b = promote(input, vec2)
    return contract(Labelled(a, (_ROW,)), Labelled(b, (_COLUMN,)), (_ROW, _COLUMN))


@op(overflow="estimated", complex=True)
def addmm(
    input: Array, mat1: Array, mat2: Array, *, beta: Array | float = 1, alpha: Array | float = 1
) -> Array:
    """`beta·input + alpha·mm(mat1, mat2)`. With `beta=0`, even NaN in `input` is ignored.

    Backward: `beta·g` to `input`, and `alpha` times that of `matmul`.
    """
    require_ndim(2, mat1=mat1, mat2=mat2)
    return matrix_product({"mat1": mat1, "mat2": mat2}, input, alpha, beta)


@op(overflow="estimated", complex=True)
def baddbmm(
    input: Array, batch1: Array, batch2: Array, *, beta: Array | float = 1, alpha: Array | float = 1
) -> Array:
    """`beta·input + alpha·bmm(batch1, batch2)`. With `beta=0`, even NaN in `input` is ignored.

    Backward: that of `addmm`.
    """
    require_batches(batch1=batch1, batch2=batch2)
    return matrix_product({"batch1": batch1, "batch2": batch2}, input, alpha, beta)


def _contracted_dims(
    a: Array, b: Array, dims: int | Sequence[int | Sequence[int]]
) -> tuple[Shape, Shape]:
    if not isinstance(dims, int) and len(dims) == 1 and isinstance(dims[0], int):
        dims = dims[0]
    if isinstance(dims, int):
        if not 0 <= dims <= min(a.ndim, b.ndim):
            raise ValueError(f"cannot contract {dims} dims of shapes {a.shape} and {b.shape}")
        return tuple(range(a.ndim - dims, a.ndim)), tuple(range(dims))
    found = [canonical_dims(each, x.ndim, "dims") for each, x in zip(dims, (a, b))]
    if len(dims) != 2 or len(found[0]) != len(found[1]):
        raise ValueError(f"dims must be an int or two lists of one length, not {dims}")
    return found[0], found[1]


@op(overflow="estimated", complex=True)
def tensordot(a: Array, b: Array, dims: int | Sequence[int | Sequence[int]] = 2) -> Array:
    """Contract the last `dims` dims of `a` with the first of `b`, or the two lists of dims.

    Backward: `g`, contracted with the other operand.
    """
    require_same_dtype(a=a, b=b)
    of_a, of_b = _contracted_dims(a, b, dims)
    for i, j in zip(of_a, of_b):
        if not a.ndim or not b.ndim:
            raise IndexError(f"dims {dims} are out of range for shapes {a.shape} and {b.shape}")
        if a.shape[i] != b.shape[j] and 1 not in (a.shape[i], b.shape[j]):
            raise ValueError(f"dim {i} of shape {a.shape} and dim {j} of shape {b.shape} differ")
    in_a = tuple(range(a.ndim))
    in_b = tuple(of_a[of_b.index(j)] if j in of_b else a.ndim + j for j in range(b.ndim))
    out = tuple(label for label in in_a + in_b if label not in of_a)
    return contract(Labelled(a, in_a), Labelled(b, in_b), out)
