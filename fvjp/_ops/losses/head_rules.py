"""The two rules of `linear_cross_entropy`: for each row's loss, and for their total.

A backward pass needs the logits, which are not kept, and computing them again is a third more
work. A total avoids that: its cotangent is one number, so its gradients can be taken in the forward
pass, while each block's logits are at hand, and scaled later.

Under `vmap` there is a total for each example, and their gradients of the shared weight are added
up in the forward pass, which needs the ratios between their cotangents. It assumes that the
examples' losses will be summed or averaged. If they are not, the backward takes that gradient anew.
"""

from collections.abc import Sequence
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from fvjp._core import Shape, kernel, merge_batch_dims, rule, widened
from fvjp._ops.losses.logit_blocks import Options, Rows, Shared, losses_and_gradients


def for_each_row(per_example: Array, like: Array) -> Array:
    """Each example's number for each of its rows, which follow one another in `like`."""
    (count,) = per_example.shape
    repeated = jnp.broadcast_to(per_example[:, None], (count, like.shape[0] // count))
    return repeated.reshape(-1, *[1] * (like.ndim - 1))


def for_each_loss(per_example: Array, rows: Rows, shared: Shared) -> Array:
    """A row has a loss for each position of a weight with more than two dims."""
    ones = jnp.ones_like(
        rows.x, per_example.dtype, (rows.x.shape[0], *shared.linear_weight.shape[1:-1])
    )
    return ones * for_each_row(per_example, ones)


@rule(promote=False)
def row_losses(rows: Rows, shared: Shared, *, options: Options) -> Array:
    unused = for_each_loss(jnp.zeros(1, widened(rows.x.dtype)), rows, shared)
    return losses_and_gradients(unused, rows, shared, options=options)[0]


@row_losses.backward
def _(g: Array, y: Array, rows: Rows, shared: Shared, *, options: Options) -> tuple[Rows, Shared]:
    return losses_and_gradients(g, rows, shared, options=options)[1:]


@rule(has_aux=True, promote=False)
def example_totals(
    rows: Rows, shared: Shared, assumed: Array, *, options: Options
) -> tuple[Array, tuple[Array, Rows, Shared]]:
    """Each example's total loss, and as by-products the gradients for the `assumed` cotangents."""
    assumed /= abs(assumed).max()  # Small ones would make float16 gradients underflow.
    g = for_each_loss(assumed, rows, shared)
    found, of_rows, of_shared = losses_and_gradients(g, rows, shared, options=options)
    return found.reshape(len(assumed), -1).sum(1), (assumed, of_rows, of_shared)


@kernel
def shared_gradients(
    g: Array, assumed: Array, early: Shared, rows: Rows, shared: Shared, *, options: Options
) -> Shared:
    """For several examples. Where `g` is a multiple of `assumed`, a body may just scale `early`."""
    return losses_and_gradients(for_each_loss(g, rows, shared), rows, shared, options=options)[2]


@kernel
def scaled_gradient(grad: Array, factor: Array) -> Array:
    """A body may scale it where it lies, since it can be the largest array of a step."""
    return (factor * grad).astype(grad.dtype)


@example_totals.backward
def _(g: Array, out: Any, rows: Rows, shared: Shared, _: Array, *, options: Options) -> Any:
    assumed, of_rows, early = out[1]
    factors = g / assumed
    if len(g) == 1:
        of_shared = jax.tree.map(lambda grad: scaled_gradient(grad, factors[0]), early)
    else:
        of_shared = shared_gradients(g, assumed, early, rows, shared, options=options)
    return jax.tree.map(lambda grad: for_each_row(factors, grad) * grad, of_rows), of_shared, None


def _lead(mapped: Sequence[Any], rows: Rows) -> Shape:
    """The number of a `vmap`'s examples, and of each one's rows."""
    return (rows.x if mapped[0].x else rows.target).shape[:2]


def _joined(mapped: Sequence[Any], rows: Rows) -> Rows | None:
    """The rows of all the examples as one batch, if they share their weights."""
    lead = _lead(mapped, rows)
    if any(jax.tree.leaves(mapped[1])) or not lead[0]:
        return None
    return jax.tree.map(partial(merge_batch_dims, lead=lead), rows, mapped[0])


@row_losses.vmap
def _(mapped: Sequence[Any], rows: Rows, shared: Shared, *, options: Options) -> Array | None:
    if (joined := _joined(mapped, rows)) is None:
        return None
    found = row_losses(joined, shared, options=options)
    return found.reshape(*_lead(mapped, rows), *found.shape[1:])


@example_totals.vmap
def _(
    mapped: Sequence[Any], rows: Rows, shared: Shared, assumed: Array, *, options: Options
) -> Array | None:
    if (joined := _joined(mapped, rows)) is None:
        return None
    assumed = jnp.broadcast_to(assumed, (_lead(mapped, rows)[0], assumed.shape[-1]))
    return example_totals(joined, shared, assumed.ravel(), options=options).reshape(assumed.shape)
