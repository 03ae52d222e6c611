"""One function with its example: traced, and ready to have points judged."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import Any, Self

import numpy as np

from fvjp.check.judge.judge import Judge
from fvjp.check.port.oracle import TorchOracle
from fvjp.check.search.probes import Probe, Search
from fvjp.check.search.region import Region
from fvjp.check.search.structure import ORDERS, SYMMETRIC, Structure
from fvjp.check.trace.arguments import from_parts, to_parts
from fvjp.check.trace.kinds import Kind
from fvjp.check.trace.options import Options
from fvjp.check.trace.points import EXAMPLE, Point, Vector, draw_cotangent, join
from fvjp.check.trace.tracing import BrokenRule, Traced, trace

MOST_SPOILED = 12
"""How many of the example's structures are tested for whether the rules rely on them."""


class Case:
    """`parent` is the user's own case, if this is the function at another shape or option."""

    def __init__(
        self, traced: Traced, options: Options, parent: "Case | None" = None, runs_own: bool = True
    ) -> None:
        self.traced, self.options, self.parent = traced, options, parent
        self.arguments, self.subject = arguments, subject = traced.arguments, traced.subject
        self._check_types()
        rng = np.random.default_rng(options.seed)
        cotangent = subject.outputs.rounded(draw_cotangent(subject.outputs.size, rng))
        self.example = Point(join(arguments.inputs), cotangent, arguments.fixed)
        region = Region.of(arguments, options.domain)
        if parent:
            region = replace(region, structures=parent.region.structures)
        self._check_it_runs(runs_own)
        self.ordinary = list(Search(subject, self.example, region, rng).ordinary())
        usual = [self.example, *(probe.point for probe in self.ordinary if options.search)]
        oracle = (
            TorchOracle(options.against, traced, self.example)
            if options.against is not None
            else None
        )
        self.functions = oracle.functions if oracle else []
        """The `torch.autograd.Function`s of the original."""
        origin = parent.judge.tolerance if parent else None
        judge = Judge.of(subject, usual, options.rtol, options.seed, oracle, origin, runs_own)
        gradients = subject.inputs.split(subject.rule(self.example).gradient)
        self.held = [s and not g.any() for s, g in zip(arguments.is_setting, gradients)]
        """The settings that the rules give no gradient, and a module's buffers."""
        self.held = [*map(max, self.held, oracle.is_buffer)] if oracle else self.held
        self.judge: Judge = judge.ignoring(subject.inputs.per_entry(self.held))
        self.wrong_without: list[str] = []
        """The structures of the example without which the gradient is wrong."""
        self.region: Region = (
            region if parent or not options.search else self._relied_on(region, rng)
        )
        self._is_freed = self.region is not region
        self.search = Search(subject, self.example, self.region, rng)

    @classmethod
    def of(
        cls,
        f: Callable[..., Any],
        args: Sequence[Any],
        options: Options,
        parent: "Case | None" = None,
        runs_own: bool = True,
    ) -> Self:
        known = parent.arguments.symmetric if parent else ()
        traced = trace(f, args, options, known)
        if parent and traced.arguments.names != parent.arguments.names:
            raise ValueError("other arguments are differentiated")
        case = cls(traced, options, parent, runs_own)
        # A function that reads one triangle means the symmetric matrix, as its gradient may.
        leaves = [] if known else case._read_by_one_triangle()
        if leaves and not case.judge(Probe(EXAMPLE, case.example)).passes:
            return cls(trace(f, args, options, leaves), options, parent, runs_own)
        return case

    def probes(self) -> Iterator[Probe]:
        yield Probe(EXAMPLE, self.example, special=True)
        if self.parent:
            yield from self.search.brief()
            return
        yield from self.search.cotangents()
        if self.options.search:
            yield from self.ordinary
            if self._is_freed:
                yield from self.search.ordinary()
            tried = {hash(self.example.x.tobytes())}
            for probe in self.search.hard():
                key = hash(probe.point.x.tobytes())
                if key not in tried or probe.point.fixed is not self.example.fixed:
                    tried.add(key)
                    yield probe

    def args_at(self, point: Point) -> tuple[Any, ...]:
        parts = self.subject.inputs.arrays(point.x)
        floats = from_parts(parts, self.arguments.leaves.pairs)
        return self.arguments.example(floats, point.fixed)

    def _check_types(self) -> None:
        inputs, results = self.subject.inputs, self.subject.own_gradient.out_avals
        found = zip(
            self.arguments.names, inputs.shapes, inputs.dtypes, results[-self.subject.count :]
        )
        for name, shape, dtype, aval in found:
            if (aval.shape, aval.dtype) != (shape, dtype):
                message = (
                    f"The gradient of {name} is {aval.dtype}{list(aval.shape)}, "
                    f"but {name} is {dtype}{list(shape)}."
                )
                raise BrokenRule(
                    Kind.TYPE, message, self.subject.rules[: len(self.subject.rules) == 1]
                )

    def _check_it_runs(self, runs_own: bool) -> None:
        """A callback raises only when it runs."""
        subject = self.subject
        if error := (subject.own_rule if runs_own else subject.rule).error_at(self.example):
            cause = str(error).strip().splitlines()[-1]
            if subject.value.error_at(self.example):
                raise ValueError(f"the function raised on the example inputs: {cause}") from error
            raise BrokenRule(Kind.RAISES, f"Its backward raises {cause}") from error

    def _with(self, region: Region, leaf: int, array: Vector) -> Point:
        """The example, with one float argument replaced."""
        wholes = region.wholes(self.example.x)
        x = join(to_parts([*wholes[:leaf], array, *wholes[leaf + 1 :]]))
        return self.example.at(self.subject.inputs.rounded(x))

    def _relied_on(self, region: Region, rng: np.random.Generator) -> Region:
        """Without each structure that the example has by chance, or that the rules do not need."""
        held = [(leaf, each) for leaf, found in enumerate(region.structures) for each in found]
        wholes, anywhere = region.wholes(self.example.x), replace(region, structures=[])
        for leaf, structure in held[:MOST_SPOILED]:
            point = self._with(region, leaf, structure.spoil(wholes[leaf], rng))
            point = point.at(anywhere.nearest(point.x))
            verdict = self.judge(Probe("", point, special=True))
            if verdict.passes or self._ignores_order(structure, point):
                region = region.without(leaf, structure)
            elif verdict.is_fault:
                self.wrong_without.append(f"{self.arguments.leaves.names[leaf]} {structure.name}")
        return region

    def _ignores_order(self, structure: Structure, shuffled: Point) -> bool:
        """Whether the forward gives the same values in any order, as `sort` and `max` do."""
        if structure not in ORDERS:
            return False
        before, after = (np.sort(self.subject.rule(p).value) for p in (self.example, shuffled))
        return bool(np.allclose(before, after, rtol=1e-6, atol=0))

    def _read_by_one_triangle(self) -> list[int]:
        region, found = Region.of(self.arguments, None), []
        given = Region.of(self.parent.arguments, None) if self.parent else region
        for leaf, a in enumerate(region.wholes(self.example.x)):
            if SYMMETRIC in given.structures[leaf] and SYMMETRIC.suits(a):
                above = np.triu(np.ones(a.shape[-2:]), 1)
                points = (self._with(region, leaf, a + half) for half in (above, above.T))
                value, *moved = (self.subject.value(p).value for p in (self.example, *points))
                if sum(np.array_equal(each, value) for each in moved) == 1:
                    found.append(leaf)
        return found
