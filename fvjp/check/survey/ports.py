"""The check of a port against its PyTorch original."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from fvjp._jax import ClosedJaxpr
from fvjp._jax.jaxprs import Rule
from fvjp.check.port.large import MOST_ENTRIES, compare_large, cotangents_for, entries_of
from fvjp.check.port.locating import first_difference
from fvjp.check.port.original import REFUSALS, Original
from fvjp.check.report.records import Difference, Finding, Status
from fvjp.check.report.report import Report
from fvjp.check.survey.summary import broken_report, surveyed
from fvjp.check.trace.arguments import Arguments, Leaves, NoGradient, describe, name_of
from fvjp.check.trace.kinds import Kind
from fvjp.check.trace.options import Options
from fvjp.check.trace.points import EXAMPLE
from fvjp.check.trace.tracing import BrokenRule, raised_on_example, ways_to_trace


def compare_port(
    f: Callable[..., Any], args: Sequence[Any], options: Options, time: bool
) -> Report:
    arguments, port, results = _trace_forward(f, args)
    try:
        if entries_of(port) > MOST_ENTRIES or not arguments.inputs:
            report = compare_large(Original(options.against, arguments), port, results, options)
        else:
            report, functions = surveyed(f, args, options, 1, time)
            if untrusted := [rule for rule in functions if rule.name not in options.trust]:
                report = _with_own_backward(report, f, args, options, untrusted)
    except BrokenRule as broken:
        report = broken_report(f, args, broken)
    if report.ok or report.findings[0].kind in (Kind.RAISES, Kind.UNCHECKED):
        return report
    finding = report.findings[0]
    shown = None if finding.inputs == EXAMPLE else finding.reproduction
    if shown and options.against is not None:
        arguments, port, _ = _trace_forward(partial(f, **shown.kwargs), shown.args)
        options = replace(options, against=partial(options.against, **shown.kwargs))
    try:
        return replace(report, first_difference=_locate(report, arguments, port, options))
    except (*REFUSALS, TypeError) as error:  # The verdict stands without it.
        note = f"The submodules could not be followed: {describe(error).splitlines()[0]}"
        return replace(report, notes=[*report.notes, note])


def _trace_forward(
    f: Callable[..., Any], args: Sequence[Any]
) -> tuple[Arguments, ClosedJaxpr, Leaves]:
    for arguments in ways_to_trace(f, args):
        try:
            port, results = arguments.trace(f)
        except Exception as error:
            failure = error
            continue
        if not results.names:
            raise NoGradient(f"{name_of(f)} has no float result, so no gradient to compare")
        return arguments, port, results
    raise raised_on_example(f, failure) from failure


def _locate(
    report: Report, arguments: Arguments, port: ClosedJaxpr, options: Options
) -> Difference | None:
    of_values = report.findings[0].kind in (Kind.VALUE, Kind.TYPE)
    cotangents = None if of_values else cotangents_for(port, options.seed)
    rows = zip(arguments.leaves.owners, report.arguments)
    wrong = {owner for owner, row in rows if row.verdict is Status.FAULT}
    return first_difference(Original(options.against, arguments), port, cotangents, wrong)


def _with_own_backward(
    report: Report,
    f: Callable[..., Any],
    args: Sequence[Any],
    options: Options,
    functions: list[Rule],
) -> Report:
    """The values agree, so the true gradient of the port is that of a `Function`'s forward too."""
    names = {rule.name for rule in report.rules}
    alone = replace(options, against=None, trust=[name for name in options.trust if name in names])
    if report.ok:
        own = surveyed(f, args, alone, 1, False)[0]
        if own.ok or own.findings[0].kind is Kind.UNCHECKED:
            return report
        note = "The port has the gradient that PyTorch has, and both are wrong."
        findings = [replace(finding, rules=functions) for finding in own.findings]
        return replace(own, findings=findings, notes=[note, *own.notes])

    def blamed(finding: Finding) -> Finding:
        shown = finding.reproduction
        if shown is None or finding.kind is not Kind.GRADIENT:
            return finding
        there = replace(alone, search=False, shapes=False, options=False)
        if not surveyed(partial(f, **shown.kwargs), shown.args, there, 1, False)[0].ok:
            return finding
        wrong = f"PyTorch's own gradient of {finding.argument} is wrong on {finding.inputs}."
        message = f"{wrong} The port's is right."
        return replace(finding, message=message, rules=functions, cause=None)

    return replace(report, findings=[*map(blamed, report.findings)])
