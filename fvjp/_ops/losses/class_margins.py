"""Hinge losses over classes: a right class must score a margin above each wrong one."""

import jax.numpy as jnp
from jax import Array, lax

from fvjp._core import (
    check_indices,
    converted,
    default_int,
    is_integer,
    op,
    poison,
    require_floating,
    rule,
    wide,
)
from fvjp._ops.activations.rectifiers import relu
from fvjp._ops.elementwise.operands import factor
from fvjp._ops.elementwise.powers import square
from fvjp._ops.indexing.gathering import gather, index_select
from fvjp._ops.losses.reduction import Reduction, chosen_reduction, reduce_losses
from fvjp._ops.reductions.sums import mean


def _as_rows(input: Array, target: Array) -> Array:
    """The scores as `[batch, classes]`, in at least float32."""
    require_floating(input=input)
    if input.ndim > 2 or input.shape[-1:] == (0,):
        raise ValueError(f"input must be one or several rows of scores, not of shape {input.shape}")
    if not is_integer(target.dtype):
        raise TypeError(f"target must hold class indices, which are integers, not {target.dtype}")
    return jnp.atleast_2d(wide(input))


def _classes(input: Array) -> int:
    return (jnp.shape(input) or (1,))[-1]


@op(check=lambda input, target: check_indices(target, _classes(input), "target"))
def multi_margin_loss(
    input: Array,
    target: Array,
    p: int = 1,
    margin: Array | float = 1.0,
    weight: Array | None = None,
    size_average: bool | None = None,
    reduce: bool | None = None,
    reduction: Reduction = "mean",
) -> Array:
    """`weight[t]·Σ max(0, margin − x[t] + x[i])ᵖ/classes`, over the classes `i` other than `t`.

    Backward: those of `relu` and `gather`, so a class that is just at the margin gets 0.
    """
    x = _as_rows(input, target)
    batch, classes = x.shape
    if p not in (1, 2):
        raise ValueError(f"p must be 1 or 2, not {p}")
    if target.ndim > 1 or target.size != batch:
        raise ValueError(f"target must have shape ({batch},), not {target.shape}")
    if weight is not None and weight.shape != (classes,):
        raise ValueError(f"weight must have shape ({classes},), not {weight.shape}")
    right = converted(target, default_int()).reshape(batch, 1)
    excess = factor("margin", margin, x) + (x - gather(x, 1, right))
    terms = relu(jnp.where(jnp.arange(classes) == right, 0, excess))
    # A lone class has no other to show a bad target in.
    losses = poison(
        mean(terms if p == 1 else square(terms), 1), (right != 0)[:, 0] & (classes == 1)
    )
    if weight is not None:
        losses = losses * index_select(converted(weight, x.dtype), 0, right[:, 0])
    reduction = chosen_reduction(size_average, reduce, reduction)
    return reduce_losses(losses.reshape(target.shape), reduction=reduction).astype(input.dtype)


@rule(has_aux=True)
def _pairs_hinge(x: Array, times: Array) -> tuple[Array, Array]:
    """Each row's `Σ max(0, 1 − x[right] + x[wrong])`, where a class is right `times` times.

    On a line with the wrong scores and the right ones less 1, a pair's term is the stretch from
    its right point up to its wrong one. So a sort gives the sum, where the pairs would take the
    square of the classes in time and memory. The by-product is the gradient, in whole numbers.
    """
    rows, place = (lax.broadcasted_iota(jnp.int32, x.shape, dim) for dim in (0, 1))
    points = jnp.where(times > 0, x - 1, x)
    rounded_off = jnp.where((times > 0) & jnp.isfinite(x), (x - points) - 1, 0)
    # At a tie the wrong class comes first, so that the pair does not count.
    keys = lax.stop_gradient((points, rounded_off))
    _, rounded_off, times, place = lax.sort((*keys, times, place), num_keys=3)
    points, is_wrong = jnp.take_along_axis(points, place, 1, mode="clip"), times == 0
    rights_below = times.cumsum(1)
    wrongs_above = is_wrong.sum(1, keepdims=True) - is_wrong.cumsum(1)
    pairs = (rights_below.astype(x.dtype) * wrongs_above.astype(x.dtype))[:, :-1]
    is_crossed = (pairs > 0) & (points[:, 1:] != points[:, :-1])
    total = ((jnp.where(is_crossed, jnp.diff(points), 0) + jnp.diff(rounded_off)) * pairs).sum(1)
    slopes = jnp.where(is_wrong, rights_below, -times * wrongs_above)
    return poison(total, jnp.isnan(x).any(1)), jnp.zeros_like(slopes).at[rows, place].add(slopes)


@_pairs_hinge.backward
def _(g: Array, out: tuple[Array, Array], x: Array, times: Array) -> tuple[Array, None]:
    return poison(g, jnp.isnan(out[0]))[:, None] * out[1].astype(g.dtype), None


@op(check=lambda input, target: check_indices(target, _classes(input), "target", ignore=-1))
def multilabel_margin_loss(
    input: Array,
    target: Array,
    size_average: bool | None = None,
    reduce: bool | None = None,
    reduction: Reduction = "mean",
) -> Array:
    """`Σ max(0, 1 − x[j] + x[i])/classes`, over each right class `j` and each wrong class `i`.

    A row of `target` lists the right classes, up to its first −1.

    Backward: `g/classes` to `i` and its negative to `j`, for each pair whose term is above 0.
    """
    x = _as_rows(input, target)
    if jnp.atleast_1d(target).shape != jnp.atleast_1d(input).shape:
        raise ValueError(f"target must have input's shape {input.shape}, not {target.shape}")
    listed, classes = converted(target, default_int()).reshape(x.shape), x.shape[1]
    is_listed = (listed == -1).cumsum(1) == 0
    rows = lax.broadcasted_iota(jnp.int32, x.shape, 0)
    times = jnp.zeros_like(listed).at[rows, listed].add(is_listed, mode="drop")
    bad = ((listed < -1) | (listed >= classes)).any(1)
    losses = poison(_pairs_hinge(x, times) / classes, bad).reshape(input.shape[:-1])
    reduction = chosen_reduction(size_average, reduce, reduction)
    return reduce_losses(losses, reduction=reduction).astype(input.dtype)
