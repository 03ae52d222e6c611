"""The inner, Kronecker and cross products, and the bilinear layer."""

import jax.numpy as jnp
from jax import Array

from fvjp._core import (
    broadcast_shapes,
    canonical_dim,
    converted,
    op,
    require_same_dtype,
    result_type,
    rule,
    wide,
)
from fvjp._ops.elementwise.arithmetic import mul
from fvjp._ops.elementwise.operands import refuse_bool
from fvjp._ops.products.contraction import Labelled, contract
from fvjp._ops.products.matrices import require_ndim, tensordot
from fvjp._ops.shapes.reshaping import reshaped

_FIRST, _SECOND, _OUT = -3, -2, -1
"""Labels of `bilinear`'s features. Those of the leading dims count from 0."""


@op(overflow="estimated", complex=True)
def inner(input: Array, other: Array) -> Array:
    """The sums of products over both last dims, without conjugation. A 0-d tensor just scales.

    Backward: that of `tensordot`.
    """
    if not input.ndim or not other.ndim:
        return mul(input, other)
    require_same_dtype(input=input, other=other)
    if input.shape[-1] != other.shape[-1]:
        raise ValueError(
            f"input of shape {input.shape} and other of shape {other.shape} must end in one size"
        )
    return tensordot(input, other, ((-1,), (-1,)))


@op(overflow="estimated", complex=True)
def kron(input: Array, other: Array) -> Array:
    """The Kronecker product: a block `input[i]·other` for each element of `input`.

    Backward: the blocks of `g`, each contracted with `other`, and their sum weighted by `input`.
    """
    if not input.ndim or not other.ndim:
        return mul(input, other)
    ndim, dtype = max(input.ndim, other.ndim), result_type(input, other)
    sizes = [*zip(*((1,) * (ndim - x.ndim) + x.shape for x in (input, other)))]
    a = reshaped(converted(input, dtype), [n for size, _ in sizes for n in (size, 1)])
    b = reshaped(converted(other, dtype), [n for _, size in sizes for n in (1, size)])
    return reshaped(mul(a, b), [outer * inner for outer, inner in sizes])


@rule
def _cross(a: Array, b: Array, *, dim: int) -> Array:
    return jnp.cross(a, b, axis=dim)


@_cross.backward
def _(g: Array, y: Array, a: Array, b: Array, *, dim: int) -> tuple[Array, Array]:
    return jnp.cross(b, g, axis=dim), jnp.cross(g, a, axis=dim)


@op(overflow="estimated", complex=True)
def cross(input: Array, other: Array, dim: int | None = None) -> Array:
    """The cross product along `dim`: by default, as in PyTorch, the first dim of size 3.

    Backward: `other × g` and `g × input`.
    """
    require_same_dtype(input=input, other=other)
    refuse_bool(input=input)
    both = f"input of shape {input.shape} and other of shape {other.shape}"
    if input.ndim != other.ndim:
        raise ValueError(f"{both} must have as many dims")
    if dim is None and 3 not in input.shape:
        raise ValueError(f"input of shape {input.shape} has no dim of size 3")
    dim = input.shape.index(3) if dim is None else canonical_dim(dim, input.ndim)
    if not input.ndim or input.shape[dim] != 3 or other.shape[dim] != 3:
        raise ValueError(f"{both} must both have size 3 along dim {dim}")
    broadcast_shapes(input=input, other=other)
    return _cross(input, other, dim=dim)


@op(overflow="estimated")
def bilinear(input1: Array, input2: Array, weight: Array, bias: Array | None = None) -> Array:
    """`input1ᵀ·weight[k]·input2 + bias[k]`, for a weight of shape `(out, features1, features2)`.

    Backward: those of the two contractions. Half precision accumulates in float32 through both.
    """
    require_same_dtype(input1=input1, input2=input2, weight=weight, bias=bias)
    require_ndim(3, weight=weight)
    features = input1.shape[-1:] + input2.shape[-1:]
    if input1.shape[:-1] != input2.shape[:-1] or features != weight.shape[1:]:
        raise ValueError(
            f"input1 of shape {input1.shape} and input2 of shape {input2.shape} must have the same "
            f"leading dims, and end in the last two sizes of weight of shape {weight.shape}"
        )
    if bias is not None and bias.shape != weight.shape[:1]:
        raise ValueError(f"bias must have shape {weight.shape[:1]}, not {bias.shape}")
    leading = tuple(range(input1.ndim - 1))
    first, second = Labelled(wide(input1), (*leading, _FIRST)), (*leading, _OUT, _SECOND)
    half = contract(first, Labelled(wide(weight), (_OUT, _FIRST, _SECOND)), second)
    last = Labelled(wide(input2), (*leading, _SECOND))
    return contract(Labelled(half, second), last, (*leading, _OUT), bias).astype(input1.dtype)
