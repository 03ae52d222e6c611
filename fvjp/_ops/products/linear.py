"""The linear layer."""

from jax import Array

from fvjp._core import (
    broadcasts_to,
    op,
    require_same_dtype,
)
from fvjp._ops.products.contraction import Labelled, contract

_IN, _OUT = -2, -1
"""Labels. Those of the input's leading dims count from 0."""


@op(overflow="estimated", complex=True)
def linear(input: Array, weight: Array, bias: Array | None = None) -> Array:
    """`input·weightᵀ + bias`, for a weight of shape `(out_features, in_features)`.

    Backward: `g·weight`, `gᵀ·input`, and `g` summed over the leading dims. Half precision
    accumulates in float32.
    """
    require_same_dtype(input=input, weight=weight, bias=bias)
    if weight.ndim not in (1, 2):
        raise ValueError(f"weight must have shape (out_features, in_features), not {weight.shape}")
    if input.shape[-1:] != weight.shape[-1:]:
        raise ValueError(
            f"input of shape {input.shape} must end in the {weight.shape[-1]} in_features of "
            f"weight of shape {weight.shape}"
        )
    shape = input.shape[:-1] + weight.shape[:-1]
    if bias is not None and not broadcasts_to(bias.shape, shape):
        raise ValueError(f"bias of shape {bias.shape} does not broadcast to the result, {shape}")
    leading, features = tuple(range(input.ndim - 1)), (_OUT,) * (weight.ndim - 1)
    x, w = Labelled(input, (*leading, _IN)), Labelled(weight, (*features, _IN))
    return contract(x, w, leading + features, bias)
