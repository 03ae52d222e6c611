"""The rules that all the norm layers share."""

import math
from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from fvjp._core import (
    Shape,
    kernel,
    rule,
    sum_to,
)
from fvjp._ops.reductions.moments import Moments, deviations, moments


class Statistics(NamedTuple):
    """Each part keeps the reduced dims, and is in at least float32."""

    pivot: Array
    rest: Array
    """The mean is `pivot + rest`, as in `Moments`."""
    scale: Array
    """`1/√(var + eps)`."""
    var: Array


def _normal(x: Array, found: Statistics) -> Array:
    return deviations(x, found.pivot, found.rest) * found.scale


def _affine(normal: Array, weight: Array | None, bias: Array | None) -> Array:
    y = normal if weight is None else normal * weight
    return y if bias is None else y + bias


def standardized(
    x: Array, of_x: Moments, weight: Array | None, bias: Array | None, eps: float
) -> tuple[Array, Statistics]:
    pivot, rest, unit, square = of_x
    # The variance is `square·unit²`, which may be out of range although its root is not.
    eps_in_units = math.copysign(1, eps) * jnp.square(math.sqrt(abs(eps)) / unit)
    found = Statistics(pivot, rest, lax.rsqrt(square + eps_in_units) / unit, square * unit * unit)
    return _affine(_normal(x, found), weight, bias), found


@kernel(widen=True)
def standardize_forward(
    x: Array, weight: Array | None, bias: Array | None, *, dims: Shape, eps: float, centre: bool
) -> tuple[Array, Statistics]:
    of_x = moments(x, dims, centre, floor=math.sqrt(max(eps, 0)))
    return standardized(x, of_x, weight, bias, eps)


@kernel(widen=True)
def standardize_backward(
    g: Array,
    x: Array,
    found: Statistics,
    weight: Array | None,
    *,
    affine_shape: Shape,
    dims: Shape,
    centre: bool,
) -> tuple[Array, Array, Array]:
    """The gradients of `x`, of the weight and of the bias."""
    normal = _normal(x, found)
    pulled = g if weight is None else g * weight
    centred = pulled - pulled.mean(dims, keepdims=True) if centre else pulled
    dx = found.scale * (centred - normal * (pulled * normal).mean(dims, keepdims=True))
    return dx, sum_to(g * normal, affine_shape), sum_to(g, affine_shape)


@rule(has_aux=True, promote=False)
def standardize(
    x: Array, weight: Array | None, bias: Array | None, *, dims: Shape, eps: float, centre: bool
) -> tuple[tuple[Array, Array, Array], Statistics]:
    """`(x − mean)/√(var + eps)·weight + bias` over `dims`, then that mean and variance.

    The two statistics have no gradient. Without `centre` the mean is taken to be 0. `weight` and
    `bias` have one shape, of the rank of `x`.
    """
    y, found = standardize_forward(x, weight, bias, dims=dims, eps=eps, centre=centre)
    return (y, *lax.stop_gradient((found.pivot + found.rest, found.var))), found


@standardize.backward
def _(
    g: tuple[Array, ...],
    out: tuple[Any, Statistics],
    x: Array,
    weight: Array | None,
    bias: Array | None,
    *,
    eps: float,
    **static: Any,
) -> tuple[Array, Array, Array]:
    shape = next((p.shape for p in (weight, bias) if p is not None), (1,) * x.ndim)
    return standardize_backward(g[0], x, out[1], weight, affine_shape=shape, **static)


@rule
def rescale(x: Array, mean: Array, scale: Array, bias: Array | None) -> Array:
    """`(x − mean)·scale + bias`, for given statistics."""
    return _affine(x - mean, scale, bias)


@rescale.backward
def _(
    g: Array, y: Array, x: Array, mean: Array, scale: Array, bias: Array | None
) -> tuple[Array, Array, Array, Array]:
    return g * scale, -g * scale, g * (x - mean), g
