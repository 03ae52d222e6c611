"""Runs the surveys of a function, and makes the report of them."""

import timeit
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import jax

from fvjp._jax import ClosedJaxpr, jaxpr_as_fun
from fvjp._jax.jaxprs import Rule, cost_of, saved_bytes, strip, with_gradient
from fvjp.check.report.records import Finding, Status
from fvjp.check.report.report import Report
from fvjp.check.survey.budget import SECONDS_IF_SMALL, Clock, default_budget
from fvjp.check.survey.case import Case
from fvjp.check.survey.survey import Survey
from fvjp.check.trace.arguments import name_of, parameter_names
from fvjp.check.trace.kinds import Kind
from fvjp.check.trace.options import Options
from fvjp.check.trace.tracing import BrokenRule, derivative_of

MEANINGS = {
    Status.CONVENTION: "the sides differ only on a kink, where the rule's choice is valid",
    Status.ROUNDING: "the formula is right, and this much is lost to the example's dtype",
    Status.SETTING: "a Python float or a module's buffer, which gets no gradient",
}


def surveyed(
    f: Callable[..., Any], args: Sequence[Any], options: Options, order: int, time: bool
) -> tuple[Report, list[Rule]]:
    """Also the `torch.autograd.Function`s of the original, if there is one."""
    clock = Clock()
    case = Case.of(f, args, options)
    subject, names = case.subject, [rule.name for rule in (*case.subject.rules, *case.functions)]
    if unknown := sorted(set(options.trust) - set(names)):
        raise ValueError(f"trust names {unknown}, but the rules in {name_of(f)} are {names}")
    budget = options.budget or default_budget(cost_of(subject.rule_jaxpr))
    surveys = [Survey(case, clock, budget)]
    while len(surveys) < order and not surveys[-1].findings:
        clock, higher = Clock(), derivative_of(surveys[-1].case.subject, options.seed)
        traced = case.traced._replace(subject=higher, results=case.arguments.leaves)
        surveys.append(Survey(Case(traced, options), clock, budget))
    findings = list(surveys[-1].findings)
    shown = surveys[-1] if findings else surveys[0]
    if not findings and not all(survey.is_conclusive for survey in surveys):
        message = "At no point tried were the function and its true derivative finite and known."
        findings.append(Finding(Kind.UNCHECKED, message))

    sides = {"rules": subject.own}
    if (
        not subject.is_own_reference
        and subject.plain_jaxpr is not None
        and subject.surrogate is None
    ):
        sides["autodiff"] = strip(subject.own, subject.trusted)
    report = Report(
        name_of(f),
        case.arguments.parameters,
        _reference_name(case),
        findings,
        subject.rules,
        shown.table.rows,
        [*_notes(surveys), *_budget_notes(surveys, budget)],
        sum(survey.points for survey in surveys),
        [name for survey in surveys for name in survey.skipped],
        {side: saved_bytes(jaxpr, subject.count) for side, jaxpr in sides.items()},
        {side: _seconds(jaxpr, case) for side, jaxpr in sides.items() if time},
        variants=surveys[0].tried,
        budget=budget,
        results=shown.case.traced.results.names,
        _section=shown.table.section,
    )
    return report, case.functions


def broken_report(f: Callable[..., Any], args: Sequence[Any], broken: BrokenRule) -> Report:
    finding = Finding(broken.kind, str(broken), list(broken.rules))
    return Report(name_of(f), parameter_names(f, len(args)), "none", [finding])


def _reference_name(case: Case) -> str:
    if case.options.against is not None:
        return "PyTorch"
    if case.subject.is_own_reference:
        return "finite differences, since autodiff would be held to itself"
    if case.judge.by_differences:
        return "finite differences, since autodiff cannot follow the forward"
    of = name_of(case.options.reference) if case.options.reference else "the forward"
    return f"jax.grad, of {of} without custom rules, in float64"


def _notes(surveys: Sequence[Survey]) -> Iterator[str]:
    first = surveys[0]
    case, options, names = first.case, first.case.options, first.case.arguments.leaves.names
    if first.raised:
        (name, error), more = next(iter(first.raised.items())), len(first.raised) - 1
        others = f" (and {more} more)" if more else ""
        yield f"The forward accepts {name}{others}. {error.splitlines()[0]}"
    yield from first.remarks.values()
    kept = [
        f"{name} {each.name}" for name, held in zip(names, case.region.structures) for each in held
    ]
    if kept and options.search:
        listed = ", ".join(kept[:4]) + (" and more" if len(kept) > 4 else "")
        wrong = (
            " Without that the gradient is wrong."
            if case.wrong_without and not first.findings
            else ""
        )
        yield f"Kept as in the example: {listed}.{wrong}"
    for leaf in case.arguments.symmetric:
        yield f"It reads one triangle of {names[leaf]}, so the gradient's symmetric part is judged."
    statuses = {row.verdict for row in first.table.rows}
    notes = {
        "The function holds no custom rule.": not case.subject.rules and options.against is None,
        f"Taken on trust: {', '.join(options.trust)}.": options.trust,
        f"Checked up to order {len(surveys)}.": len(surveys) > 1,
        "Only the example was tried.": not options.search and not first.tried,
    } | {f"{status}: {meaning}.": status in statuses for status, meaning in MEANINGS.items()}
    yield from (note for note, applies in notes.items() if applies)


def _budget_notes(surveys: Sequence[Survey], budget: float) -> list[str]:
    if not all(survey.is_complete for survey in surveys):
        return [f"The search stopped at its budget of {budget:g} s. A larger `budget=` tries more."]
    is_large = surveys[0].case.options.budget is None and budget > SECONDS_IF_SMALL
    return [f"The search had a budget of {budget:g} s."] if is_large else []


def _seconds(jaxpr: ClosedJaxpr, case: Case) -> float:
    """The best time of a compiled forward and backward pass on the example."""
    run = jax.jit(jaxpr_as_fun(with_gradient(jaxpr, case.subject.count)))
    cotangents = jax.device_put(case.subject.outputs.arrays(case.example.cotangent))
    args = [*case.arguments.inputs, *case.arguments.fixed, *cotangents]
    return min(timeit.repeat(lambda: jax.block_until_ready(run(*args)), number=1, repeat=12))
