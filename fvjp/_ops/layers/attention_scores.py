"""Attention and its gradients for a block of queries, or for all of them at once."""

import math
from dataclasses import dataclass
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from fvjp._core import (
    clipped,
    converted,
    kernel,
    sum_to,
    widened,
)
from fvjp._ops.activations.softmax import softmax_backward
from fvjp._ops.layers.dropout import survivors_scale


@dataclass(frozen=True)
class Options:
    scale: float
    causal: bool


class Dropout(NamedTuple):
    key: Array
    kept: Array
    """Of the 2²⁴ numbers that a score may draw, how many keep it."""
    scale: Array

    @classmethod
    def of(cls, key: Array, p: Array | float) -> "Dropout":
        p = lax.stop_gradient(jnp.asarray(p, float))
        return cls(
            key, jnp.round(clipped(1 - p, 0, 1) * 2**24).astype(jnp.uint32), survivors_scale(p)
        )


class Operands(NamedTuple):
    """Queries, keys and values with the same batch dims, and a mask that broadcasts to scores."""

    q: Array
    k: Array
    v: Array
    mask: Array | None
    dropout: Dropout | None


class Normalizer(NamedTuple):
    """Each query's probabilities are `exp(scores − top)·share`."""

    top: Array
    share: Array


class Place(NamedTuple):
    """The numbers of some heads, queries and keys in the whole call."""

    heads: Array
    rows: Array
    columns: Array


def dot(a: Array, b: Array, dtype: jnp.dtype) -> Array:
    """A product of factors in `dtype`, summed in at least float32."""
    return jnp.matmul(a.astype(dtype), b.astype(dtype), preferred_element_type=widened(dtype))


def _scores(place: Place, x: Operands, options: Options) -> Array:
    scores = dot(x.q, x.k.mT, x.q.dtype) * options.scale
    mask = place.columns <= place.rows[:, None] if options.causal else x.mask
    if mask is None:
        return scores
    return scores + (jnp.where(mask, 0.0, -jnp.inf) if mask.dtype == bool else mask)


def _dropped(p: Array, place: Place, dropout: Dropout | None) -> Array:
    """Each score draws from a key of its own, so that any blocks draw the same."""
    if dropout is None:
        return p
    rng = dropout.key
    for depth, numbers in enumerate(place):
        derive = jax.vmap(jax.random.fold_in, (None, 0))
        for _ in range(depth):
            derive = jax.vmap(derive, (0, None))
        rng = derive(rng, numbers)
    bits = jax.random.key_data(rng)[..., 0].reshape(p.shape)
    return p * (converted(bits >> 8 < dropout.kept, p.dtype) * dropout.scale.astype(p.dtype))


def attend_at(place: Place, x: Operands, options: Options) -> tuple[Array, Normalizer]:
    scores = _scores(place, x, options)
    # A fully masked row has a finite top and a finite share, and so attends to nothing.
    top = lax.stop_gradient(scores.max(-1, keepdims=True, initial=jnp.finfo(scores.dtype).min))
    terms = jnp.exp(scores - top)
    total = terms.sum(-1, keepdims=True)
    share = 1 / jnp.where(total == 0, 1, total)
    y = dot(_dropped(terms, place, x.dropout), x.v, x.v.dtype) * share
    return y, Normalizer(top, share)


def pull_back(
    g: Array, normalizer: Normalizer, place: Place, x: Operands, options: Options
) -> tuple[Array, Array]:
    """The probabilities after dropout, and the gradient of the scores."""
    p = jnp.exp(_scores(place, x, options) - normalizer.top) * normalizer.share
    dp = _dropped(dot(g, x.v.mT, x.v.dtype), place, x.dropout)
    return _dropped(p, place, x.dropout), softmax_backward.formula(dp, p, dims=(p.ndim - 1,))


def _whole(x: Operands) -> Place:
    return Place(*map(jnp.arange, (math.prod(x.q.shape[:-2]), x.q.shape[-2], x.k.shape[-2])))


def after_dropout(p: Array, dropout: Dropout) -> Array:
    """All of a call's probabilities, dropped as `attention_forward` drops them."""
    return _dropped(p, Place(*map(jnp.arange, (math.prod(p.shape[:-2]), *p.shape[-2:]))), dropout)


@kernel
def attention_forward(x: Operands, *, options: Options) -> tuple[Array, Normalizer]:
    return attend_at(_whole(x), x, options)


@kernel
def attention_backward(
    g: Array, normalizer: Normalizer, x: Operands, *, options: Options
) -> tuple[Array, ...]:
    (p, ds), dtype = pull_back(g, normalizer, _whole(x), x, options), x.q.dtype
    dq, dk = dot(ds, x.k, dtype), dot(ds.mT, x.q, dtype)
    return dq * options.scale, dk * options.scale, dot(p.mT, g, dtype)


@kernel
def attention_mask_backward(
    g: Array, normalizer: Normalizer, x: Operands, *, options: Options
) -> Array:
    assert x.mask is not None
    return sum_to(pull_back(g, normalizer, _whole(x), x, options)[1], x.mask.shape)
