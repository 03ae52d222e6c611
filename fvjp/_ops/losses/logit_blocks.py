"""The losses of a linear layer's logits, and their gradients, a block of rows at a time."""

import math
from collections.abc import Sequence
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from fvjp._core import (
    DType,
    is_floating,
    kernel,
    merge_batch_dims,
    rule,
)
from fvjp._jax import is_symbolic
from fvjp._ops.losses.classification import losses
from fvjp._ops.products.linear import linear

BLOCK_ROWS = (256, 512)
"""Each block reads the whole weight. Within these bounds its logits may be as large as that."""
LEAST_BLOCKS = 4
"""A short input is still split, so that most of its logits are never held together."""
SHARDS = 32
"""Every block takes rows from each of up to this many equal parts, so a sharded batch stays put."""


class Rows(NamedTuple):
    """What has an entry for each row."""

    x: Array
    target: Array


class Shared(NamedTuple):
    """What all rows share, in at least float32 so that the blocks' gradients add up in that."""

    linear_weight: Array
    linear_bias: Array | None
    weight: Array | None


class Options(NamedTuple):
    dtype: DType
    ignore_index: int
    smoothing: float


class _Layout:
    """Deals rows out into equal blocks."""

    def __init__(self, count: int, features: int) -> None:
        rows = min(max(features, BLOCK_ROWS[0]), BLOCK_ROWS[-1])
        if is_symbolic(count):
            self.parts, self.part, self.blocks, self.share = (
                1,
                count,
                (count + rows - 1) // rows,
                rows,
            )
            return
        self.parts = math.gcd(count, SHARDS)
        self.part = count // self.parts
        self.blocks = max(min(max(math.ceil(count / rows), LEAST_BLOCKS), self.part), 1)
        self.share = math.ceil(self.part / self.blocks)

    def split(self, x: Array) -> Array:
        rest = x.shape[1:]
        padding = [(0, 0), (0, self.blocks * self.share - self.part)] + [(0, 0)] * len(rest)
        x = jnp.pad(x.reshape(self.parts, self.part, *rest), padding)
        x = x.reshape(self.parts, self.blocks, self.share, *rest).swapaxes(0, 1)
        return x.reshape(self.blocks, self.parts * self.share, *rest)

    def join(self, x: Array) -> Array:
        rest = x.shape[2:]
        x = x.reshape(self.blocks, self.parts, self.share, *rest).swapaxes(0, 1)
        x = x.reshape(self.parts, self.blocks * self.share, *rest)[:, : self.part]
        return x.reshape(self.parts * self.part, *rest)


def _block_losses(rows: Rows, shared: Shared, options: Options) -> Array:
    x, classes = rows.x.astype(options.dtype), shared.linear_weight.shape[:-1]
    matrix = shared.linear_weight.reshape(math.prod(classes), x.shape[1]).astype(x.dtype)
    bias = None if shared.linear_bias is None else shared.linear_bias.ravel().astype(x.dtype)
    logits = linear(x, matrix, bias).reshape(x.shape[0], *classes)
    return losses(logits, rows.target, shared.weight, options.ignore_index, options.smoothing)


def row_losses(rows: Rows, shared: Shared, options: Options) -> Array:
    """Each row's losses. The backward pass computes a block's logits again."""
    layout = _Layout(*rows.x.shape)
    block_losses = jax.checkpoint(partial(_block_losses, options=options), prevent_cse=False)
    blocks = jax.tree.map(layout.split, rows)
    return layout.join(lax.map(lambda block: block_losses(block, shared), blocks))


def block_gradients(
    block: tuple[Rows, Array], shared: Shared, options: Options
) -> tuple[Array, Rows, Shared]:
    """Each row's total loss, and the gradients of their weighted sum."""
    rows, weights = block

    def row_totals(rows: Rows, shared: Shared) -> Array:
        found = _block_losses(rows, shared, options)
        return found.sum(tuple(range(1, found.ndim)))

    totals, pullback = jax.vjp(row_totals, rows, shared)
    of_block, of_shared = pullback(weights.astype(totals.dtype))
    if not is_floating(rows.target.dtype):
        of_block = of_block._replace(target=None)
    return totals, of_block, of_shared


def weighted_blocks(rows: Rows, weights: Array) -> tuple[Rows, Array]:
    """The blocks, and for each row its example's weight. Rows that pad a block get 0."""
    layout = _Layout(*rows.x.shape)
    return jax.tree.map(layout.split, (rows, _for_each_row(weights, rows.x).ravel()))


def _with_gradients(
    rows: Rows, shared: Shared, weights: Array, options: Options
) -> tuple[Array, Rows, Shared]:
    """Each example's total loss, and those gradients. The examples' rows follow one another."""

    def step(sums: Shared, block: tuple[Rows, Array]) -> tuple[Shared, Any]:
        totals, of_block, of_shared = block_gradients(block, shared, options)
        return jax.tree.map(jnp.add, sums, of_shared), (totals, of_block)

    zeros = jax.tree.map(jnp.zeros_like, shared)
    sums, each = lax.scan(step, zeros, weighted_blocks(rows, weights))
    totals, of_rows = jax.tree.map(_Layout(*rows.x.shape).join, each)
    return totals.reshape(len(weights), -1).sum(1), of_rows, sums


def _for_each_row(per_example: Array, x: Array) -> Array:
    (count,) = per_example.shape
    return jnp.broadcast_to(per_example[:, None], (count, x.shape[0] // count)).reshape(
        -1, *[1] * (x.ndim - 1)
    )


@rule(has_aux=True, widen=False)
def example_totals(
    rows: Rows, shared: Shared, expected: Array, *, options: Options
) -> tuple[Array, Any]:
    """Each example's total loss, and the gradients for a cotangent in the ratios of `expected`.

    Taking those while a block's logits are at hand saves computing the logits twice. If nobody
    asks for a gradient, it is pruned from the loop like any other by-product. There is one example
    unless `vmap` has joined several.
    """
    expected /= abs(expected).max()  # A small one would make float16 gradients underflow.
    totals, *gradients = _with_gradients(rows, shared, expected, options)
    return totals, (expected, *gradients)


@kernel
def shared_gradients(
    g: Array, expected: Array, early: Shared, rows: Rows, shared: Shared, *, options: Options
) -> Shared:
    """For any cotangent `g` of several examples. `early` is for the expected one."""
    return _with_gradients(rows, shared, g, options)[2]


@example_totals.backward
def _(g: Array, out: Any, rows: Rows, shared: Shared, _: Array, *, options: Options) -> Any:
    expected, of_rows, early = out[1]
    factors = g / expected
    if len(g) == 1:
        of_shared = jax.tree.map(lambda grad: factors[0] * grad, early)
    else:
        of_shared = shared_gradients(g, expected, early, rows, shared, options=options)
    return jax.tree.map(lambda grad: _for_each_row(factors, grad) * grad, of_rows), of_shared, None


@example_totals.vmap
def _(
    mapped: Sequence[Any], rows: Rows, shared: Shared, expected: Array, *, options: Options
) -> Array | None:
    lead = (rows.x if mapped[0].x else rows.target).shape[:2]
    if any(jax.tree.leaves(mapped[1])) or not lead[0]:
        return None
    rows = jax.tree.map(partial(merge_batch_dims, lead=lead), rows, mapped[0])
    expected = jnp.broadcast_to(expected, (lead[0], expected.shape[-1]))
    return example_totals(rows, shared, expected.ravel(), options=options).reshape(expected.shape)
