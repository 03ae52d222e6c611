"""Attention and its gradients, for all queries at once or for a block of them at a time."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeVar

import jax
import jax.numpy as jnp
from jax import Array, lax

from fvjp._core import Tuned, private, sum_to, widened
from fvjp._ops.softmax import softmax_gradient

T = TypeVar("T")

BLOCK_ROWS = 256
"""More queries than this would push a head's scores out of the cache."""
LEAST_ROWS = 64
"""A short causal call takes smaller blocks, down to where the products become inefficient."""
BLOCK_SCORES = 1 << 19
"""Heads are grouped up to this many scores, which stay in cache and still occupy every core."""
CAUSAL_STEPS = 4
"""How many different key counts a causal loop compiles. Four skip 3/8 of the scores."""


@dataclass(frozen=True)
class Options:
    scale: float
    causal: bool
    dropout: float
    key_count: int
    """Of the whole call. A causal block sees only the first few."""


class Operands(NamedTuple):
    """Queries, keys and values with the same batch dims, and a mask that broadcasts to scores."""

    q: Array
    k: Array
    v: Array
    mask: Array | None
    rng: Array | None


class Place(NamedTuple):
    """Which heads and queries of the whole call a block holds."""

    heads: Array
    rows: Array


class Normalizer(NamedTuple):
    """Each query's probabilities are `exp(scores − top)·share`."""

    top: Array
    share: Array


def _dot(a: Array, b: Array) -> Array:
    return jnp.matmul(a.astype(b.dtype), b, preferred_element_type=widened(b.dtype))


def _scores(use: str, x: Operands, place: Place, options: Options) -> Array:
    q, k = private(use, x.q, x.k)  # Or XLA would keep the forward's scores for the backward.
    scores = _dot(q, k.mT) * options.scale
    allowed = x.mask
    if options.causal:
        allowed = jnp.arange(k.shape[-2]) <= place.rows[:, None]
    if allowed is None:
        return scores
    return scores + (jnp.where(allowed, 0.0, -jnp.inf) if allowed.dtype == bool else allowed)


def _dropped(p: Array, x: Operands, place: Place, options: Options) -> Array:
    """Each query draws from its own key, so the result does not depend on the blocks."""
    if x.rng is None:
        return p
    rng, keep = x.rng, 1 - options.dropout

    def draw(head: Array, row: Array) -> Array:
        own = jax.random.fold_in(jax.random.fold_in(rng, head), row)
        return jax.random.bernoulli(own, jnp.float32(keep), (options.key_count,))

    kept = jax.vmap(jax.vmap(draw, (None, 0)), (0, None))(place.heads.ravel(), place.rows)
    return p * (kept[..., : p.shape[-1]].reshape(p.shape) * (1 / keep if keep else 0.0))


def _attend(x: Operands, place: Place, options: Options) -> tuple[Array, Normalizer]:
    scores = _scores("forward", x, place, options)
    top = lax.stop_gradient(scores.max(-1, keepdims=True))
    top = jnp.where(top == -jnp.inf, 0, top)
    terms = jnp.exp(scores - top)
    total = terms.sum(-1, keepdims=True)
    share = 1 / jnp.where(total == 0, 1, total)  # A fully masked row attends to nothing.
    return _dot(_dropped(terms, x, place, options), x.v) * share, Normalizer(top, share)


def _pull_back(
    g: Array, normalizer: Normalizer, x: Operands, place: Place, options: Options
) -> tuple[Array, Array, Array, Array]:
    """The gradients of the queries, the transposed keys and values, and the scores."""
    p = jnp.exp(_scores("backward", x, place, options) - normalizer.top) * normalizer.share
    dp = _dropped(_dot(g, x.v.mT), x, place, options)
    ds = softmax_gradient(dp, p, normalizer.share, (p.ndim - 1,))
    # XLA's fast products need an untransposed left side, so the small operands are transposed.
    q_t, g_t = private("transposed", x.q.mT, g.mT)
    return (
        _dot(ds, x.k) * options.scale,
        _dot(q_t, ds.astype(x.q.dtype)) * options.scale,
        _dot(g_t, _dropped(p, x, place, options).astype(x.v.dtype)),
        ds,
    )


def _whole(x: Operands) -> Place:
    batch = x.q.shape[:-2]
    return Place(jnp.arange(math.prod(batch)).reshape(batch), jnp.arange(x.q.shape[-2]))


def _attend_at_once(x: Operands, *, options: Options) -> tuple[Array, Normalizer]:
    return _attend(x, _whole(x), options)


def _gradients_at_once(
    g: Array, normalizer: Normalizer, x: Operands, *, options: Options
) -> tuple[Array, Array, Array]:
    dq, dk_t, dv_t, _ = _pull_back(g, normalizer, x, _whole(x), options)
    return dq, dk_t.mT, dv_t.mT


def _mask_gradient_at_once(
    g: Array, normalizer: Normalizer, x: Operands, *, options: Options
) -> Array:
    assert x.mask is not None
    return sum_to(_pull_back(g, normalizer, x, _whole(x), options)[3], x.mask.shape)


class _Block(NamedTuple):
    """Consecutive heads and queries, and how many keys they can see."""

    head: Array
    heads: int
    row: Array | int
    rows: int
    keys: int

    @property
    def place(self) -> Place:
        return Place(self.head + jnp.arange(self.heads), self.row + jnp.arange(self.rows))

    def of_queries(self, x: Array) -> Array:
        sizes = (self.heads, self.rows, x.shape[-1])
        return lax.dynamic_slice(_by_head(x), (self.head, self.row, 0), sizes)

    def of_keys(self, x: Array) -> Array:
        return lax.dynamic_slice(
            _by_head(x), (self.head, 0, 0), (self.heads, self.keys, x.shape[-1])
        )

    def in_mask(self, x: Operands) -> tuple[Array, Array]:
        """The index of this block's rows in the mask, once that is laid out by head."""
        assert x.mask is not None
        batch, (heads, rows) = x.mask.shape[:-2], self.place
        owners = jnp.broadcast_to(jnp.arange(math.prod(batch)).reshape(batch), x.q.shape[:-2])
        return owners.ravel()[heads, None], rows if x.mask.shape[-2] > 1 else rows[:1] * 0

    def of(self, x: Operands) -> Operands:
        mask = None if x.mask is None else _by_head(x.mask)[self.in_mask(x)]
        return Operands(self.of_queries(x.q), self.of_keys(x.k), self.of_keys(x.v), mask, x.rng)

    def put(self, whole: Array, part: Array) -> Array:
        return lax.dynamic_update_slice(whole, part, (self.head, self.row, 0))

    def add(self, whole: Array, part: Array) -> Array:
        corner = (self.head, 0, 0)
        total = lax.dynamic_slice(whole, corner, part.shape) + part
        return lax.dynamic_update_slice(whole, total, corner)


def _by_head(x: Array) -> Array:
    return x.reshape(math.prod(x.shape[:-2]), *x.shape[-2:])


def _zeros(x: Operands, rows: int, columns: int) -> Array:
    return jnp.zeros((math.prod(x.q.shape[:-2]), rows, columns), widened(x.q.dtype))


def _unflattened(x: Operands, results: T) -> T:
    return jax.tree.map(lambda y: y.reshape(x.q.shape[:-2] + y.shape[1:]), results)


def _sweep(visit: Callable[[T, _Block], T], start: T, x: Operands, options: Options) -> T:
    """Fold `visit` over blocks that cover every head and query."""
    head_count, length, _ = _by_head(x.q).shape
    wanted = max(math.ceil(length / CAUSAL_STEPS), LEAST_ROWS) if options.causal else length
    rows = min(BLOCK_ROWS, wanted, length)
    most = max(BLOCK_SCORES // (min(BLOCK_ROWS, length) * options.key_count), 1)
    heads = max(size for size in range(1, most + 1) if head_count % size == 0)

    blocks, left = divmod(length, rows)
    step = math.ceil(blocks / CAUSAL_STEPS) if options.causal else blocks
    runs = [(first * rows, min(step, blocks - first), rows) for first in range(0, blocks, step)]
    runs += [(blocks * rows, 1, left)] if left else []

    def visit_run(carry: T, head: Array, first: int, count: int, rows: int) -> T:
        keys = min(options.key_count, first + count * rows if options.causal else math.inf)

        def visit_block(i: Array | int, carry: T) -> T:
            return visit(carry, _Block(head, heads, first + i * rows, rows, int(keys)))

        return visit_block(0, carry) if count == 1 else lax.fori_loop(0, count, visit_block, carry)

    def visit_heads(group: Array, carry: T) -> T:
        for run in runs:
            carry = visit_run(carry, group * heads, *run)
        return carry

    return lax.fori_loop(0, head_count // heads, visit_heads, start)


def _attend_by_blocks(x: Operands, *, options: Options) -> tuple[Array, Normalizer]:
    def visit(results: Any, block: _Block) -> Any:
        return jax.tree.map(block.put, results, _attend(block.of(x), block.place, options))

    length = x.q.shape[-2]
    start = _zeros(x, length, x.v.shape[-1]), Normalizer(_zeros(x, length, 1), _zeros(x, length, 1))
    return _unflattened(x, _sweep(visit, start, x, options))


def _pull_back_block(
    g: Array, normalizer: Normalizer, x: Operands, block: _Block, options: Options
) -> tuple[Array, Array, Array, Array]:
    g, normalizer = jax.tree.map(block.of_queries, (g, normalizer))
    return _pull_back(g, normalizer, block.of(x), block.place, options)


def _gradients_by_blocks(
    g: Array, normalizer: Normalizer, x: Operands, *, options: Options
) -> tuple[Array, Array, Array]:
    def visit(grads: tuple[Array, Array, Array], block: _Block) -> tuple[Array, Array, Array]:
        dq, dk_t, dv_t, _ = _pull_back_block(g, normalizer, x, block, options)
        return block.put(grads[0], dq), block.add(grads[1], dk_t), block.add(grads[2], dv_t)

    start = _zeros(x, *x.q.shape[-2:]), _zeros(x, *x.k.mT.shape[-2:]), _zeros(x, *x.v.mT.shape[-2:])
    dq, dk_t, dv_t = _unflattened(x, _sweep(visit, start, x, options))
    return dq, dk_t.mT, dv_t.mT


def _mask_gradient_by_blocks(
    g: Array, normalizer: Normalizer, x: Operands, *, options: Options
) -> Array:
    assert x.mask is not None

    def visit(grad: Array, block: _Block) -> Array:
        ds = _pull_back_block(g, normalizer, x, block, options)[3]
        index = block.in_mask(x)
        return grad.at[index].add(sum_to(ds, (block.heads, len(index[1]), grad.shape[-1])))

    start = jnp.zeros(_by_head(x.mask).shape, widened(x.q.dtype))
    return _sweep(visit, start, x, options).reshape(x.mask.shape)


def _is_large(*args: Any, options: Options) -> bool:
    return math.prod(args[-1].q.shape[:-1]) * options.key_count > BLOCK_SCORES


attend = Tuned(_attend_at_once, _attend_by_blocks, _is_large)
gradients = Tuned(_gradients_at_once, _gradients_by_blocks, _is_large)
mask_gradient = Tuned(_mask_gradient_at_once, _mask_gradient_by_blocks, _is_large)
