"""Which dims of the arguments go together, learnt from the shapes that the forward accepts."""

from collections.abc import Iterator, Sequence
from itertools import combinations, islice
from typing import NamedTuple

import jax

from fvjp._core import Shape
from fvjp._jax import ClosedJaxpr
from fvjp._jax.jaxprs import misfits, with_gradient
from fvjp.check.search.resizing import Resizer, Shapes

MOST_TRIALS = 40
"""How many subsets of the dims of one size are tried."""

Dim = tuple[int, int]
"""An array, and one of its axes."""


class Fitting:
    """Traces the function at other shapes, without compiling it."""

    def __init__(self, resizer: Resizer, example: ClosedJaxpr) -> None:
        self.resizer, self._misfits_of_example = resizer, misfits(example)
        self._forwards: dict[Shapes, ClosedJaxpr | None] = {}

    def forward(self, shapes: Shapes) -> ClosedJaxpr | None:
        """None if the forward refuses these shapes."""
        if shapes not in self._forwards:
            forward = self._trace(shapes)
            # A Pallas kernel refuses nothing: it skips blocks, or reads past the last.
            is_misread = forward and misfits(forward) > self._misfits_of_example
            self._forwards[shapes] = None if is_misread else forward
        return self._forwards[shapes]

    def accepts(self, shapes: Shapes) -> bool:
        return self.forward(shapes) is not None

    def results(self, shapes: Shapes) -> list[Shape] | None:
        forward = self.forward(shapes)
        return None if forward is None else [aval.shape for aval in forward.out_avals]

    def gradient(self, shapes: Shapes) -> ClosedJaxpr | None:
        """None if the forward or the backward raises."""
        forward = self.forward(shapes)
        try:
            return forward and with_gradient(forward, len(self.resizer.arguments.inputs))
        except Exception:  # The user's code may raise anything.
            return None

    def _trace(self, shapes: Shapes) -> ClosedJaxpr | None:
        arguments = self.resizer.arguments
        if any(0 in shapes[i] for i in self.resizer.movable) or self.resizer.fixed(shapes) is None:
            return None
        each = [*(shapes[i] for i in arguments.leaves.owners), *shapes[len(arguments.floats) :]]
        types = [
            jax.ShapeDtypeStruct(shape, old.dtype, weak_type=old.weak_type)
            for shape, old in zip(each, arguments.types())
        ]
        try:
            return arguments.trace(arguments.f, types)[0]
        except Exception:  # The user's code may raise anything.
            return None


class Group(NamedTuple):
    """Dims that change together. Each is `size`, a multiple of it, or one more."""

    size: int
    dims: Sequence[Dim]

    def at(self, shapes: Shapes, size: int) -> Shapes:
        changed = [list(shape) for shape in shapes]
        for array, axis in self.dims:
            old = changed[array][axis]
            changed[array][axis] = old // self.size * size + old % self.size
        return tuple(map(tuple, changed))


def dims_of(shapes: Shapes, arrays: Sequence[int]) -> dict[int, list[Dim]]:
    """By their size."""
    found: dict[int, list[Dim]] = {}
    for array in arrays:
        for axis, size in enumerate(shapes[array]):
            found.setdefault(size, []).append((array, axis))
    return found


def aligned(shapes: Shapes, dims: Sequence[Dim]) -> list[tuple[Dim, ...]]:
    """The subsets that share an axis, counted from the front or from the back."""
    subsets: dict[int, list[Dim]] = {}
    for array, axis in dims:
        for position in (axis, axis - len(shapes[array])):
            subsets.setdefault(position, []).append((array, axis))
    return sorted(dict.fromkeys(map(tuple, subsets.values())), key=len, reverse=True)


def groups(fitting: Fitting, shapes: Shapes) -> Iterator[Group]:
    """The smallest sets of dims that the forward lets change. A dim of 1 is in none."""
    by_size = dims_of(shapes, fitting.resizer.movable)

    def is_free(group: Group) -> bool:
        n = group.size
        # Not 1, which broadcasting would let any dim be.
        return any(fitting.accepts(group.at(shapes, m)) for m in (2 * n, n - 1, n // 2) if m > 1)

    for size, dims in by_size.items():
        if size == 1:
            continue
        left = set(dims)
        for subset in islice(_subsets(shapes, dims, left), MOST_TRIALS):
            if is_free(Group(size, subset)):
                left -= set(subset)
                yield Group(size, subset)
        if not left:
            continue
        multiples = [dim for n, each in by_size.items() if n % size == 0 for dim in each]
        for wider in (sorted(left), dims, multiples, dims + by_size.get(size + 1, [])):
            if is_free(Group(size, wider)):
                yield Group(size, wider)
                break


def _subsets(shapes: Shapes, dims: Sequence[Dim], left: set[Dim]) -> Iterator[tuple[Dim, ...]]:
    """The likeliest first, of the dims that are still `left` when each is asked for."""
    if len(dims) > 12:  # As in a whole model, where few dims are free alone.
        yield from (subset for subset in aligned(shapes, dims) if left.issuperset(subset))
        return
    sharing_an_axis = aligned(shapes, dims)
    for count in range(1, len(dims) + 1):
        subsets = sorted(combinations(dims, count), key=lambda s: s not in sharing_an_axis)
        likely = (
            subsets if len(dims) <= 6 or count < 3 else [s for s in subsets if s in sharing_an_axis]
        )
        yield from (subset for subset in likely if left.issuperset(subset))
