"""Random choices among outcomes with given probabilities."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from fvjp._core import (
    MOST_STEPS,
    Fault,
    canonical_dim,
    check_values,
    converted,
    default_int,
    op,
    poison,
    require_at_most,
    require_floating,
    wide,
)
from fvjp._ops.activations.softmax import softmax
from fvjp._ops.elementwise.arithmetic import div
from fvjp._ops.indexing.addressing import implausible
from fvjp._ops.random import noise
from fvjp._ops.reductions.reducing import exponent_of, power_of_two
from fvjp._ops.reductions.sorting import topk

_MOST_CATEGORIES = 1 << 24
"""PyTorch's limit."""


def _is_no_probability(p: Array) -> Array:
    return ~((p >= 0) & (p <= 1))


def _check_probabilities(input: Array, p: Array | float | None) -> Fault | None:
    message = "every probability must be between 0 and 1"
    return check_values(_is_no_probability, message, input if p is None else p)


@op(check=_check_probabilities)
def bernoulli(input: Array, p: Array | float | None = None, *, key: Array | None = None) -> Array:
    """1 with the probabilities in `input`, else 0. With `p`, `input` only gives shape and dtype.

    A probability outside `[0, 1]` is a `ValueError`, and gives NaN under `jit`.

    No gradient.
    """
    if p is None:
        require_floating(input=input)
    elif np.ndim(p):
        raise ValueError(f"p must be a number, not a tensor of shape {np.shape(p)}")
    chance = jnp.asarray(input if p is None else p)
    # Two draws for each outcome: one float32 cannot tell a chance of 1e-9 from one of 1e-7.
    drawn = jax.random.bernoulli(noise.given(key), jnp.float32(chance), input.shape, mode="high")
    outcomes = poison(converted(drawn, jnp.float32), _is_no_probability(chance))
    return converted(outcomes, input.dtype)


def _cannot_draw(weights: Array, needed: int) -> Array:
    """For each row, whether it is no distribution over `needed` categories or more."""
    is_weight = (weights >= 0) & (weights < np.inf)
    return ~is_weight.all(-1, keepdims=True) | ((weights > 0).sum(-1, keepdims=True) < needed)


def _check_weights(input: Array, num_samples: int, replacement: bool) -> Fault | None:
    needed = 1 if replacement else num_samples
    message = f"each row of input must be finite and not negative, with {needed} or more above 0"
    return check_values(lambda weights: _cannot_draw(weights, needed), message, input)


def _descend(key: Array, weights: Array, count: int) -> Array:
    """`count` draws from each row, each by a walk down a binary tree of sums.

    A search in the running sum would round the small weights away. Node `i` has the children `2i`
    and `2i + 1`, and the leaves start at `2^depth`.
    """
    size = weights.shape[-1]
    depth = (size - 1).bit_length()
    # Scaled, so that no sum overflows.
    scale = power_of_two(-exponent_of(weights.max(-1, keepdims=True)), weights.dtype)
    levels = [jnp.pad((weights * scale).astype(jnp.float32), [(0, 0), (0, 2**depth - size)])]
    for _ in range(depth):
        levels.append(levels[-1][:, ::2] + levels[-1][:, 1::2])
    tree = jnp.concatenate([levels[-1], *reversed(levels)], -1)

    def step(level: Any, node: Array) -> Array:
        u = jax.random.uniform(jax.random.fold_in(key, level), node.shape, jnp.float32)
        total, left = (jnp.take_along_axis(tree, at, -1, mode="clip") for at in (node, 2 * node))
        return 2 * node + (u * total >= left)

    root = jnp.ones_like(tree, jnp.int32, (tree.shape[0], count))
    return lax.fori_loop(0, depth, step, root) - 2**depth


@op(check=_check_weights)
def multinomial(
    input: Array, num_samples: int, replacement: bool = False, *, key: Array | None = None
) -> Array:
    """`num_samples` indices for each row of `input`, drawn in proportion to its weights.

    A weight of 0 is never drawn. A row with a negative or non-finite weight, or with too few above
    0, is a `ValueError`, and under `jit` gives indices that are out of range.

    No gradient.
    """
    require_floating(input=input)
    if input.ndim not in (1, 2) or input.shape[-1] == 0:
        raise ValueError(
            f"input must be one or several rows of weights, not of shape {input.shape}"
        )
    size = input.shape[-1]
    require_at_most(_MOST_CATEGORIES, "the number of categories", size)
    require_at_most(MOST_STEPS, "num_samples", num_samples)
    if num_samples < 1:
        raise ValueError(f"num_samples must be positive, not {num_samples}")
    if num_samples > size and not replacement:
        raise ValueError(f"cannot draw {num_samples} of {size} categories without replacement")
    weights = lax.stop_gradient(jnp.atleast_2d(wide(input)))
    if replacement or num_samples == 1:
        drawn = _descend(noise.given(key), weights, num_samples)
    else:
        drawn = topk(jnp.log(weights) + noise.gumbel(key, weights.shape), num_samples).indices
    bad = _cannot_draw(weights, 1 if replacement else num_samples)
    drawn = jnp.where(bad, implausible(default_int()), drawn.astype(default_int()))
    return drawn.reshape(*input.shape[:-1], num_samples)


@op
def gumbel_softmax(
    logits: Array,
    tau: Array | float = 1,
    hard: bool = False,
    eps: float = 1e-10,
    dim: int = -1,
    *,
    key: Array | None = None,
) -> Array:
    """`softmax((logits + noise)/tau)` with Gumbel noise. With `hard`, its largest entry as one-hot.

    `tau` may be a tensor that broadcasts. As in PyTorch, `eps` has no effect.

    Backward: that of `softmax`, with `hard` too, whose gradient goes straight through.
    """
    require_floating(logits=logits)
    dim = canonical_dim(dim, logits.ndim)
    x = wide(logits)
    scores = div(x + noise.gumbel(key, x.shape), jnp.asarray(tau))
    y = softmax(scores, dim)
    if hard and y.ndim and y.size:
        winner = lax.stop_gradient(scores).argmax(dim, keepdims=True)
        is_winner = lax.broadcasted_iota(winner.dtype, y.shape, dim) == winner
        y = is_winner + (y - lax.stop_gradient(y))
    return y.astype(logits.dtype)
