"""Softmax and the logarithms of sums of exponentials."""

import math
from collections.abc import Callable

import jax.numpy as jnp
from jax import Array, lax

from fvjp._core import (
    DType,
    Shape,
    canonical_dim,
    fenced,
    op,
    private,
    promote,
    reduced_dims,
    require_floating,
    rule,
    shortcut,
)
from fvjp._ops.reducing import Dims, cast, count, kept, recurrence, shifted

SATURATED = 0.8
"""Above this probability, `1 − p` has lost digits and is formed from the other entries."""


def _log_total_of_others(x: Array, top: Array, *, dims: Shape) -> Array:
    terms = jnp.exp(x - private("others", top)[0])
    is_top = x == top
    # A maximum's term is exactly 1. Taking the 1 off leaves its derivatives in.
    others = (terms - is_top).sum(dims, keepdims=True)
    return jnp.log1p(others + (is_top.sum(dims, keepdims=True).astype(x.dtype) - 1))


def _log_of_total(x: Array, top: Array, *, dims: Shape) -> tuple[Array, Callable[[], Array]]:
    total = fenced(jnp.exp(x - private("total", top)[0])).sum(dims, keepdims=True)
    return total * SATURATED > 1, lambda: jnp.log(total)


_log_total = shortcut(_log_total_of_others, _log_of_total)


def _split_logsumexp(x: Array, dims: Shape) -> tuple[Array, Array]:
    """The maximum, and the logsumexp less the maximum, which their sum would round away."""
    top = x.max(dims, keepdims=True)
    return top, _log_total(x, top, dims=dims)


def _centred_again(g: Array, y: Array, mean: Array, peak: Array | None, *, dims: Shape) -> Array:
    return ((g - private("rest", mean)[0]) * y).sum(dims, keepdims=True)


def _centred_enough(
    g: Array, y: Array, mean: Array, peak: Array, *, dims: Shape
) -> tuple[Array, Callable[[], Array]]:
    return peak < SATURATED, lambda: jnp.zeros_like(mean)


_rest_of_mean = shortcut(_centred_again, _centred_enough)


def softmax_gradient(g: Array, y: Array, dims: Shape, peak: Array | None = None) -> Array:
    """`y·(g − Σ g·y)`. Centring twice keeps what cancels at a probability near 1.

    Given `peak`, each row's largest probability, that is skipped where none is near 1.
    """
    mean = (g * y).sum(dims, keepdims=True)
    rest = (_centred_again if peak is None else _rest_of_mean)(g, y, mean, peak, dims=dims)
    return y * ((g - private("gradient", mean)[0]) - rest)


@rule(has_aux=True)
def _softmax(x: Array, *, dims: Shape) -> tuple[Array, Array]:
    terms = jnp.exp(x - fenced(lax.stop_gradient(x.max(dims, keepdims=True))))
    peak = fenced(1 / terms.sum(dims, keepdims=True))
    return terms * peak, peak


@_softmax.backward
def _(g: Array, out: tuple[Array, Array], x: Array, *, dims: Shape) -> Array:
    y, peak = out
    return softmax_gradient(g, y, dims, peak)


def _logits(input: Array, dim: int | None, dtype: DType | None) -> tuple[Array, Shape]:
    x = cast(input, dtype)
    require_floating(input=x)
    if dim is None:
        dim = 0 if x.ndim in (0, 1, 3) else 1  # PyTorch's choice.
    return x, reduced_dims(dim, x.ndim)


@op
def softmax(input: Array, dim: int | None = None, dtype: DType | None = None) -> Array:
    """`exp(x)`, scaled to sum to 1 along `dim`.

    Backward: `y·(g − Σ g·y)`, accurate also at a probability that rounds to 1. An entry of `-inf`
    has probability 0 and gradient 0.
    """
    x, dims = _logits(input, dim, dtype)
    return _softmax(x, dims=dims) if x.size else x


def _is_saturated(log_peak: Array) -> Array:
    return log_peak > math.log(SATURATED)


def _is_likely(log_p: Array) -> Array:
    """True for at most one entry of a row, and in a saturated row for its peak."""
    return log_p > -0.5


def _sum_of_others(g: Array, y: Array, log_peak: Array, *, dims: Shape) -> Array:
    return jnp.where(_is_likely(y), 0, g).sum(dims, keepdims=True)


def _none_saturated(
    g: Array, y: Array, log_peak: Array, *, dims: Shape
) -> tuple[Array, Callable[[], Array]]:
    return ~_is_saturated(log_peak), lambda: jnp.zeros_like(log_peak)


_others_of_saturated = shortcut(_sum_of_others, _none_saturated)


@rule(has_aux=True)
def _log_softmax(x: Array, *, dims: Shape) -> tuple[Array, Array]:
    top, log_total = private("result", *_split_logsumexp(x, dims))
    return (x - top) - log_total, -log_total


@_log_softmax.backward
def _(g: Array, out: tuple[Array, Array], x: Array, *, dims: Shape) -> Array:
    y, log_peak = out
    total = g.sum(dims, keepdims=True)
    at_peak = -jnp.expm1(log_peak) * total - _others_of_saturated(g, y, log_peak, dims=dims)
    is_peak = _is_saturated(log_peak) & _is_likely(y)
    return jnp.where(is_peak, at_peak, g - jnp.exp(y) * total)


@op
def log_softmax(input: Array, dim: int | None = None, dtype: DType | None = None) -> Array:
    """The logarithm of `softmax`.

    Backward: `g − exp(y)·Σ g`, formed from the other entries at a probability near 1.
    """
    x, dims = _logits(input, dim, dtype)
    return _log_softmax(x, dims=dims) if x.size else x


@rule
def _logsumexp(x: Array, *, dims: Shape) -> Array:
    top, log_total = _split_logsumexp(x, dims)
    infinite = jnp.isinf(top) & ~jnp.isnan(x).any(dims, keepdims=True)
    return jnp.where(infinite, top, top + log_total)


@_logsumexp.backward
def _(g: Array, y: Array, x: Array, *, dims: Shape) -> Array:
    logits = jnp.where(jnp.isinf(y), jnp.where(x == y, 0, -jnp.inf), x)
    # Not `exp(x − y)`: beside a large offset, `y` has lost the digits that matter.
    return jnp.where(y == -jnp.inf, 0, g) * _softmax(logits, dims=dims)


@op
def logsumexp(input: Array, dim: Dims, keepdim: bool = False) -> Array:
    """`log Σ exp(x)` over `dim`.

    Backward: `g·softmax(x)`, and 0 where every entry is `-inf`. Entries of `inf` share `g`.
    """
    (x,) = promote(input, floating=True)
    dims = reduced_dims(dim, x.ndim)
    y = _logsumexp(x, dims=dims) if count(x, dims) else x.sum(dims) - jnp.inf
    return kept(y, x, dims, keepdim)


def _running_terms(x: Array, dim: int) -> tuple[Array, Array, Array, Array]:
    """The running maximum, each entry's term under it, the factor by which its growth shrinks the
    earlier terms, and the running sum of the terms less 1."""
    top = lax.cummax(lax.stop_gradient(x), dim)
    before = shifted(top, dim, 1, -jnp.inf)
    grows = top > before
    decay = jnp.where(grows, jnp.exp(before - top), 1)
    gap = jnp.where(jnp.isinf(x), jnp.where(grows, 0, -jnp.inf), x - top)
    terms = jnp.exp(gap)
    return (
        top,
        terms,
        decay,
        recurrence(decay, jnp.where(grows, decay + jnp.expm1(gap), terms), dim),
    )


@rule
def _logcumsumexp(x: Array, *, dim: int) -> Array:
    top, _, _, others = _running_terms(x, dim)
    return top + jnp.log1p(others)


@_logcumsumexp.backward
def _(g: Array, y: Array, x: Array, *, dim: int) -> Array:
    _, terms, decay, others = _running_terms(x, dim)
    return terms * recurrence(shifted(decay, dim, -1, 0), g / (1 + others), dim, reverse=True)


@op
def logcumsumexp(input: Array, dim: int) -> Array:
    """The running `logsumexp` along `dim`.

    Backward: `Σ g[j]·exp(x[i] − y[j])` over `j ≥ i`, formed under the running maximum.
    """
    require_floating(input=input)
    dim = canonical_dim(dim, input.ndim)
    return _logcumsumexp(input, dim=dim) if input.ndim and input.size else input
