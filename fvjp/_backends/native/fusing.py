"""An optimizer's update as one loop for each parameter, written from the optimizer's own jaxpr.

XLA makes a pass for each result, and does not vectorize one over a convolution's filters.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cache
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from fvjp._backends.native.images.planes import as_they_lie
from fvjp._backends.native.runtime import (
    LANES,
    Buffer,
    Overwritten,
    Result,
    Task,
    native,
    tasks_for,
)
from fvjp._backends.native.terms import Deferring, Term, Writer, evaluated, function_of
from fvjp._jax import ClosedJaxpr

_LOOP = """
def update(task, operands, size):
    for vector in range(*share(task, blocks(size, LANES))):
        i = vector * LANES
        {statements}
"""


class _OverParameters(Deferring):
    def fits(self, eqn: Any) -> bool:
        result, operands = eqn.outvars[0].aval, [x.aval for x in eqn.invars]
        return (result.dtype == np.float32 and result.ndim > 0 and result.size > 0) and all(
            x.shape in ((), result.shape) and x.dtype in (np.float32, bool) for x in operands
        )


@dataclass
class _FlatWriter(Writer):
    places: dict[int, int] = field(default_factory=dict)
    """By an array's `id`, its place among the operands."""

    def loaded(self, x: Array, reader: Term | None) -> str:
        self.places[id(x)] = len(self.operands)
        return f"load({self.passed(jnp.ravel(x))}, i)"


@cache
def _loop_of(text: str) -> Any:
    return native()(function_of(text))


def _in_one_loop(
    terms: Sequence[Term], before: Sequence[Array | None], signals: Sequence[Array]
) -> list[Array]:
    """Each result overwrites the array that it is the successor of, if the loop reads that.

    The loop waits for the `signals`.
    """
    aval, writer = terms[0].aval, _FlatWriter()
    vectors = [*map(writer.vector, terms)]
    targets = []
    for vector, old in zip(vectors, before):
        if old is not None and old.dtype == aval.dtype and id(old) in writer.places:
            targets.append(writer.places[id(old)])
            writer.operands[targets[-1]] = Overwritten((aval.size,), old=old)
        else:
            targets.append(len(writer.operands))
            writer.operands.append(Result((aval.size,)))
        writer.statements.append(f"store(operands[{targets[-1]}], i, {vector})")
    loop = _loop_of(_LOOP.format(statements="; ".join(writer.statements)))
    tasks = tasks_for(aval.size, aval.size // LANES)
    found = loop(tuple(writer.operands), aval.size, tasks=tasks, after=signals)
    placed = dict(zip(sorted(targets), found))
    return [placed[target].reshape(aval.shape) for target in targets]


def evaluate_fused(
    state: Sequence[Array],
    captured: Sequence[Array],
    signals: Sequence[Array | None],
    *,
    jaxpr: Any,
    in_place: bool,
) -> list[Array]:
    results = _OverParameters().run(ClosedJaxpr(jaxpr, captured), *state)
    groups: list[tuple[set[int], list[int]]] = []
    for place, y in enumerate(results):
        if type(y) is Term:
            sources, places = set(y.sources), [place]
            for group in [group for group in groups if group[0] & y.sources]:
                groups.remove(group)
                sources, places = sources | group[0], group[1] + places
            groups.append((sources, places))
    before = dict(enumerate(state if in_place else ()))
    for _, places in groups:
        if len(places) > 1:
            awaited = jax.tree.leaves([signals[i] for i in places])
            found = _in_one_loop([results[i] for i in places], [*map(before.get, places)], awaited)
            for place, y in zip(places, found):
                results[place] = y
    return [*map(evaluated, results)]


@native()
def _signal(task: Task, signal: Buffer) -> None:
    signal[0] = 0


def signal_after(arrays: Sequence[Array]) -> Array:
    return _signal(Result((1,), np.int32), tasks=1, after=as_they_lie(arrays))[0]
