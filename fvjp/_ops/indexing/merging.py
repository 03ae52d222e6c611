"""The rules behind every scatter: ways to merge entries into a tensor at their addresses."""

import math
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from fvjp._core import (
    is_floating,
    is_inexact,
    poison,
    rule,
    widened,
)
from fvjp._ops.indexing.addressing import Layout, implausible

Gradients = tuple[Array, None, Array]


def merge(
    how: str, x: Array, index: Array, entries: Array, layout: Layout, include_self: bool = True
) -> Array:
    """`x` with `entries` merged in, by `"set"` or by one of `scatter_reduce`'s reductions.

    If any address is out of range, all that is written and both gradients are NaN.
    """
    bad = layout.outside(x.shape, index).any()
    index = jnp.clip(index, 0, jnp.array([x.shape[dim] - 1 for dim in layout.dims], np.int32))
    if is_inexact(x.dtype):
        return _merge(how, _guard(x, bad), index, poison(entries, bad), layout, include_self)
    # XLA has no sum of bools.
    numbers = [part.astype(int) if part.dtype == bool else part for part in (x, entries)]
    y = _merge(how, numbers[0], index, numbers[1], layout, include_self).astype(x.dtype)
    return jnp.where(bad, implausible(x.dtype), y)


def _merge(
    how: str, x: Array, index: Array, entries: Array, layout: Layout, include_self: bool
) -> Array:
    if how == "set":
        return _put(x, _last_writes(x, index, layout), entries, layout=layout)
    if how == "sum" and include_self:
        return _add(x, index, entries, layout=layout)
    arrivals = layout.scatter(lax.scatter_add, jnp.zeros_like(x, jnp.int32), index, jnp.int32(1))
    counted = (arrivals == 0) | include_self
    if how in ("amax", "amin"):
        return _extreme(x, index, entries, counted, layout=layout, largest=how == "amax")
    if how == "prod":
        return _multiply(jnp.where(counted, x, 1), index, entries, layout=layout)
    dtype = widened(x.dtype)
    total = _add(
        jnp.where(counted, x, 0).astype(dtype), index, entries.astype(dtype), layout=layout
    )
    if how == "mean":
        count = arrivals + counted
        total = total / count if is_inexact(dtype) else total // count
    return total.astype(x.dtype)


@rule(widen=False)
def _guard(x: Array, bad: Array) -> Array:
    """`x`, with a NaN gradient if `bad`. The forward stays free to update `x` in place."""
    return x


@_guard.backward
def _(g: Array, y: Array, x: Array, bad: Array) -> tuple[Array, None]:
    return poison(g, bad), None


def _last_writes(x: Array, index: Array, layout: Layout) -> Array:
    """`index`, with -1 for each write that a later one would overwrite."""
    shape = index.shape[:-1]
    if (shape[layout.dims[0]] if layout.paired else math.prod(shape)) in (0, 1):
        return index
    if layout.paired:
        places, order = x.shape, lax.broadcasted_iota(np.int32, shape, layout.dims[0])
    else:
        places = tuple(x.shape[dim] for dim in layout.dims)
        order = jnp.arange(math.prod(shape), dtype=np.int32).reshape(shape)
        layout = Layout(tuple(range(len(places))))
    last = layout.scatter(lax.scatter_max, jnp.zeros_like(x, np.int32, places), index, order)
    return jnp.where((layout.gather(last, index) == order)[..., None], index, -1)


@rule(widen=False)
def _put(x: Array, index: Array, entries: Array, *, layout: Layout) -> Array:
    return layout.scatter(lax.scatter, x, index, entries, mode="drop")


@_put.backward
def _(g: Array, y: Array, x: Array, index: Array, entries: Array, *, layout: Layout) -> Gradients:
    was_dropped = layout.per_entry(index[..., 0] < 0, x.ndim)
    cleared = layout.scatter(lax.scatter, g, index, jnp.zeros((), g.dtype), mode="drop")
    return cleared, None, jnp.where(was_dropped, 0, layout.gather(g, index))


@rule
def _add(x: Array, index: Array, entries: Array, *, layout: Layout) -> Array:
    return layout.scatter(lax.scatter_add, x, index, entries)


@_add.backward
def _(g: Array, y: Array, x: Array, index: Array, entries: Array, *, layout: Layout) -> Gradients:
    return g, None, layout.gather(g, index)


@rule
def _extreme(
    x: Array, index: Array, entries: Array, counted: Array, *, layout: Layout, largest: bool
) -> Array:
    low, high = (-np.inf, np.inf) if is_floating(x.dtype) else _limits(x.dtype)
    start = jnp.where(counted, x, low if largest else high)
    return layout.scatter(lax.scatter_max if largest else lax.scatter_min, start, index, entries)


def _limits(dtype: np.dtype[Any]) -> tuple[Any, Any]:
    return dtype.type(np.iinfo(dtype).min), dtype.type(np.iinfo(dtype).max)


@_extreme.backward
def _(
    g: Array,
    y: Array,
    x: Array,
    index: Array,
    entries: Array,
    counted: Array,
    *,
    layout: Layout,
    largest: bool,
) -> tuple[Array, None, Array, None]:
    x_won = counted & ((x == y) | jnp.isnan(x))
    entry_won = (entries == layout.gather(y, index)) | jnp.isnan(entries)
    share = g / layout.scatter(lax.scatter_add, x_won.astype(np.int32), index, entry_won)
    to_entries = jnp.where(entry_won, layout.gather(share, index), 0)
    return jnp.where(x_won, share, 0), None, to_entries, None


class _Runs:
    """A scatter's entries, sorted so that those with one address are a run along its dim.

    JAX cannot differentiate a scatter that multiplies. Running products of the runs can be, to
    any order, and need no division by an entry that may be 0.
    """

    def __init__(self, index: Array, entries: Array, layout: Layout) -> None:
        self.layout, self.dim = layout, layout.dims[0]
        self.order = jnp.argsort(index, self.dim)
        self.keys = layout.gather(index[..., 0], self.order)
        self.entries = layout.gather(entries, self.order)

    def is_edge(self, last: bool) -> Array:
        """Which entries are the first of their run, or the last."""
        position = lax.broadcasted_iota(np.int32, self.keys.shape, self.dim)
        is_end = position == (self.keys.shape[self.dim] - 1 if last else 0)
        return is_end | (self.keys != jnp.roll(self.keys, -1 if last else 1, self.dim))

    def beside(self, after: bool) -> Array:
        """For each entry, the product of those before it in its run, or after it."""

        def join(a: tuple[Array, Array], b: tuple[Array, Array]) -> tuple[Array, Array]:
            return b[0], jnp.where(a[0] == b[0], a[1], 1) * b[1]

        running = lax.associative_scan(join, (self.keys, self.entries), after, self.dim)[1]
        return jnp.where(self.is_edge(after), 1, jnp.roll(running, -1 if after else 1, self.dim))

    def products(self, like: Array) -> Array:
        """Each run's product at its address, among ones."""
        index = jnp.where(self.is_edge(last=True), self.keys, -1)[..., None]
        totals = self.beside(after=False) * self.entries
        return self.layout.scatter(lax.scatter, jnp.ones_like(like), index, totals, mode="drop")

    def others(self) -> Array:
        """For each entry, in the original order, the product of the rest of its run."""
        rest = self.beside(after=False) * self.beside(after=True)
        return self.layout.scatter(lax.scatter_add, jnp.zeros_like(rest), self.order, rest)


@rule
def _multiply(x: Array, index: Array, entries: Array, *, layout: Layout) -> Array:
    return x * _Runs(index, entries, layout).products(x)


@_multiply.backward
def _(g: Array, y: Array, x: Array, index: Array, entries: Array, *, layout: Layout) -> Gradients:
    runs = _Runs(index, entries, layout)
    return g * runs.products(x), None, layout.gather(g * x, index) * runs.others()
