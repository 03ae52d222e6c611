"""`compare` and `assert_gradients`."""

import timeit
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from typing import Any

import jax
import numpy as np

from fvjp._jax import ClosedJaxpr, jaxpr_as_fun
from fvjp._jax.jaxprs import saved_bytes, strip, with_gradient
from fvjp.check.report.records import Finding, Status
from fvjp.check.report.report import Report
from fvjp.check.survey.case import Case
from fvjp.check.survey.survey import Survey
from fvjp.check.trace.arguments import name_of, parameter_names
from fvjp.check.trace.kinds import Kind
from fvjp.check.trace.options import Domain, Options
from fvjp.check.trace.tracing import BrokenRule, derivative_of, trace


def compare(
    f: Callable[..., Any],
    *args: Any,
    against: Callable[..., Any] | None = None,
    reference: Callable[..., Any] | None = None,
    trust: Collection[str] = (),
    domain: Domain | None = None,
    search: bool = True,
    order: int = 1,
    rtol: float = 1e-4,
    seed: int = 0,
    time: bool = False,
) -> Report:
    """Check the hand-written rules in `f` against plain `jax.grad` of the same forward.

    `f` is any JAX function of pytrees, and `args` an example of its inputs. Every float leaf is
    differentiated, on the example and on zeros, ties, thresholds and extremes of its shapes. At a
    kink any valid subgradient passes. A rule that raises is a fault in the report.

    Args:
        against: a PyTorch function of the same arguments. Its values and gradients are then the
            reference, and its conventions at ties too.
        reference: a JAX function whose gradient `f` has on purpose, in place of its own.
        trust: the names of rules to take as they are, such as a straight-through estimator.
        domain: an open interval `(low, high)` that the search stays in, or a dict from an
            argument's name or position to one.
        search: whether to try other inputs than the example.
        order: check derivatives up to this order.
        rtol: the relative error of a formula that counts as a fault, beyond rounding.
        seed: for the searched inputs and cotangents.
        time: also time a forward and backward pass of each side.

    Raises:
        TypeError: `f` has no float argument or no float result.
        ValueError: `f` raises on the example.
    """
    if not callable(f):
        raise TypeError(f"compare takes a function and then its arguments, not {type(f).__name__}")
    if not isinstance(order, int) or order < 1:
        raise ValueError(f"order must be a positive integer, not {order!r}")
    if not 0 < rtol < 1:
        raise ValueError(f"rtol must be between 0 and 1, not {rtol}")
    if against and (reference or trust or order > 1):
        raise ValueError("against cannot be combined with reference, trust or order")
    trust = [trust] if isinstance(trust, str) else trust
    options = Options(against, reference, trust, domain, search, rtol, seed)
    with _tolerating_nans():
        try:
            return _compare(f, args, options, order, time)
        except BrokenRule as broken:
            finding = Finding(broken.kind, str(broken), list(broken.rules))
            return Report(name_of(f), parameter_names(f, len(args)), "none", [finding])


def assert_gradients(f: Callable[..., Any], *args: Any, **options: Any) -> None:
    """Raise an `AssertionError` that holds the report, unless `compare` finds no fault."""
    __tracebackhide__ = True
    report = compare(f, *args, **options)
    if not report.ok:
        raise AssertionError(str(report))


@contextmanager
def _tolerating_nans() -> Iterator[None]:
    """The search leaves the function's domain on purpose."""
    with np.errstate(all="ignore"), jax.debug_nans(False), jax.debug_infs(False):
        yield


def _compare(
    f: Callable[..., Any], args: tuple[Any, ...], options: Options, order: int, time: bool
) -> Report:
    arguments, subject = trace(f, args, options)
    surveys = [Survey(f, Case(arguments, subject, options))]
    while len(surveys) < order and not surveys[-1].findings:
        higher = derivative_of(surveys[-1].case.subject, options.seed)
        surveys.append(Survey(f, Case(arguments, higher, options)))
    first, findings = surveys[0], list(surveys[-1].findings)
    shown = surveys[-1] if findings else first
    if not findings and not all(survey.is_conclusive for survey in surveys):
        message = "At no point tried were the function and its true derivative finite and known."
        findings.append(Finding(Kind.UNCHECKED, message))

    sides = {"rules": subject.own}
    if subject.plain_jaxpr is not None and subject.surrogate is None:
        sides["autodiff"] = strip(subject.own, subject.trusted)
    return Report(
        name_of(f),
        arguments.parameters,
        _reference_name(first.case),
        findings,
        subject.rules,
        shown.rows,
        _notes(first, len(surveys)),
        sum(survey.points for survey in surveys),
        [name for survey in surveys for name in survey.skipped],
        {side: saved_bytes(jaxpr, subject.count) for side, jaxpr in sides.items()},
        {side: _seconds(jaxpr, first.case) for side, jaxpr in sides.items() if time},
        shown.section,
    )


def _reference_name(case: Case) -> str:
    if case.options.against:
        return "PyTorch"
    if case.judge.by_differences:
        return "finite differences, since autodiff cannot follow the forward"
    of = name_of(case.options.reference) if case.options.reference else "the forward"
    return f"jax.grad, of {of} without custom rules, in float64"


def _notes(survey: Survey, order: int) -> list[str]:
    options, verdicts = survey.case.options, {row.verdict for row in survey.rows}
    notes = {
        "The function holds no custom rule.": not survey.case.subject.rules and not options.against,
        f"Taken on trust: {', '.join(options.trust)}.": options.trust,
        f"Checked up to order {order}.": order > 1,
        "Only the example was tried.": not options.search,
        "The example itself could not be judged.": "the example" in survey.skipped,
        "convention: the sides differ only on a kink, where the rule's choice is valid.": (
            Status.CONVENTION in verdicts
        ),
        "setting: a Python float that the rules give no gradient.": Status.SETTING in verdicts,
    }
    return [*(note for note, applies in notes.items() if applies), *survey.remarks.values()]


def _seconds(jaxpr: ClosedJaxpr, case: Case) -> float:
    """The best time of a compiled forward and backward pass on the example."""
    run = jax.jit(jaxpr_as_fun(with_gradient(jaxpr, case.subject.count)))
    cotangents = jax.device_put(case.subject.outputs.arrays(case.example.cotangent))
    args = [*case.arguments.inputs, *case.arguments.fixed, *cotangents]
    return min(timeit.repeat(lambda: jax.block_until_ready(run(*args)), number=1, repeat=12))
