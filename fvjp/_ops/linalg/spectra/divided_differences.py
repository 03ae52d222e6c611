"""Divided differences of a function at the eigenvalues, accurate however close those are.

A difference quotient loses digits as its nodes meet, and a series in their distance loses them as
they part. Nothing is known of the function's scale, so the series is taken wherever it agrees with
the quotient to within the quotient's own rounding error. It is then no worse, and often exact.
"""

import math
from collections.abc import Sequence
from itertools import combinations
from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax

_ROUNDINGS = 4
"""The error of one value of the function or of a derivative."""


class _Estimate(NamedTuple):
    value: Array
    error: Array
    """If the function is computed as well as its argument allows."""
    loose_error: Array
    """If it is computed only to the scale of the whole matrix, as `log(1 + x)` is near 0."""


def divided_differences(values: Array, derivatives: Sequence[Array], order: int) -> Array:
    """`f[λᵢ, λⱼ, …]` with `order + 1` indices, for ascending `values`.

    `derivatives` holds `f(λ)`, `f′(λ)` and so on, up to order `order + 1`.
    """
    places = _sorted_indices(values.shape[-1], order + 1)
    nodes = [values[..., place] for place in places]
    at = [[derivative[..., place] for place in places] for derivative in derivatives]

    def largest(x: Array) -> Array:
        return jnp.expand_dims(jnp.abs(x).max(-1, initial=0), range(-order - 1, 0))

    def estimate(value: Array, k: int, i: int) -> _Estimate:
        """`value`, with the error of the `k`-th Taylor coefficient at the `i`-th node."""
        rounding = _ROUNDINGS * jnp.finfo(values.dtype).eps / math.factorial(k)
        slope = jnp.abs(_finite_or_zero(at[k + 1][i]))
        error = jnp.abs(at[k][i]) + jnp.abs(nodes[i]) * slope
        loose_error = largest(_finite_or_zero(derivatives[k])) + largest(values) * slope
        return _Estimate(value, rounding * error, rounding * loose_error)

    table = [estimate(at[0][i], 0, i) for i in range(order + 1)]
    for k in range(1, order + 1):
        for i in range(order + 1 - k):
            run, span = slice(i, i + k + 1), nodes[i + k] - nodes[i]
            series, has_converged = _series(nodes[run], at[k][run], at[k + 1][run])
            quotient = _quotient(table[i], table[i + 1], jnp.where(span == 0, 1, span))
            allowed = jnp.where(has_converged, quotient.loose_error, quotient.error)
            agrees = jnp.isfinite(series) & (jnp.abs(series - quotient.value) <= allowed)
            both = zip(estimate(series, k, i), quotient)
            table[i] = _Estimate(*(jnp.where(agrees | (span == 0), a, b) for a, b in both))
    return table[0].value


def _sorted_indices(size: int, count: int) -> list[Array]:
    """The `count` indices of each entry of a cube, in ascending order."""
    places = [lax.broadcasted_iota(jnp.int32, (size,) * count, dim) for dim in range(count)]
    for i, j in combinations(range(count), 2):
        places[i], places[j] = jnp.minimum(places[i], places[j]), jnp.maximum(places[i], places[j])
    return places


def _quotient(low: _Estimate, high: _Estimate, span: Array) -> _Estimate:
    errors = low.error + high.error, low.loose_error + high.loose_error
    return _Estimate((high.value - low.value) / span, *(error / span for error in errors))


def _series(
    nodes: Sequence[Array], derivatives: Sequence[Array], next_ones: Sequence[Array]
) -> tuple[Array, Array]:
    """The `k`-th divided difference from the `k`-th and next derivatives, and if it is converged.

    For two nodes this is the trapezoid rule with its end correction, whose error is of order four.
    """
    k = len(nodes) - 1
    offsets = [node - nodes[0] for node in nodes]
    centre = sum(offsets) / (k + 1)
    mean = sum(derivative / (k + 1) for derivative in derivatives)
    moment = sum((offset - centre) * slope for offset, slope in zip(offsets, next_ones))
    correction = _finite_or_zero(jnp.asarray(moment)) / (2 * (k + 2))
    has_converged = jnp.abs(correction) <= jnp.finfo(nodes[0].dtype).eps ** 0.5 * jnp.abs(mean)
    return (mean - correction) / math.factorial(k), has_converged


def _finite_or_zero(x: Array) -> Array:
    """A higher derivative may be out of range where the one that is wanted is not."""
    return jnp.where(jnp.isfinite(x), x, 0)
