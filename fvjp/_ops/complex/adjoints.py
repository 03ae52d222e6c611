"""Transposes and inner products that conjugate."""

from jax import Array

from fvjp._core import op, require_same_dtype
from fvjp._ops.complex.parts import conj
from fvjp._ops.products.matrices import dot
from fvjp._ops.shapes.permuting import T, mT


@op(complex=True)
def adjoint(input: Array) -> Array:
    """The conjugate, with the last two dims swapped.

    Backward: those of `conj` and `permute`.
    """
    return conj(mT(input))


@op(name="Tensor.mH", method="property", complex=True)
def mH(input: Array) -> Array:
    """`adjoint`, as a property.

    Backward: that of `adjoint`.
    """
    return adjoint(input)


@op(name="Tensor.H", method="property", complex=True)
def H(input: Array) -> Array:
    """The conjugate transpose of a matrix.

    Backward: that of `adjoint`.
    """
    if input.ndim not in (0, 2):
        raise ValueError(f"input must be a matrix, not of shape {input.shape}; for a batch use mH")
    return conj(T(input))


@op(overflow="estimated", complex=True)
def vdot(input: Array, other: Array) -> Array:
    """The inner product of two vectors, `Σ conj(input)·other`.

    Backward: those of `conj` and `dot`.
    """
    require_same_dtype(input=input, other=other)
    if input.ndim != 1 or input.shape != other.shape:
        raise ValueError(
            f"input of shape {input.shape} and other of shape {other.shape} must be vectors of "
            "one length"
        )
    return dot(conj(input), other)
