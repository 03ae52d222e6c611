"""The transformations under which the rules are tried."""

from collections.abc import Callable, Iterator
from functools import partial
from itertools import islice
from typing import NamedTuple

from fvjp._jax import is_key, jaxprs
from fvjp.check.judge.modes import Batch, ForwardMode
from fvjp.check.judge.verdict import Verdict
from fvjp.check.search.probes import FIRST_FEW
from fvjp.check.search.shapes import unused_size
from fvjp.check.survey.case import Case
from fvjp.check.trace.points import EXAMPLE


class Transformation(NamedTuple):
    name: str
    verdicts: Callable[[], Iterator[tuple[str, Verdict]]]
    """Each with the kind of input that it is on. Raises whatever a rule raises."""


def transformations(case: Case) -> Iterator[Transformation]:
    subject, arguments = case.subject, case.arguments
    if "custom_vjp_call" not in jaxprs.primitive_names(subject.own):  # Which has no forward mode.
        yield Transformation("in forward mode", partial(_in_forward_mode, case))
    owners = arguments.leaves.owners
    arrays = [i for i, is_setting in enumerate(arguments.settings) if not is_setting]
    first = arguments.leaves.names[arrays[0]]

    def axes(chosen: list[int], last: bool = False) -> list[int | None]:
        floats = zip(owners, subject.inputs.shapes)
        fixed = [0 if chosen == arrays and not is_key(x) else None for x in arguments.fixed]
        return [*(last * len(shape) if i in chosen else None for i, shape in floats), *fixed]

    batchings = {"under jax.vmap": axes(arrays)}
    if jaxprs.may_batch_by_hand(subject.own) or jaxprs.may_batch_by_hand(subject.own_gradient):
        batchings["under jax.vmap of the backward, as in jax.jacrev"] = axes([])
        batchings["under jax.vmap over a last axis"] = axes(arrays, last=True)
        if len(arrays) > 1:
            batchings[f"under jax.vmap over {first} alone"] = axes(arrays[:1])
            batchings[f"under jax.vmap over all but {first}"] = axes(arrays[1:])
    for name, each in batchings.items():
        yield Transformation(name, partial(_in_a_batch, case, each))


def _in_forward_mode(case: Case) -> Iterator[tuple[str, Verdict]]:
    owners = case.arguments.leaves.owners
    groups = [
        [i for i, owner in enumerate(owners) if owner == leaf] for leaf in dict.fromkeys(owners)
    ]
    mode = ForwardMode(case.judge, groups if len(groups) <= FIRST_FEW else [range(len(owners))])
    yield EXAMPLE, mode.judge(case.example)
    for probe in case.search.infinities():
        yield probe.name, mode.judge(probe.point)


def _in_a_batch(case: Case, axes: list[int | None]) -> Iterator[tuple[str, Verdict]]:
    size = unused_size(case.subject.inputs.shapes)
    others = [probe.point for probe in islice(case.search.neighbours(), size - 1)]
    yield EXAMPLE, Batch(case.judge, axes, size).judge([*others, case.example])
