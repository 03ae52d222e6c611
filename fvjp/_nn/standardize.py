"""The rules that all the norm layers share."""

import math
from collections.abc import Callable
from typing import Any

import jax.numpy as jnp
from jax import Array, lax

from fvjp._core import Shape, Tuned, fenced, on_its_own, private, rule, sum_to
from fvjp._ops.moments import deviations, moments
from fvjp._ops.reducing import SPLIT_SIZE, by_rows, count

Scaling = tuple[Array, Array, Array]
"""The mean in two parts, as in `Moments`, and the reciprocal of the standard deviation."""


def _standard(use: str, x: Array, scaling: Scaling) -> Array:
    x, pivot, rest, scale = private(use, x, *scaling)
    return deviations(x, pivot, rest) * scale


def _weighted(use: str, x: Array, weight: Array | None) -> Array:
    return x if weight is None else x * private(use, weight)[0]


def _result(x: Array, scaling: Scaling, weight: Array | None, bias: Array | None) -> Array:
    y = _weighted("y", _standard("y", x, scaling), weight)
    return y if bias is None else y + private("y", bias)[0]


def _input_gradient(
    g: Array, x: Array, scaling: Scaling, weight: Array | None, along: Array, mean: Array | None
) -> Array:
    dx = _weighted("dx", g, weight) - _standard("dx", x, scaling) * along
    return (dx if mean is None else dx - mean) * private("dx scale", scaling[2])[0]


def _kernel(function: Callable[..., Array], narrow: bool) -> Callable[..., Array]:
    """Fused with a reshape to narrow images, a kernel would loop over their rows, not vectors."""

    def alone(*args: Any) -> Array:
        return on_its_own(function, *args)

    return Tuned(function, alone, min_size=SPLIT_SIZE) if narrow else function


@by_rows
def _standardized(
    x: Array,
    weight: Array | None,
    bias: Array | None,
    *,
    dims: Shape,
    eps: float,
    centre: bool,
    narrow: bool,
) -> tuple[tuple[Array, Array, Array], Scaling]:
    pivot, rest, unit, square = moments(x, dims, centre, floor=math.sqrt(max(eps, 0)))
    scaled_eps = math.copysign(1, eps) * jnp.square(math.sqrt(abs(eps)) / unit)
    scaling = pivot, rest, lax.rsqrt(square + scaled_eps) / unit
    statistics = lax.stop_gradient((pivot + rest, square * unit * unit))
    return (_kernel(_result, narrow)(x, scaling, weight, bias), *statistics), scaling


@by_rows
def _gradients(
    g: Array,
    scaling: Scaling,
    x: Array,
    weight: Array | None,
    bias: Array | None,
    *,
    dims: Shape,
    centre: bool,
    narrow: bool,
) -> tuple[Array, Array | None, Array | None]:
    (g,) = private("gradient", g)
    affine = bias if weight is None else weight
    # Where the weight is constant, one pass over `x` serves all three gradients.
    inner = tuple(dim for dim in dims if affine is None or affine.shape[dim] == 1)

    def summed(terms: Array) -> Array:
        # XLA would merge this sum into each of the later ones, and store `terms` for them.
        return private("inner", terms.sum(inner, keepdims=True))[0] if inner else terms

    def mean(use: str, partial_sums: Array) -> Array:
        total = _weighted(use, partial_sums, weight).sum(dims, keepdims=True)
        return fenced(total) / count(x, dims)

    total, along = summed(g), summed(g * _standard("along", x, scaling))
    means = mean("along", along), mean("total", total) if centre else None
    return (
        _kernel(_input_gradient, narrow)(g, x, scaling, weight, *means),
        None if weight is None else sum_to(along, weight.shape),
        None if bias is None else sum_to(total, bias.shape),
    )


@rule(has_aux=True)
def standardize(
    x: Array,
    weight: Array | None,
    bias: Array | None,
    *,
    dims: Shape,
    eps: float,
    centre: bool,
    narrow: bool = False,
) -> tuple[tuple[Array, Array, Array], Scaling]:
    """`(x − mean)/√(var + eps)·weight + bias` over `dims`, then that mean and variance.

    The two statistics have no gradient. Without `centre` the mean is taken to be 0. `weight` and
    `bias` have one shape, of the rank of `x`. `narrow` says that the last dim holds narrow images.
    """
    return _standardized(x, weight, bias, dims=dims, eps=eps, centre=centre, narrow=narrow)


@standardize.backward
def _(g: tuple[Array, ...], out: Any, *args: Any, eps: float, **static: Any) -> Any:
    return _gradients(g[0], out[1], *args, **static)


@rule
def rescale(x: Array, mean: Array, scale: Array, bias: Array | None) -> Array:
    """`(x − mean)·scale + bias`, for given statistics."""
    y = (x - mean) * scale
    return y if bias is None else y + bias


@rescale.backward
def _(
    g: Array, y: Array, x: Array, mean: Array, scale: Array, bias: Array | None
) -> tuple[Array, Array, Array, Array]:
    mean, scale = private("gradient", mean, scale)
    return g * scale, -g * scale, g * (x - mean), g
