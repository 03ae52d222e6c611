"""A classifier's last layer and its loss in one, a block of rows at a time."""

import math
from collections.abc import Sequence
from functools import partial
from typing import Any, Literal, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from fvjp._core import (
    DType,
    folded,
    is_floating,
    op,
    require_floating,
    require_same_dtype,
    rule,
    staged,
    widened,
)
from fvjp._nn.classification import IGNORE_INDEX, check_targets, losses, mean_of
from fvjp._nn.linear import linear
from fvjp._nn.reduction import Reduction

BLOCK_ROWS = (256, 512)
"""Each block reads the whole weight. Within these bounds its logits may be as large as that."""
LEAST_BLOCKS = 4
"""A short input is still split, so that most of its logits are never held together."""
SHARDS = 32
"""Every block takes rows from each of up to this many equal parts, so a sharded batch stays put."""


class _Rows(NamedTuple):
    """What has an entry for each row."""

    x: Array
    target: Array


class _Shared(NamedTuple):
    """What all rows share, in at least float32 so that the blocks' gradients add up in that."""

    linear_weight: Array
    linear_bias: Array | None
    weight: Array | None


class _Options(NamedTuple):
    dtype: DType
    ignore_index: int
    smoothing: float


class _Layout:
    """Deals rows out into equal blocks."""

    def __init__(self, count: int, features: int) -> None:
        rows = min(max(features, BLOCK_ROWS[0]), BLOCK_ROWS[-1])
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


def _block_losses(rows: _Rows, shared: _Shared, options: _Options) -> Array:
    x, classes = rows.x.astype(options.dtype), shared.linear_weight.shape[:-1]
    matrix = shared.linear_weight.reshape(math.prod(classes), x.shape[1]).astype(x.dtype)
    bias = None if shared.linear_bias is None else shared.linear_bias.ravel().astype(x.dtype)
    logits = linear(x, matrix, bias).reshape(len(x), *classes)
    return losses(logits, rows.target, shared.weight, options.ignore_index, options.smoothing)


def _each(rows: _Rows, shared: _Shared, options: _Options) -> Array:
    """Each row's losses. The backward pass computes a block's logits again."""
    layout = _Layout(*rows.x.shape)
    block_losses = jax.checkpoint(partial(_block_losses, options=options), prevent_cse=False)
    blocks = jax.tree.map(layout.split, rows)
    return layout.join(lax.map(lambda block: block_losses(block, shared), blocks))


@rule(has_aux=True, widen=False)
def _total(rows: _Rows, shared: _Shared, *, options: _Options) -> tuple[Array, Any]:
    """The sum of all losses, and its gradients.

    Taking those while a block's logits are at hand saves computing the logits twice. If nobody
    asks for a gradient, it is pruned from the loop like any other by-product.
    """
    layout = _Layout(*rows.x.shape)

    def block_total(block: _Rows, shared: _Shared, is_real: Array) -> Array:
        found = _block_losses(block, shared, options)
        return jnp.where(is_real, found.sum(tuple(range(1, found.ndim))), 0).sum()

    def step(sums: _Shared, items: tuple[_Rows, Array]) -> tuple[_Shared, Any]:
        block, is_real = items
        with_gradients = jax.value_and_grad(block_total, (0, 1), allow_int=True)
        total, (of_block, of_shared) = with_gradients(block, shared, is_real)
        if not is_floating(block.target.dtype):
            of_block = of_block._replace(target=None)
        return jax.tree.map(jnp.add, sums, of_shared), (total, of_block)

    blocks = jax.tree.map(layout.split, (rows, jnp.ones(len(rows.x), bool)))
    sums, (totals, of_blocks) = lax.scan(step, jax.tree.map(jnp.zeros_like, shared), blocks)
    return totals.sum(), (jax.tree.map(layout.join, of_blocks), sums)


@_total.backward
def _(g: Array, out: tuple[Array, Any], rows: _Rows, shared: _Shared, *, options: _Options) -> Any:
    return jax.tree.map(lambda grad: g * grad, out[1])


@_total.vmap
def _(mapped: Sequence[Any], rows: _Rows, shared: _Shared, *, options: _Options) -> Array | None:
    # Each example has its own cotangent, so gradients taken early would be one for each example.
    if any(jax.tree.leaves(mapped[1])):
        return None
    lead = (rows.x if mapped[0].x else rows.target).shape[:2]
    rows = jax.tree.map(partial(folded, lead=lead), rows, mapped[0])
    return _each(rows, shared, options).reshape(lead[0], -1).sum(1)


@staged
def _loss(
    input: Array,
    target: Array,
    linear_weight: Array,
    linear_bias: Array | None,
    weight: Array | None,
    reduction: Reduction,
    ignore_index: int,
    smoothing: float,
) -> Array:
    require_floating(input=input, weight=weight)
    require_same_dtype(input=input, linear_weight=linear_weight, linear_bias=linear_bias)
    x, is_soft = jnp.atleast_2d(input), is_floating(target.dtype)
    shape = (len(x), *linear_weight.shape[:-1])
    target = target.reshape(shape if is_soft else (shape[0], *shape[2:]))

    rows = _Rows(x, target)
    shared = jax.tree.map(
        lambda part: part.astype(widened(part.dtype)), _Shared(linear_weight, linear_bias, weight)
    )
    options = _Options(input.dtype, ignore_index, smoothing)
    if reduction == "none":
        found = _each(rows, shared, options)
        return (found[0] if input.ndim == 1 else found).astype(input.dtype)
    total = _total(rows, shared, options=options)
    if reduction == "mean":
        total = mean_of(total, shape, target, weight, ignore_index)
    return total.astype(input.dtype)


@op(jit=False)
def linear_cross_entropy(
    input: Array,
    linear_weight: Array,
    target: Array,
    *,
    linear_bias: Array | None = None,
    weight: Array | None = None,
    reduction: Reduction = "mean",
    ignore_index: int | None = None,
    label_smoothing: float = 0.0,
    options: Literal[None] = None,
) -> Array:
    """`cross_entropy(linear(input, linear_weight, linear_bias), target)`, without all the logits.

    It holds those of at most a few hundred rows at a time, and takes no `options` for that.

    Backward: those of `cross_entropy` and `linear`, a block of rows at a time.
    """
    shape, weight_shape = jnp.shape(input), jnp.shape(linear_weight)
    if len(shape) not in (1, 2):
        raise ValueError(f"input must be a row or a matrix of rows, not of shape {shape}")
    if len(weight_shape) < 2 or weight_shape[-1] != shape[-1]:
        raise ValueError(
            f"linear_weight must have shape (classes, {shape[-1]}) for input of shape {shape}, "
            f"not {weight_shape}"
        )
    if len(shape) == 1 and len(weight_shape) > 2:
        raise ValueError(f"linear_weight of shape {weight_shape} needs a batched input")
    if linear_bias is not None and jnp.shape(linear_bias) != weight_shape[:-1]:
        raise ValueError(
            f"linear_bias must have shape {weight_shape[:-1]}, not {jnp.shape(linear_bias)}"
        )
    if ignore_index is not None and is_floating(jax.dtypes.result_type(target)):
        raise ValueError("ignore_index does not go with a target of probabilities")
    ignore_index = IGNORE_INDEX if ignore_index is None else ignore_index
    check_targets(shape[:-1] + weight_shape[:-1], target, weight, ignore_index, label_smoothing)
    return _loss(
        input, target, linear_weight, linear_bias, weight, reduction, ignore_index, label_smoothing
    )
