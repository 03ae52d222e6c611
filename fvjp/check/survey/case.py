"""One function with its example: traced, and ready to have points judged."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from fvjp.check.judge.judge import Judge
from fvjp.check.port.oracle import TorchOracle
from fvjp.check.search.probes import Probe, Search
from fvjp.check.trace.arguments import Arguments
from fvjp.check.trace.kinds import Kind
from fvjp.check.trace.options import Bounds, Options
from fvjp.check.trace.points import Point, draw_cotangent, join
from fvjp.check.trace.subject import Subject
from fvjp.check.trace.tracing import BrokenRule


class Case:
    def __init__(self, arguments: Arguments, subject: Subject, options: Options) -> None:
        self.arguments, self.subject, self.options = arguments, subject, options
        self._check_types()
        rng = np.random.default_rng(options.seed)
        cotangent = subject.outputs.rounded(draw_cotangent(subject.outputs.size, rng))
        self.example = Point(join(arguments.inputs), cotangent, arguments.fixed)
        self.domains = self._domains()
        self.search = Search(subject, self.example, arguments.names, self.domains, rng)
        self._check_it_runs()
        self.ordinary = [*filter(self._runs, self.search.ordinary())] if options.search else []
        usual = [self.example, *(probe.point for probe in self.ordinary)]
        judge = Judge.of(subject, usual, options.rtol, options.seed, self._oracle())
        gradients = subject.inputs.split(subject.rule(self.example).gradient)
        self.held = [s and not g.any() for s, g in zip(arguments.is_setting, gradients)]
        """The settings that the rules give no gradient."""
        self.judge = judge.ignoring(subject.inputs.per_entry(self.held))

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

    def _check_it_runs(self) -> None:
        """A callback raises only when it runs."""
        try:
            self.subject.own_rule(self.example)
        except self.subject.refusals as error:
            cause = str(error).strip().splitlines()[-1]
            try:
                self.subject.value_unless_overflow(self.example)
            except self.subject.refusals:
                raise ValueError(f"the function raised on the example inputs: {cause}") from error
            raise BrokenRule(Kind.RAISES, f"Its backward raises {cause}") from error

    def _runs(self, probe: Probe) -> bool:
        try:
            self.subject.rule(probe.point)
        except self.subject.refusals:
            return False
        return True

    def _oracle(self) -> TorchOracle | None:
        if self.options.against is None:
            return None
        oracle = TorchOracle(self.options.against, self.arguments, self.subject, self.example)
        if oracle.shapes != self.subject.outputs.shapes:
            ours = self.subject.outputs.shapes
            raise BrokenRule(Kind.TYPE, f"It returns shapes {ours}, and PyTorch {oracle.shapes}.")
        return oracle

    def _domains(self) -> list[Bounds | None]:
        arguments, domain = self.arguments, self.options.domain
        keys = [
            (name, arguments.parameters[position], position)
            for name, position in zip(arguments.names, arguments.positions)
        ]
        if not isinstance(domain, Mapping):
            domain = {} if domain is None else dict.fromkeys(arguments.positions, domain)
        if unknown := set(domain) - {key for options in keys for key in options}:
            raise ValueError(
                f"domain names {unknown}, but the float arguments are {arguments.names}"
            )
        for bounds in domain.values():
            if np.shape(bounds) != (2,) or not bounds[0] < bounds[1]:
                raise ValueError(f"a domain is a pair (low, high) with low < high, not {bounds}")
        stated = (next((domain[key] for key in known if key in domain), None) for known in keys)
        return [
            (float(x), float(x)) if is_setting else bounds
            for x, is_setting, bounds in zip(arguments.inputs, arguments.is_setting, stated)
        ]

    def probes(self) -> Iterator[Probe]:
        yield Probe("the example", self.example, special=True)
        yield from self.search.cotangents()
        if self.options.search:
            yield from self.ordinary
            tried = {hash(self.example.x.tobytes())}
            for probe in self.search.hard():
                key = hash(probe.point.x.tobytes())
                if key not in tried or probe.point.fixed is not self.example.fixed:
                    tried.add(key)
                    yield probe

    def args_at(self, point: Point) -> tuple[Any, ...]:
        return self.arguments.rebuild(self.subject.inputs.arrays(point.x), point.fixed)
