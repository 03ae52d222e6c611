"""The port run a step at a time, with a sketch of each array that could be a submodule's."""

import math
import sysconfig
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import count, permutations
from pathlib import Path
from typing import Any

import jax
import numpy as np

from fvjp._jax import ClosedJaxpr, is_differentiable
from fvjp._jax.jaxprs import Step, Stepper
from fvjp.check.port.recording import Value
from fvjp.check.port.sketches import moments, sketch
from fvjp.check.trace.arguments import is_array
from fvjp.check.trace.points import Vector

FVJP = Path(__file__).parents[2]
LIBRARIES = (FVJP, Path(jax.__file__).parent)
MOST_CONSTANT_ENTRIES = 1 << 20
MOST_AXES = 5
"""The layouts of an array with more axes than this are too many to try."""

Place = tuple[int, int]
"""The number of a step, and of one of its results. The function's inputs are those of step 0."""
Layout = tuple[int, ...]
"""An order of the axes that are longer than 1."""


def is_library(file: str) -> bool:
    is_standard = (
        file.startswith((sysconfig.get_path("stdlib"), "<frozen")) and "-packages" not in file
    )
    return is_standard or any(map(Path(file).is_relative_to, LIBRARIES))


def _is_op(name: str, source: str) -> bool:
    """A converted model is fvjp's code too, but no single op."""
    return is_library(source) and not Path(source).is_relative_to(FVJP / "_torch")


@dataclass(eq=False)
class Candidate:
    """An array of the port, read in one layout."""

    place: Place
    step: Step | None
    """The last that computed something on the way to it."""
    size: int
    layout: Layout
    sketch: Vector
    gradient: Vector | None = None
    uses: list[tuple[Step, Vector]] = field(default_factory=list)
    """The steps that read it, in their order, each with its share of the gradient."""


class PortRun:
    def __init__(self, jaxpr: ClosedJaxpr, args: Sequence[Any], values: Collection[Value]) -> None:
        self._jaxpr, self._args = jaxpr, args
        self._by_size: dict[int, list[Value]] = {}
        for value in values:
            self._by_size.setdefault(math.prod(value.shape), []).append(value)
        self._wants_constants = any(value.is_constant for value in values)
        self.candidates: list[Candidate] = []
        self.moments: list[Vector] = []
        """Of the small arrays, among which a constant may be in any form."""
        self._run(self._look, lambda step, x: x)
        for constant in jaxpr.consts:
            self._add_moments(constant)

    def pull_back(
        self, cotangents: Sequence[Any], wanted: Collection[Candidate]
    ) -> list[Candidate]:
        """These candidates again, with their gradients."""
        found = [replace(candidate, uses=[]) for candidate in wanted]
        by_place: dict[Place, list[Candidate]] = {}
        for candidate in found:
            by_place.setdefault(candidate.place, []).append(candidate)
        watched: dict[int, tuple[Any, list[Candidate]]] = {}

        def note(candidates: list[Candidate], step: Step | None, g: Any) -> None:
            for each in candidates:
                sketched = sketch(_arranged(np.asarray(g), each.layout))
                if step:
                    each.uses.insert(0, (step, sketched))
                else:
                    each.gradient = sketched

        def run(seed: Any) -> list[Any]:
            def made(place: Place, step: Step | None, y: Any) -> Any:
                if place in by_place:
                    y = _tapped(partial(note, by_place[place], None), y, seed)
                    watched[id(y)] = y, by_place[place]
                return y

            def read(step: Step, x: Any) -> Any:
                return (
                    _tapped(partial(note, watched[id(x)][1], step), x, seed)
                    if id(x) in watched
                    else x
                )

            return self._run(made, read)

        # Only a seed is differentiated, so that no weight's gradient is ever made.
        jax.vjp(run, np.float32(0))[1](list(cotangents))
        return found

    def _run(
        self, made: Callable[[Place, Step | None, Any], Any], read: Callable[[Step, Any], Any]
    ) -> list[Any]:
        numbers, makers = count(1), dict[int, Step]()

        def take(step: Step, args: list[Any]) -> list[Any]:
            number, results = next(numbers), step(*(read(step, x) for x in args))
            maker = makers.get(id(args[0]), step) if step.only_moves else step
            results = [made((number, i), maker, y) for i, y in enumerate(results)]
            makers.update(dict.fromkeys(map(id, results), maker))
            return results

        args = [made((0, i), None, x) for i, x in enumerate(self._args)]
        return Stepper(take, _is_op).run(self._jaxpr, *args)

    def _look(self, place: Place, step: Step | None, y: Any) -> Any:
        self._add_moments(y)
        if is_array(y) and is_differentiable(y) and y.size in self._by_size:
            array = np.asarray(y)
            self.candidates += [
                Candidate(place, step, y.size, layout, sketch(_arranged(array, layout)))
                for layout in self._layouts(array)
            ]
        return y

    def _add_moments(self, y: Any) -> None:
        if (
            self._wants_constants
            and is_array(y)
            and is_differentiable(y)
            and 1 < y.size <= MOST_CONSTANT_ENTRIES
        ):
            self.moments.append(moments(y))

    def _layouts(self, array: Vector) -> Iterator[Layout]:
        """Its own, and the others that have a value's shape, or all if it has a value's norm."""
        shape, size = np.squeeze(array).shape, moments(array)[1]
        values = self._by_size[array.size]
        shapes = {tuple(n for n in value.shape if n > 1) for value in values}
        is_alike = any(abs(size - v.moments[1]) <= max(1e-5, v.eps) * size for v in values)
        own, *others = (
            permutations(range(len(shape))) if len(shape) <= MOST_AXES else [(*range(len(shape)),)]
        )
        yield own
        yield from (each for each in others if is_alike or tuple(shape[i] for i in each) in shapes)


def _arranged(array: Vector, layout: Layout) -> Vector:
    return np.squeeze(array).transpose(layout)


@partial(jax.custom_vjp, nondiff_argnums=(0,))
def _tapped(note: Callable[[Any], None], x: Any, seed: Any) -> Any:
    return x


def _tapped_backward(note: Callable[[Any], None], _: None, g: Any) -> tuple[Any, None]:
    note(g)
    return g, None


_tapped.defvjp(lambda note, x, seed: (x, None), _tapped_backward)
