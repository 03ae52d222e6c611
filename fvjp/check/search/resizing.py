"""The example at other shapes, with values of the same kind."""

from typing import Any

import numpy as np

from fvjp._core import Shape
from fvjp._jax import jaxprs
from fvjp.check.search.discrete import (
    is_group_sizes,
    is_index,
    is_offsets,
    is_pattern,
    is_permutation,
)
from fvjp.check.search.region import Region, eps_of, widest_copy
from fvjp.check.search.structure import imposed
from fvjp.check.trace.arguments import from_parts, is_complex, to_parts
from fvjp.check.trace.points import Vector
from fvjp.check.trace.subject import Subject

Shapes = tuple[Shape, ...]
"""Of the float arguments, then of the other arrays."""


class Resizer:
    def __init__(self, subject: Subject, region: Region, seed: int) -> None:
        self.arguments, self._region, self._seed = region.arguments, region, seed
        self.arrays = [*self.arguments.floats, *self.arguments.fixed]
        self.names = [*self.arguments.leaves.names, *self.arguments.fixed_names]
        self.shapes: Shapes = tuple(x.shape for x in self.arrays)
        self._distinct = jaxprs.needs_distinct_indices(subject.stripped)
        self._has_groups = jaxprs.reads_group_sizes(subject.stripped)
        is_data = [
            x.dtype == bool or is_index(x) or x.dtype == np.uint8 for x in self.arguments.fixed
        ]
        movable = [*(not setting for setting in self.arguments.settings), *is_data]
        self.movable = [i for i, x in enumerate(self.arrays) if movable[i] and x.size]
        """The arrays whose shape may change, which a setting's or a random key's may not."""

    def args(self, shapes: Shapes, dtype: Any = None) -> tuple[Any, ...] | None:
        """None if an array cannot keep at that shape what a rule may rely on."""
        rng, floats = np.random.default_rng(self._seed), []
        for x, shape, structures in zip(self.arguments.floats, shapes, self._region.structures):
            if shape == x.shape:
                floats.append(x.astype(dtype or x.dtype))
                continue
            parts = [_resampled(part, shape, rng) for part in to_parts([widest_copy(x)])]
            (drawn,) = from_parts(parts, [is_complex(x)])
            found = imposed(drawn, structures, eps_of(x))
            if found is None:
                return None
            floats.append(found.astype(dtype or x.dtype))
        fixed = self.fixed(shapes)
        return None if fixed is None else self.arguments.example(floats, fixed)

    def fixed(self, shapes: Shapes) -> list[Any] | None:
        sizes: dict[int, int] = {}  # The least that each of the example's sizes has become.
        for old, new in zip(self.shapes, shapes):
            for n, m in zip(old[::-1], new[::-1]):
                sizes[n] = min(m, sizes.get(n, m))
        first = len(self.arguments.floats)
        arrays = [
            x if i not in self.movable else self._discrete(np.asarray(x), shapes[i], sizes)
            for i, x in enumerate(self.arguments.fixed, first)
        ]
        return None if any(x is None for x in arrays) else arrays

    def describe(self, shapes: Shapes) -> str:
        changed = [i for i in self.movable if shapes[i] != self.shapes[i]]
        shown = self.movable if len(self.movable) <= 4 else changed[:3]
        text = ", ".join(f"{self.names[i]} {shapes[i]}" for i in shown)
        return text + (" and others" if len(changed) > len(shown) else "")

    def _discrete(self, x: Vector, shape: Shape, sizes: dict[int, int]) -> Vector | None:
        if x.dtype == bool:
            return _mask(x, shape)
        if len(shape) == 1 and is_offsets(x, sizes):
            return np.linspace(0, sizes[x[-1]], *shape).round().astype(x.dtype)
        if len(shape) == 1 and self._has_groups and is_group_sizes(x, sizes):
            return np.diff(np.linspace(0, sizes[x.sum()], shape[0] + 1).round()).astype(x.dtype)
        if is_permutation(x) and shape[-1:] != x.shape[-1:]:
            # It may also be labels, which a longer permutation would take out of range.
            if not shape or shape[-1] > x.shape[-1]:
                return None
            x = x[x < shape[-1]].reshape(*x.shape[:-1], -1)
        # Any size above the largest integer may be what it indexes, and an equal one its limit.
        most = [m - (x.max() < n) for n, m in sizes.items() if x.max() <= n]
        resized = np.minimum(_stretched(x, shape), min([x.max(), *most])).astype(x.dtype)
        if (self._distinct or is_permutation(x)) and _repeats(resized) and not _repeats(x):
            return None
        return resized


def _repeats(x: Vector) -> bool:
    return bool(x.ndim and (np.diff(np.sort(x)) == 0).any())


def _stretched(x: Vector, shape: Shape) -> Vector:
    """Each entry repeated or dropped in its place, which keeps an order and a mask of padding."""
    x = x[(0,) * max(0, x.ndim - len(shape))] if x.ndim > len(shape) else x
    x = np.reshape(x, (1,) * (len(shape) - np.ndim(x)) + np.shape(x))
    return np.asarray(x[np.ix_(*(np.arange(m) * n // m for n, m in zip(x.shape, shape)))])


def _mask(x: Vector, shape: Shape) -> Vector | None:
    mask = _stretched(x, shape)
    if not is_pattern(x) or is_pattern(mask):
        return mask
    if (x.sum(-1) == 1).all() or len(shape) < 2:
        return None
    with_diagonal = np.tri(x.shape[-2], x.shape[-1], 0, bool)
    offset = 0 if (with_diagonal == x).all() or (with_diagonal != x).all() else -1
    lower = np.tri(shape[-2], shape[-1], offset, bool)
    return np.broadcast_to(lower ^ ~x[..., -1, 0].all(), shape)


def _resampled(x: Vector, shape: Shape, rng: np.random.Generator) -> Vector:
    """New values in the example's range, or its own if it is a mask or a table of a few."""
    levels = np.unique(x)
    if not np.isfinite(levels).all() or (len(levels) <= 2 < x.size):
        return _stretched(x, shape)
    if len(levels) == 1:
        return levels[0] * rng.uniform(0.9, 1, shape)
    return np.asarray(
        np.interp(rng.uniform(0, len(levels) - 1, shape), np.arange(len(levels)), levels)
    )
