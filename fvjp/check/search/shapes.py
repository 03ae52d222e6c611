"""The other shapes to try."""

import math
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property
from itertools import count

from fvjp._jax.jaxprs import Cost, Rule, cost_of
from fvjp.check.search.dims import Fitting, Group, aligned, dims_of, groups
from fvjp.check.search.resizing import Shapes
from fvjp.check.trace.bodies import bodies_in

RAGGED = (19, 67, 259, 1031)
"""Each is a little past a power of two, so that the last of several blocks is not full."""
LONG = (*RAGGED, 8195)
"""A sum in bfloat16 stops growing after 256 equal terms, and one in float16 after 2048."""
AFFORDABLE = Cost(equations=400, entries=1 << 21)
"""The most that a longer shape may cost, unless the example itself costs more."""
MOST_ENTRIES = 1 << 18
"""Of the arguments at a longer shape, since a factorization takes longer than its size shows."""
BODY_ENTRIES = 1 << 22
"""The most entries that the arguments get, to reach a back end's body."""


class ShapeSearch:
    """Each method gives shapes that the forward accepts."""

    def __init__(self, fitting: Fitting) -> None:
        self.fitting, self.example = fitting, fitting.resizer.shapes
        self.movable = fitting.resizer.movable

    @cached_property
    def batches(self) -> list[Shapes]:
        """The example with ever more of its dims of 1 made larger."""
        found, shapes = [], self.example
        ones = dims_of(shapes, self.movable).get(1, [])
        for dims in [*aligned(shapes, ones), *([dim] for dim in ones[:6]), ones]:
            if dims and all(shapes[array][axis] == 1 for array, axis in dims):
                grown = Group(1, dims).at(shapes, unused_size(shapes))
                if self.fitting.accepts(grown):
                    found.append(grown)
                    shapes = grown if self.fitting.gradient(grown) else shapes
        return found

    @cached_property
    def base(self) -> Shapes:
        """The shapes that the others are made from."""
        working = (shapes for shapes in self.batches[::-1] if self.fitting.gradient(shapes))
        return next(working, self.example)

    @cached_property
    def groups(self) -> list[Group]:
        return list(groups(self.fitting, self.base))

    @cached_property
    def unequal(self) -> Shapes:
        """Every size off by one, or by three or more where two would be equal."""
        return self._all_changed(self.groups, 1)

    def off_by_one(self) -> Iterator[Shapes]:
        yield from self.batches
        yield self.unequal
        if not self.fitting.gradient(self.unequal):  # One dim that raises must not hide the rest.
            yield from self._each(lambda n: [n + 1])

    def small(self) -> Iterator[Shapes]:
        yield from self._each(lambda n: [1])
        yield self._all_changed(self.groups[::-1], 2)
        for size in (None, max((group.size for group in self.groups), default=0)):
            shapes = self.base
            for group in self.groups:
                shapes = self._first(shapes, group, [size or max(2, group.size - 1)])
            yield shapes

    def tiny(self) -> Iterator[Shapes]:
        """Every dim so short that its two edges meet, or share a neighbour."""
        for size in (3, 2):
            shapes = self.base
            for group in self.groups:
                shapes = self._first(shapes, group, [size])
            yield shapes

    def ratios(self) -> Iterator[Shapes]:
        """For a dim that must divide another, or be a multiple of a block."""
        for group in self.groups:
            n = group.size
            if not self.fitting.accepts(group.at(self.base, n + 1)):
                candidates = (group.at(self.base, m) for m in (2 * n, 3 * n, n // 2, n // 4) if m)
                yield from filter(self.fitting.accepts, candidates)

    def ranks(self) -> Iterator[Shapes]:
        """One more dim in front: of every array, of those of the top rank, or of the first."""
        base, size = self.base, unused_size(self.base, 3)
        rank = max((len(base[i]) for i in self.movable), default=0)
        arrays = [i for i in self.movable if base[i] or not rank]
        data = [i for i in arrays if i == arrays[0] or base[i][:1] == base[arrays[0]][:1]]
        for chosen in (arrays, [i for i in arrays if len(base[i]) == rank], data, arrays[:1]):
            shapes = tuple((size, *s) if i in chosen else s for i, s in enumerate(base))
            if self.fitting.accepts(shapes):
                yield shapes

    def broadcasts(self) -> Iterator[Shapes]:
        """One array stretched by the others, which leaves the results' shapes as they are."""
        base, results = self.base, self.fitting.results(self.base)
        if not 1 < len(self.movable) <= 6:
            return
        alone = [group.dims[0] for group in self.groups if len(group.dims) == 1]
        for i in self.movable:
            own = base[i]
            ones = [(*own[:k], 1, *own[k + 1 :]) for k in range(len(own)) if (i, k) not in alone]
            fewer = [own[1:], ()] if len(own) > 1 or (i, 0) not in alone else []
            for shape in [*ones, *fewer]:
                shapes = (*base[:i], shape, *base[i + 1 :])
                if self.fitting.results(shapes) == results and self._stretches(shapes, i):
                    yield shapes

    def long(self, sizes: Sequence[int]) -> Iterator[Shapes]:
        """Each dim in turn at the largest of these sizes that is affordable."""
        if (gradient := self.fitting.gradient(self.base)) is None:
            return
        start = cost_of(gradient)
        for group in self.groups:
            best, size, cost, growth = None, group.size, start, [1.0, 1.0]
            for target in (m for m in sizes if m > 2 * group.size):
                # Each cost is taken to go on growing as the power of the size that it just did.
                expected = [c * (target / size) ** power for c, power in zip(cost, growth)]
                if best and not _is_affordable(expected, start):
                    break
                multiple = -(-target // group.size) * group.size
                shapes = self._first(self.base, group, [target, multiple])
                if shapes == self.base or (best and sum(map(math.prod, shapes)) > MOST_ENTRIES):
                    break
                if (gradient := self.fitting.gradient(shapes)) is None:
                    yield shapes  # For its note. The backward may still take whole blocks.
                    shapes = self._first(self.base, group, [multiple])
                    if (gradient := self.fitting.gradient(shapes)) is None:
                        break
                found = cost_of(gradient)
                if best and not _is_affordable(found, start):
                    break
                growth = [math.log(max(b / a, 1), target / size) for a, b in zip(cost, found)]
                best, size, cost = shapes, target, found
            if best:
                yield best

    def reaching(self, bodies: set[Rule]) -> Iterator[Shapes]:
        """Shapes that are just large enough for these bodies to run."""
        entries = sum(map(math.prod, self.base))
        for group in self.groups:
            best, wanted, factor = None, bodies, BODY_ENTRIES // entries
            while factor > 1 and wanted:
                size = factor * group.size
                shapes = self._first(self.base, group, [size + 1, size])
                gradient = self.fitting.gradient(shapes)
                reached = bodies_in(gradient).running & wanted if gradient else set()
                if not reached or (best and reached != wanted):
                    break
                if gradient and cost_of(gradient).entries <= 32 * BODY_ENTRIES:
                    best, wanted = shapes, reached
                factor //= 4
            if best:
                bodies = bodies - wanted
                yield best

    def _stretches(self, shapes: Shapes, array: int) -> bool:
        """Whether an array that lost a dim is broadcast, and not read in another way."""
        return len(shapes[array]) >= len(self.base[array]) or any(
            len(shapes[i]) >= len(self.base[array]) for i in self.movable
        )

    def _each(self, sizes: Callable[[int], list[int]]) -> Iterator[Shapes]:
        return (self._first(self.base, group, sizes(group.size)) for group in self.groups)

    def _first(self, shapes: Shapes, group: Group, sizes: Sequence[int]) -> Shapes:
        """`shapes` with the group at the first size that is accepted, or else as they are."""
        if any(shapes[array][axis] != self.base[array][axis] for array, axis in group.dims):
            return shapes
        return next(filter(self.fitting.accepts, (group.at(shapes, m) for m in sizes)), shapes)

    def _all_changed(self, ordered: Sequence[Group], step: int) -> Shapes:
        shapes, taken = self.base, set[int]()
        for group in ordered:
            n = group.size
            size = next(m for m in count(n + step, 2) if m not in taken)
            shapes = self._first(shapes, group, [size, max(2, n - 1), (step + 1) * n])
            taken.add(shapes[group.dims[0][0]][group.dims[0][1]])
        return shapes


def _is_affordable(cost: Sequence[float], example: Cost) -> bool:
    return all(c <= max(most, 2 * own) for c, most, own in zip(cost, AFFORDABLE, example))


def unused_size(shapes: Sequence[Sequence[int]], least: int = 2) -> int:
    """A size that no dim has, so that a mistake of dims cannot pass for broadcasting."""
    return next(n for n in count(least) if not any(n in shape for shape in shapes))
