"""The function at other shapes and options, in the order in which they are worth trying."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import jax.numpy as jnp
import numpy as np

from fvjp._jax import jaxprs
from fvjp.check.search import keywords
from fvjp.check.search.dims import Fitting, Group, dims_of
from fvjp.check.search.resizing import Resizer, Shapes
from fvjp.check.search.shapes import LONG, RAGGED, ShapeSearch
from fvjp.check.survey.case import Case
from fvjp.check.trace.arguments import Arguments, is_half
from fvjp.check.trace.points import EXAMPLE

RUNNING_SUMS = {"cumsum", "scatter-add", "scan", "while"}
"""These may round after each term, where `sum` and the products accumulate in float32."""
SMALLER = (2, 3, 5, 9, 17, 33, 65, 129, 257, 1025, 2561)
"""The sizes to which a dim is shrunk. Each is one past a whole number of blocks."""


@dataclass(frozen=True)
class Variant:
    shapes: Shapes
    setting: keywords.Setting = field(default_factory=dict)
    dtype: Any = None
    """For the float arrays, in place of the example's."""
    runs_own: bool = False


class Variants:
    def __init__(self, case: Case) -> None:
        self.case, options = case, case.options
        self.resizer = Resizer(case.subject, case.region, options.seed)
        self.example = Variant(self.resizer.shapes)
        self._fitting = Fitting(self.resizer, case.subject.own)
        self._shapes = ShapeSearch(self._fitting)
        self._declared = [*map(self._as_shapes, _listed(options.shapes))]
        self._searches_shapes = options.search and options.shapes is True
        f, args = case.arguments.f, case.arguments.args
        self._choices = keywords.choices(f, args, options.options, options.search)
        self._is_half = any(map(is_half, case.arguments.inputs))
        self._seen = {repr(self.example)}

    def declared(self) -> list[Variant]:
        """What the user asked for, which no budget cuts short."""
        options = self.case.options.options
        settings = keywords.singles(options) if isinstance(options, Mapping) else []
        shapes = [Variant(each, runs_own=True) for each in self._declared]
        asked = [*shapes, *(replace(self.example, setting=s, runs_own=True) for s in settings)]
        return [*filter(self._is_new, asked)]

    def likely(self) -> Iterator[Variant]:
        return filter(self._is_new, self._likely())

    def rare(self) -> Iterator[Variant]:
        return filter(self._is_new, self._rare())

    def _likely(self) -> Iterator[Variant]:
        has_bodies = bool(self.case.subject.bodies.registered)
        if self._searches_shapes:
            yield from (
                Variant(shapes, runs_own=has_bodies) for shapes in self._shapes.off_by_one()
            )
        yield from (replace(self.example, setting=s) for s in keywords.singles(self._choices))

    def _rare(self) -> Iterator[Variant]:
        shapes, subject, others = self._shapes, self.case.subject, self._declared
        if (
            self._is_half
            and subject.bodies.possible
            and subject.fine is not subject.own
            and self.case.options.search
        ):
            yield replace(self.example, dtype=jnp.float32, runs_own=True)
        if self._searches_shapes:
            idle = subject.bodies.registered - subject.bodies.running
            yield from (Variant(each, runs_own=True) for each in shapes.reaching(idle))
            if self._is_half:
                yield from (Variant(each, runs_own=True) for each in shapes.long(LONG))
            for method in (shapes.ratios, shapes.small, shapes.ranks):
                yield from map(Variant, method())
            if not self._is_half:
                has_bodies = bool(subject.bodies.registered)
                yield from (Variant(each, runs_own=has_bodies) for each in shapes.long(RAGGED))
            for method in (shapes.broadcasts, shapes.tiny):
                yield from map(Variant, method())
            others = [shapes.unequal]
        yield from (Variant(each, s) for each in others for s in keywords.singles(self._choices))
        yield from (replace(self.example, setting=s) for s in keywords.pairs(self._choices))
        is_single = all(x.dtype == jnp.float32 for x in self.case.arguments.floats)
        if (
            self._searches_shapes
            and is_single
            and jaxprs.primitive_names(subject.rule_jaxpr) & RUNNING_SUMS
        ):
            yield from (Variant(each, {}, jnp.bfloat16, True) for each in shapes.long(LONG))

    def _is_new(self, variant: Variant) -> bool:
        key = repr(replace(variant, runs_own=False))
        is_new = key not in self._seen
        self._seen.add(key)
        return is_new

    def smaller(self, variant: Variant, size: int) -> list[Variant]:
        """With the dims of this size smaller, the smallest first."""
        dims = dims_of(variant.shapes, self.resizer.movable).get(size, [])
        candidates = (Group(size, dims).at(variant.shapes, m) for m in SMALLER if m < size)
        accepted = candidates if variant.setting else filter(self._fitting.accepts, candidates)
        return [replace(variant, shapes=shapes) for shapes in accepted]

    def describe(self, variant: Variant, inputs: str = EXAMPLE) -> str:
        if variant.shapes != self.example.shapes:
            shapes = f"shapes {self.resizer.describe(variant.shapes)}"
            inputs = shapes if inputs == EXAMPLE else f"{inputs}, at {shapes}"
        if variant.dtype:
            inputs += f" in {np.dtype(variant.dtype).name}"
        setting = ", ".join(f"{name}={value!r}" for name, value in variant.setting.items())
        return f"{inputs} with {setting}" if setting else inputs

    def kwargs(self, variant: Variant) -> keywords.Setting:
        return keywords.applied(self.case.arguments.f, self.case.arguments.args, variant.setting)[1]

    def case_of(self, variant: Variant) -> Case:
        """Raises `ValueError` if the forward refuses it, and `BrokenRule` if the backward does."""
        arguments, options = self.case.arguments, self.case.options
        args = self.resizer.args(variant.shapes, variant.dtype)
        if args is None:
            raise ValueError("the example's structure cannot be kept at these shapes")
        args, kwargs = keywords.applied(arguments.f, args, variant.setting)
        against, reference = (
            g if g is None else partial(g, **kwargs) for g in (options.against, options.reference)
        )
        options = replace(options, against=against, reference=reference) if kwargs else options
        runs_own = variant.runs_own or self._is_half
        return Case.of(partial(arguments.f, **kwargs), args, options, self.case, runs_own)

    def _as_shapes(self, declared: Sequence[Sequence[int]]) -> Shapes:
        """The user gives a shape for each array, in the order of the arguments."""
        arguments: Arguments = self.case.arguments
        count, kinds = len(arguments.floats), zip(arguments.is_input, arguments.is_fixed)
        floats, fixed = iter(range(count)), iter(range(count, len(self.resizer.shapes)))
        order = [
            next(floats if is_input else fixed)
            for is_input, is_fixed in kinds
            if is_input or is_fixed
        ]
        arrays = [i for i in order if i >= count or not arguments.settings[i]]
        if len(declared) != len(arrays) or not all(map(_is_shape, declared)):
            names = ", ".join(self.resizer.names[i] for i in arrays)
            raise ValueError(
                f"each entry of shapes has a shape for each of ({names}), unlike {declared!r}"
            )
        given = dict(zip(arrays, map(tuple, declared)))
        return tuple(given.get(i, shape) for i, shape in enumerate(self.resizer.shapes))


def _listed(shapes: bool | Sequence[Any]) -> Sequence[Any]:
    return [] if isinstance(shapes, bool) else shapes


def _is_shape(shape: Any) -> bool:
    return isinstance(shape, tuple | list) and all(isinstance(n, int) and n > 0 for n in shape)
