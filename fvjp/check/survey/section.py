"""The data of a report's figure."""

import jax
import numpy as np

from fvjp.check.judge.verdict import Verdict
from fvjp.check.report.records import Section
from fvjp.check.survey.case import Case
from fvjp.check.survey.shrink import program_of


def cut_section(
    case: Case, inputs: str, verdict: Verdict, leaf: int, index: tuple[int, ...]
) -> Section:
    subject, judge, point = case.subject, case.judge, verdict.point
    layout = subject.inputs
    offset = np.ravel_multi_index(index, layout.shapes[leaf]) if index else 0
    position = int(layout.starts[leaf] + offset)
    centre = point.x[position]
    positions = centre + (abs(centre) or 1.0) * np.linspace(-1.5, 1.5, 121)
    rule = program_of(case, verdict)
    got, want = [], []
    with np.errstate(all="ignore"), jax.debug_nans(False), jax.debug_infs(False):
        for value in positions:
            moved = point.at(np.where(np.arange(layout.size) == position, value, point.x))
            got.append(rule(moved).gradient[position])
            if judge.by_differences:
                zeros = np.zeros(layout.size)
                want.append(
                    judge.differences.entry(moved, zeros, position, judge.tolerance.floor(point))
                )
            else:
                want.append(judge.reference(moved).gradient[position])
        errors = layout.split(np.abs(verdict.got - verdict.want))[leaf]
        is_rounding = errors < layout.split(1e-3 * judge.tolerance.floor(point))[leaf]
        errors = np.where(is_rounding, 0, errors)
    if judge.by_differences:  # What they did not measure is not known to be an error.
        errors = np.where(
            np.isfinite(layout.split(verdict.got)[leaf]), np.nan_to_num(errors), np.nan
        )
    entry = case.arguments.names[leaf] + (str(list(index)) if index else "")
    return Section(entry, inputs, positions, np.array(got), np.array(want), errors, index)
