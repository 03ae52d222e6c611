"""From the user's function and example to a `Subject`."""

from collections.abc import Callable, Collection, Sequence
from typing import Any

import jax
import numpy as np

from fvjp._jax import ClosedJaxpr, jaxpr_as_fun, jaxprs
from fvjp._jax.jaxprs import strip, with_gradient
from fvjp.check.trace.arguments import Arguments, NoGradient, describe, name_of
from fvjp.check.trace.kinds import Kind
from fvjp.check.trace.options import Options
from fvjp.check.trace.points import draw_cotangent
from fvjp.check.trace.subject import Subject


class BrokenRule(Exception):
    """The gradient cannot even be computed. That is a finding, not bad input."""

    def __init__(self, kind: Kind, message: str, rules: Sequence[jaxprs.Rule] = ()) -> None:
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
    raise BrokenRule(Kind.RAISES, message, _raising(traced[1])) from failure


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
    higher = Subject(
        own, fine, subject.count, surrogate=surrogate, order=subject.order + 1, rules=subject.rules
    )
    try:
        _ = higher.own_gradient
    except Exception as error:
        message = f"Differentiating its gradient raises {describe(error)}"
        raise BrokenRule(Kind.RAISES, message, subject.rules[: len(subject.rules) == 1]) from error
    return higher
