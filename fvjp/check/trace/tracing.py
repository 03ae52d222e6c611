"""From the user's function and example to a `Subject`."""

from collections.abc import Callable, Collection, Iterator, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np

from fvjp._jax import ClosedJaxpr, jaxpr_as_fun, jaxprs
from fvjp._jax.jaxprs import strip, with_gradient
from fvjp.check.trace.arguments import Arguments, Leaves, NoGradient, describe, is_half, name_of
from fvjp.check.trace.kinds import Kind
from fvjp.check.trace.options import Options
from fvjp.check.trace.points import draw_cotangent
from fvjp.check.trace.subject import Subject


class BrokenRule(Exception):
    """The gradient cannot even be computed. That is a finding, not bad input."""

    def __init__(self, kind: Kind, message: str, rules: Sequence[jaxprs.Rule] = ()) -> None:
        super().__init__(message)
        self.kind, self.rules = kind, rules


class Traced(NamedTuple):
    arguments: Arguments
    subject: Subject
    results: Leaves


def trace(
    f: Callable[..., Any], args: Sequence[Any], options: Options, symmetric: Collection[int] = ()
) -> Traced:
    """Trace as many leaves as `f` allows: it may need its scalars or its indices to be known."""
    failure: Exception | None = None
    traced: Traced | None = None
    for arguments in ways_to_trace(f, args, symmetric):
        if not any(x.size for x in arguments.inputs):
            if failure is None:
                raise NoGradient(f"{name_of(f)} has no float argument, so no gradient to compare")
            continue
        try:
            own, results = arguments.trace(f)
        except Exception as error:
            failure = failure if traced else error
            continue
        if not any(aval.size for aval in own.out_avals):
            raise NoGradient(f"{name_of(f)} has no float result, so no gradient to compare")
        traced = Traced(arguments, _subject(f, arguments, own, options), results)
        try:
            _ = traced.subject.own_gradient
        except Exception as error:
            failure = error
        else:
            return traced
    assert failure is not None
    if traced is None:
        raise raised_on_example(f, failure) from failure
    message = f"Differentiating it raises {describe(failure)}"
    raise BrokenRule(Kind.RAISES, message, _raising(traced.subject)) from failure


def ways_to_trace(
    f: Callable[..., Any], args: Sequence[Any], symmetric: Collection[int] = ()
) -> Iterator[Arguments]:
    """With every leaf traced, then with ever fewer."""
    tried: list[Any] = []
    for scalars, arrays in ((True, True), (False, True), (False, False)):
        arguments = Arguments(f, args, scalars, arrays, symmetric)
        if (arguments.is_input, arguments.is_fixed) not in tried:
            tried.append((arguments.is_input, arguments.is_fixed))
            yield arguments


def raised_on_example(f: Callable[..., Any], error: Exception) -> ValueError:
    where = "on the example inputs (it is traced, as under jax.jit)"
    return ValueError(f"{name_of(f)} raised {where}: {describe(error)}")


def _subject(
    f: Callable[..., Any], arguments: Arguments, own: ClosedJaxpr, options: Options
) -> Subject:
    count, fine = len(arguments.inputs), own
    if any(map(is_half, arguments.inputs)):
        try:
            fine = arguments.trace(f, arguments.types(at_least_float32=True))[0]
            with_gradient(fine, count)
        except Exception:  # It takes half precision only.
            fine = own
    surrogate = None
    if options.reference:
        surrogate = strip(arguments.trace(options.reference, arguments.types(fine is not own))[0])
        shapes = [[aval.shape for aval in jaxpr.out_avals] for jaxpr in (own, surrogate)]
        if shapes[0] != shapes[1]:
            raise ValueError(f"reference returns shapes {shapes[1]}, but {name_of(f)} {shapes[0]}")
    return Subject(own, fine, count, trusted=options.trust, surrogate=surrogate)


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
    by_differences = subject.plain_jaxpr is None or (
        subject.is_own_reference and not subject.declares
    )
    surrogate = None if by_differences else gradient(subject.reference)
    higher = Subject(
        own, fine, subject.count, surrogate=surrogate, order=subject.order + 1, rules=subject.rules
    )
    try:
        _ = higher.own_gradient
    except Exception as error:
        message = f"Differentiating its gradient raises {describe(error)}"
        raise BrokenRule(Kind.RAISES, message, subject.rules[: len(subject.rules) == 1]) from error
    return higher
