"""The losses of a linear layer's logits, and their gradients, a block of rows at a time."""

import math
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from fvjp._core import is_floating, kernel, widened
from fvjp._jax import is_symbolic
from fvjp._ops.losses.classification import losses
from fvjp._ops.products.contraction import dot_product, sum_of_rows
from fvjp._ops.products.linear import linear
from fvjp._ops.products.matrices import matmul

BLOCK_ROWS = (256, 512)
"""Each block reads the whole weight. Within these bounds its logits may be as large as that."""
LEAST_BLOCKS = 4
"""A short input is still split, so that most of its logits are never held together. One whose
logits are smaller than the weight is not: each block's term of its gradient would take more."""
SHARDS = 32
"""Every block takes rows from each of up to this many equal parts, so a sharded batch stays put."""


class Rows(NamedTuple):
    """What has an entry for each row."""

    x: Array
    target: Array


class Shared(NamedTuple):
    """What all rows share."""

    linear_weight: Array
    linear_bias: Array | None
    weight: Array | None


class Options(NamedTuple):
    ignore_index: int
    smoothing: float


class Blocks:
    """Deals the rows of `x` out into equal blocks, of about `most_rows` if that is given."""

    def __init__(self, x: Array, most_rows: int | None = None) -> None:
        size, features = x.shape
        rows = most_rows or min(max(features, BLOCK_ROWS[0]), BLOCK_ROWS[-1])
        if is_symbolic(size):
            self._parts, self._part, self._share = 1, size, rows
            self.count = (size + rows - 1) // rows
            return
        self._parts = math.gcd(size, SHARDS)
        self._part = size // self._parts
        wanted = max(math.ceil(size / rows), 1 if most_rows or size <= features else LEAST_BLOCKS)
        self.count = max(min(wanted, self._part), 1)
        self._share = math.ceil(self._part / self.count)

    def split(self, x: Array) -> Array:
        """Rows of zeros fill up the last block."""
        rest = x.shape[1:]
        padding = [(0, 0), (0, self.count * self._share - self._part)] + [(0, 0)] * len(rest)
        x = jnp.pad(x.reshape(self._parts, self._part, *rest), padding)
        x = x.reshape(self._parts, self.count, self._share, *rest).swapaxes(0, 1)
        return x.reshape(self.count, self._parts * self._share, *rest)

    def join(self, x: Array) -> Array:
        rest = x.shape[2:]
        x = x.reshape(self.count, self._parts, self._share, *rest).swapaxes(0, 1)
        x = x.reshape(self._parts, self.count * self._share, *rest)[:, : self._part]
        return x.reshape(self._parts * self._part, *rest)


def block_gradients(
    g: Array, rows: Rows, shared: Shared, sums: Shared, options: Options
) -> tuple[Array, Rows, Shared]:
    """The losses of some rows, and their gradients for `g`. The shared ones are added to `sums`."""
    x, classes = rows.x, shared.linear_weight.shape[:-1]
    matrix = shared.linear_weight.reshape(math.prod(classes), x.shape[1])

    def block_losses(logits: Array, target: Array, weight: Array | None) -> Array:
        logits = logits.reshape(x.shape[0], *classes)
        return losses(logits, target, weight, options.ignore_index, options.smoothing)

    logits = linear(x, matrix, jax.tree.map(jnp.ravel, shared.linear_bias))
    found, pullback = jax.vjp(block_losses, logits, rows.target, shared.weight)
    of_logits, of_target, of_weight = pullback(g)
    # As a product's bias, the sum so far is added to where it lies.
    so_far, over_rows = sums.linear_weight, (((0,), (0,)), ((), ()))
    of_matrix = dot_product(
        of_logits, x, so_far.reshape(matrix.shape), axes=over_rows, dtype=so_far.dtype
    )
    added = Shared(
        of_matrix.reshape(so_far.shape),
        jax.tree.map(lambda y: y + sum_of_rows(of_logits).reshape(classes), sums.linear_bias),
        jax.tree.map(jnp.add, sums.weight, of_weight),
    )
    if not is_floating(rows.target.dtype):
        of_target = None
    return found, Rows(matmul(of_logits, matrix), of_target), added


def no_gradients(shared: Shared) -> Shared:
    return jax.tree.map(lambda part: jnp.zeros_like(part, widened(part.dtype)), shared)


@kernel
def losses_and_gradients(
    g: Array, rows: Rows, shared: Shared, *, options: Options, most_rows: int | None = None
) -> tuple[Array, Rows, Shared]:
    """`block_gradients` for all the rows. The shared gradients add up in at least float32.

    Where some of the results are not used, XLA removes their products from the loop.
    """

    @partial(jax.checkpoint, prevent_cse=False)  # So that no higher order keeps the logits either.
    def add_block(sums: Shared, block: tuple[Array, Rows]) -> tuple[Shared, Any]:
        found, of_rows, sums = block_gradients(*block, shared, sums, options)
        return sums, (found, of_rows)

    blocks = Blocks(rows.x, most_rows)
    sums, each = lax.scan(add_block, no_gradients(shared), jax.tree.map(blocks.split, (g, rows)))
    found, of_rows = jax.tree.map(blocks.join, each)
    return found, of_rows, sums
