"""Attention's dropout, from two random words for each query and two for each key.

A score's draw is `(a + c)·((b xor d) or 1)` for the words `a, b` of its row and `c, d` of its
column. So any order of work draws the same, and nothing as large as the scores is stored.
"""

import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from fvjp._core import Shape, clipped
from fvjp._ops.layers.dropout import survivors_scale

LARGEST_DRAW = 2**31 - 1


class Dropout(NamedTuple):
    rows: tuple[Array, ...]
    """Each has the shape of the scores, but for one column."""
    columns: tuple[Array, ...]
    limit: Array
    """The largest draw that keeps its score."""
    scale: Array

    @classmethod
    def of(cls, key: Array, p: Array | float, shape: Shape) -> "Dropout":
        """For scores of this shape."""
        p, count = lax.stop_gradient(jnp.asarray(p, float)), math.prod(shape[:-1])
        words = jax.random.bits(key, (2, count + shape[-1]), np.uint32).astype(np.int32)
        rows = tuple(each[:count].reshape(*shape[:-1], 1) for each in words)
        kept = jnp.round(clipped(1 - p, 0, 1) * 2.0**31).astype(np.uint32)
        return cls(rows, tuple(words[:, count:]), (kept - 1).astype(np.int32), survivors_scale(p))

    def draws(self) -> Array:
        (a, b), (c, d) = self.rows, (jnp.array(x, ndmin=self.rows[0].ndim) for x in self.columns)
        return (a + c) * ((b ^ d) | 1) & LARGEST_DRAW

    def survivors(self) -> Array:
        return self.draws() <= self.limit


def after_dropout(p: Array, dropout: Dropout | None) -> Array:
    if dropout is None:
        return p
    scaled = p * dropout.scale.astype(p.dtype)
    return jnp.where(dropout.survivors(), scaled, 0 * scaled)  # A dropped NaN stays one.
