"""One function with its example: traced, and ready to have points judged."""

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import jax
import numpy as np

from fvjp._jax import ClosedJaxpr, jaxpr_as_fun
from fvjp.check import jaxprs
from fvjp.check.arguments import Arguments, NoGradient, describe, name_of
from fvjp.check.judge import Judge
from fvjp.check.probes import Bounds, Probe, Search, draw_cotangent
from fvjp.check.pytorch import TorchOracle
from fvjp.check.rewrite import strip
from fvjp.check.subject import Point, Subject, join, with_gradient

Domain = Bounds | Mapping[int | str, Bounds]


@dataclass(frozen=True)
class Options:
    """`compare`'s keywords."""

    against: Callable[..., Any] | None
    reference: Callable[..., Any] | None
    trust: Collection[str]
    domain: Domain | None
    search: bool
    rtol: float
    seed: int


class BrokenRule(Exception):
    """The gradient cannot even be computed. That is a finding, not bad input."""

    def __init__(self, kind: str, message: str, rules: Sequence[jaxprs.Rule] = ()) -> None:
        super().__init__(message)
        self.kind, self.rules = kind, rules


def trace(
    f: Callable[..., Any], args: Sequence[Any], options: Options
) -> tuple[Arguments, Subject]:
    """Trace as many leaves as `f` allows: it may need its scalars or its indices to be known."""
    failure: Exception | None = None
    traced: tuple[Arguments, Subject] | None = None
    tried: list[Any] = []
    for scalars, arrays in ((True, True), (False, True), (False, False)):
        arguments = Arguments(f, args, scalars, arrays)
        if not tried and not any(x.size for x in arguments.inputs):
            raise NoGradient(f"{name_of(f)} has no float argument, so no gradient to compare")
        if not arguments.inputs or (arguments.is_input, arguments.is_fixed) in tried:
            continue
        tried.append((arguments.is_input, arguments.is_fixed))
        try:
            own = arguments.trace(f)
        except Exception as error:
            failure = failure if traced else error
            continue
        if not any(aval.size for aval in own.out_avals):
            raise NoGradient(f"{name_of(f)} has no float result, so no gradient to compare")
        traced = arguments, _subject(f, arguments, own, options)
        try:
            _ = traced[1].own_gradient
        except Exception as error:
            failure = error
        else:
            return traced
    assert failure is not None
    if traced is None:
        where = "on the example inputs (it is traced, as under jax.jit)"
        raise ValueError(f"{name_of(f)} raised {where}: {describe(failure)}") from failure
    message = f"Differentiating it raises {describe(failure)}"
    raise BrokenRule("raises", message, _raising(traced[1])) from failure


def _subject(
    f: Callable[..., Any], arguments: Arguments, own: ClosedJaxpr, options: Options
) -> Subject:
    count, fine = len(arguments.inputs), own
    if any(x.dtype.itemsize < 4 for x in arguments.inputs):
        try:
            fine = arguments.trace(f, at_least_float32=True)
            with_gradient(fine, count)
        except Exception:  # It takes half precision only.
            fine = own
    surrogate = options.reference and arguments.trace(options.reference, fine is not own)
    shapes = [[aval.shape for aval in j.out_avals] for j in (own, surrogate or own)]
    if shapes[0] != shapes[1]:
        raise ValueError(f"reference returns shapes {shapes[1]}, but {name_of(f)} {shapes[0]}")
    subject = Subject(
        own, fine, count, trusted=options.trust, surrogate=surrogate and strip(surrogate)
    )
    names = [rule.name for rule in subject.rules]
    if unknown := sorted(set(options.trust) - set(names)):
        raise ValueError(f"trust names {unknown}, but the rules in {name_of(f)} are {names}")
    return subject


def _raising(subject: Subject) -> list[jaxprs.Rule]:
    """The rules that keep the function from being differentiated."""

    def raises(keep: Collection[str]) -> bool:
        try:
            with_gradient(strip(subject.own, keep), subject.count)
        except Exception:
            return True
        return False

    if len(subject.rules) == 1:
        return subject.rules
    return [] if raises(()) else [rule for rule in subject.rules if raises([rule.name])]


def derivative_of(subject: Subject, seed: int) -> Subject:
    """The gradient for a fixed cotangent, as a function whose own gradient can be checked."""
    flat = draw_cotangent(subject.outputs.size, np.random.default_rng(seed))

    def gradient(jaxpr: ClosedJaxpr) -> ClosedJaxpr:
        parts = zip(subject.outputs.split(flat), jaxpr.out_avals)
        cotangents = [part.astype(aval.dtype) for part, aval in parts]
        both = jaxpr_as_fun(with_gradient(jaxpr, subject.count))
        return jax.make_jaxpr(lambda *xs: both(*xs, *cotangents)[-subject.count :])(*jaxpr.in_avals)

    own = gradient(subject.own)
    fine = own if subject.fine is subject.own else gradient(subject.fine)
    surrogate = None if subject.plain_jaxpr is None else gradient(subject.reference)
    higher = Subject(own, fine, subject.count, surrogate=surrogate, order=subject.order + 1)
    higher.rules = subject.rules
    try:
        _ = higher.own_gradient
    except Exception as error:
        message = f"Differentiating its gradient raises {describe(error)}"
        raise BrokenRule("raises", message, subject.rules[: len(subject.rules) == 1]) from error
    return higher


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
        self.judge = Judge(subject, usual, options.rtol, options.seed, self._oracle())
        gradients = subject.inputs.split(subject.rule(self.example).gradient)
        self.held = [s and not g.any() for s, g in zip(arguments.is_setting, gradients)]
        """The settings that the rules give no gradient."""
        self.judge.stick.ignored = subject.inputs.spread(self.held)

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
                    "type", message, self.subject.rules[: len(self.subject.rules) == 1]
                )

    def _check_it_runs(self) -> None:
        """A callback raises only when it runs."""
        try:
            self.subject.own_rule(self.example)
        except self.subject.refusals as error:
            cause = str(error).strip().splitlines()[-1]
            try:
                self.subject.poisoned(self.example)
            except self.subject.refusals:
                raise ValueError(f"the function raised on the example inputs: {cause}") from error
            raise BrokenRule("raises", f"Its backward raises {cause}") from error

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
            raise BrokenRule("type", f"It returns shapes {ours}, and PyTorch {oracle.shapes}.")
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


def saved_bytes(jaxpr: ClosedJaxpr, count: int) -> int:
    """The size of what a forward pass keeps for the backward pass, inputs included."""

    def pullback(*args: Any) -> Any:
        return jax.vjp(lambda *xs: jaxpr_as_fun(jaxpr)(*xs, *args[count:]), *args[:count])[1]

    saved = jax.make_jaxpr(pullback)(*jaxpr.in_avals).jaxpr.outvars
    return sum(v.aval.size * v.aval.dtype.itemsize for v in {id(v): v for v in saved}.values())
