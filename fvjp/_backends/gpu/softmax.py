"""The softmaxes' backward passes, each as one kernel.

XLA keeps a row in registers only in a kernel that grows out of `row / sum(row)` or the like. So
these scale the probabilities to sum to 1 once more, which changes them by a rounding error.
"""

import jax.numpy as jnp
from jax import Array, lax

from fvjp._core import Shape, wide
from fvjp._ops.activations.softmax import log_softmax_backward, softmax_backward


def _renormalized(p: Array, dims: Shape) -> Array:
    # Attention's fully masked rows sum to 0.
    return p / (p.sum(dims, keepdims=True) + jnp.finfo(p.dtype).tiny)


@softmax_backward.implement("gpu", shards=True)
def _(g: Array, y: Array, *, dims: Shape) -> Array:
    y = lax.optimization_barrier(y)  # Or its sum becomes a second kernel of the forward pass.
    return softmax_backward.formula(g, _renormalized(wide(y), dims), dims=dims)


@log_softmax_backward.implement("gpu", shards=True)
def _(g: Array, y: Array, *, dims: Shape) -> Array:
    p = _renormalized(jnp.exp(wide(y)), dims)
    pulled = wide(g) - p * wide(g).sum(dims, keepdims=True)
    # The result sums to 0. Near a probability of 1, what it lacks of that is what cancelled.
    return (pulled - p * pulled.sum(dims, keepdims=True)).astype(g.dtype)
