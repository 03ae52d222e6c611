"""Softmax and the logarithms of sums of exponentials."""

import jax.numpy as jnp
from jax import Array, lax

from fvjp._core import (
    DType,
    Shape,
    canonical_dim,
    is_complex,
    kernel,
    op,
    promote,
    reduced_dims,
    require_floating,
    require_inexact,
    rule,
)
from fvjp._ops.complex.log_sums import complex_logcumsumexp, complex_logsumexp
from fvjp._ops.reductions.reducing import Dims, cast, count, kept, recurrence, shifted


@kernel(widen=True)
def softmax_forward(x: Array, *, dims: Shape) -> Array:
    terms = jnp.exp(x - lax.stop_gradient(x.max(dims, keepdims=True)))
    return terms / terms.sum(dims, keepdims=True)


@kernel(widen=True)
def softmax_backward(g: Array, y: Array, *, dims: Shape) -> Array:
    centred = g - (g * y).sum(dims, keepdims=True)
    # At a probability near 1 the first subtraction cancels. A second one restores what it lost.
    return y * (centred - (centred * y).sum(dims, keepdims=True))


@rule(widen=False)
def _softmax(x: Array, *, dims: Shape) -> Array:
    return softmax_forward(x, dims=dims)


@_softmax.backward
def _(g: Array, y: Array, x: Array, *, dims: Shape) -> Array:
    return softmax_backward(g, y, dims=dims)


def _logits(input: Array, dim: int | None, dtype: DType | None) -> tuple[Array, Shape]:
    x = cast(input, dtype)
    require_floating(input=x)
    if dim is None:
        dim = 0 if x.ndim in (0, 1, 3) else 1  # PyTorch's choice.
    return x, reduced_dims(dim, x.ndim)


@op(aliases=["special.softmax"], complex=True)
def softmax(input: Array, dim: int | None = None, dtype: DType | None = None) -> Array:
    """`exp(x)`, scaled to sum to 1 along `dim`.

    Backward: `y·(g − Σ g·y)`, accurate also at a probability that rounds to 1. An entry of `-inf`
    has probability 0 and gradient 0.
    """
    x, dims = _logits(input, dim, dtype)
    return _softmax(x, dims=dims) if x.size else x


@kernel
def split_logsumexp(x: Array, *, dims: Shape) -> tuple[Array, Array]:
    """The maximum, and the logsumexp less the maximum, which their sum would round away."""
    top = x.max(dims, keepdims=True)
    gaps = x - top
    is_top = (gaps == 0).astype(x.dtype)
    # A maximum's term is exactly 1. It is taken off, or the small terms would be lost beside it.
    others = (jnp.exp(gaps) - is_top).sum(dims, keepdims=True)
    return top, jnp.log1p(others + (is_top.sum(dims, keepdims=True) - 1))


@kernel(widen=True)
def log_softmax_forward(x: Array, *, dims: Shape) -> Array:
    top, log_total = split_logsumexp.formula(x, dims=dims)
    return (x - top) - log_total


LOG_LIKELY = -0.5
"""At most one log-probability of a row is above this."""


@kernel(widen=True)
def log_softmax_backward(g: Array, y: Array, *, dims: Shape) -> Array:
    total = g.sum(dims, keepdims=True)
    # At a probability near 1, g − p·Σg cancels. There it is (1 − p)·Σg less the other entries' g.
    is_likely = y > LOG_LIKELY
    others = jnp.where(is_likely, 0, g).sum(dims, keepdims=True)
    return jnp.where(is_likely, -jnp.expm1(y) * total - others, g - jnp.exp(y) * total)


@rule(widen=False)
def _log_softmax(x: Array, *, dims: Shape) -> Array:
    return log_softmax_forward(x, dims=dims)


@_log_softmax.backward
def _(g: Array, y: Array, x: Array, *, dims: Shape) -> Array:
    return log_softmax_backward(g, y, dims=dims)


@op(aliases=["special.log_softmax"], complex=True)
def log_softmax(input: Array, dim: int | None = None, dtype: DType | None = None) -> Array:
    """The logarithm of `softmax`.

    Backward: `g − exp(y)·Σ g`, formed from the other entries at a probability near 1.
    """
    x, dims = _logits(input, dim, dtype)
    return _log_softmax(x, dims=dims) if x.size else x


@rule
def _logsumexp(x: Array, *, dims: Shape) -> Array:
    top, log_total = split_logsumexp(x, dims=dims)
    infinite = jnp.isinf(top) & ~jnp.isnan(x).any(dims, keepdims=True)
    return jnp.where(infinite, top, top + log_total)


@_logsumexp.backward
def _(g: Array, y: Array, x: Array, *, dims: Shape) -> Array:
    logits = jnp.where(jnp.isinf(y), jnp.where(x == y, 0, -jnp.inf), x)
    # Not `exp(x − y)`: beside a large offset, `y` has lost the digits that matter.
    return jnp.where(y == -jnp.inf, 0, g) * _softmax(logits, dims=dims)


@op(aliases=["special.logsumexp"], complex=True)
def logsumexp(input: Array, dim: Dims, keepdim: bool = False) -> Array:
    """`log Σ exp(x)` over `dim`.

    Backward: `g·softmax(x)`, and 0 where every entry is `-inf`. Entries of `inf` share `g`.
    """
    (x,) = promote(input, floating=True)
    dims = reduced_dims(dim, x.ndim)
    log_sum = complex_logsumexp if is_complex(x.dtype) else _logsumexp
    y = log_sum(x, dims=dims) if count(x, dims) else x.sum(dims) - jnp.inf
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


@op(complex=True)
def logcumsumexp(input: Array, dim: int) -> Array:
    """The running `logsumexp` along `dim`.

    Backward: `Σ g[j]·exp(x[i] − y[j])` over `j ≥ i`, formed under the running maximum.
    """
    require_inexact(input=input)
    dim = canonical_dim(dim, input.ndim)
    log_sums = complex_logcumsumexp if is_complex(input.dtype) else _logcumsumexp
    return log_sums(input, dim=dim) if input.ndim and input.size else input
