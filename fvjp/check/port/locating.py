"""Finds the submodule at which a port parts from its original."""

import math
from collections.abc import Collection, Iterator, Sequence
from itertools import combinations
from typing import Any

import numpy as np

from fvjp._jax import ClosedJaxpr
from fvjp._jax.jaxprs import Step
from fvjp.check.port.lending import Lender
from fvjp.check.port.original import Original
from fvjp.check.port.recording import Input, Recording, Value, Visit
from fvjp.check.port.sketches import distance
from fvjp.check.port.steps import Candidate, PortRun, is_library
from fvjp.check.report.records import Difference
from fvjp.check.trace.kinds import Kind
from fvjp.check.trace.points import Vector

VALUE_JITTER, GRADIENT_JITTER = 1e-6, 1e-5
"""The larger also moves some units across their kinks, as rounding may."""
MARGIN = 4.0
"""Two arrays are equal within this many times what the jitter moves PyTorch's."""
NEAREST_AMONG = 32
DILUTION = 100.0
"""An error of up to this many tolerances may be lost in a later sum, which then proves nothing."""


def first_difference(
    original: Original, port: ClosedJaxpr, cotangents: Sequence[Any] | None, wrong: Collection[int]
) -> Difference | None:
    """Of the values, or given `cotangents` of the gradients, which differ for `wrong` arguments."""
    lender = Lender(original)
    if not lender.paths:
        return None
    exact = Recording(lender, 0, cotangents)
    jitter = VALUE_JITTER if cotangents is None else GRADIENT_JITTER
    disturbed = Recording(lender, jitter, cotangents)
    run = PortRun(port, [*original.arguments.inputs, *original.arguments.fixed], exact.values)
    pairing = Pairing(exact, disturbed, run)
    return pairing.first_value() if cotangents is None else pairing.last_gradient(cotangents, wrong)


class Pairing:
    """Each of the original's values, with the port's arrays that equal it."""

    def __init__(self, exact: Recording, disturbed: Recording, run: PortRun) -> None:
        self._recording, self._run = exact, run
        # A model that routes by its values may take another way when it is disturbed.
        pairs = zip(_holders(exact), _holders(disturbed))
        self._twins: dict[Any, Any] = {a: b for a, b in pairs if type(a) is type(b)}
        self._by_size: dict[int, list[Candidate]] = {}
        for candidate in run.candidates:
            self._by_size.setdefault(candidate.size, []).append(candidate)
        self._equals = {
            value: [
                c
                for c in self._alike(value)
                if distance(c.sketch, value.sketch) <= self._slack(value)
            ]
            for value in exact.values
        }
        self._taken = {c.place for equals in self._equals.values() for c in equals}

    def first_value(self) -> Difference | None:
        cleared = 0  # What an equal value is computed from is right, though the port may fuse it.
        for value in filter(self._equals.get, self._recording.values):
            cleared |= value.before
        for visit, has_ended in self._recording.events:
            if has_ended and visit.result and self._is_wrong(visit.result, cleared):
                given = next(
                    (i.value for i in visit.inputs if self._is_wrong(i.value, cleared)), None
                )
                # An input that is wrong already was made by the caller's own code.
                blamed = visit.parent if given and visit.parent and visit.parent.path else visit
                nearest, share = self._nearest(given or visit.result)
                return _difference(blamed, Kind.VALUE, nearest.step if nearest else None, share)
        return None

    def _is_wrong(self, value: Value, cleared: int) -> bool:
        if self._equals[value] or self._is_among_constants(value):
            return False
        if not cleared >> self._recording.values.index(value) & 1:
            return True
        share = self._nearest(value)[1]
        return share is not None and share < min(
            DILUTION * self._slack(value) / _norm(value.sketch), 1e-2
        )

    def _nearest(self, value: Value) -> tuple[Candidate | None, float | None]:
        """Among the port's arrays that follow those it is computed from, and how far off it is."""
        values, size = self._recording.values, _norm(value.sketch)
        earlier = (self._equals[v] for i, v in enumerate(values) if value.before >> i & 1)
        start = max((equals[0].place for equals in earlier if equals), default=(0, 0))
        free = [c for c in self._alike(value) if c.place not in self._taken and c.step]
        following = [c for c in free if c.place > start][:NEAREST_AMONG] or free
        if not following or not size:
            return None, None

        def unlikeness(candidate: Candidate) -> float:
            """The angle decides, or an array of nearly nothing would be near to everything."""
            own = _norm(candidate.sketch) + 1e-300
            return 1e-2 * abs(math.log(own / size)) - candidate.sketch @ value.sketch / (own * size)

        best = min(following, key=unlikeness)
        return best, distance(best.sketch, value.sketch) / size

    def last_gradient(self, cotangents: Sequence[Any], wrong: Collection[int]) -> Difference | None:
        wanted = list(dict.fromkeys(c for equals in self._equals.values() for c in equals))
        pulled = dict(zip(wanted, self._run.pull_back(cotangents, wanted))) if wanted else {}

        def differs(holder: Value | Input) -> bool:
            value = holder if isinstance(holder, Value) else holder.value
            equals = [pulled[c] for c in self._equals[value]]
            if value.is_constant or not equals or (holder.gradient is None and holder is not value):
                return False
            want, twin = _or_zeros(holder.gradient, value), self._twins.get(holder, holder)
            slack = MARGIN * distance(
                want, _or_zeros(twin.gradient, value)
            ) + GRADIENT_JITTER * _norm(want)
            shares = (g for c in equals for g in _shares(c, value))
            return not any(distance(g, want) <= slack for g in shares)

        events = self._recording.events[::-1]
        for visit, has_ended in events:
            if has_ended and visit.result and differs(visit.result):
                # Its own backward has not run yet, so the fault is in its caller's code.
                uses = (step for c in self._equals[visit.result] for step, _ in pulled[c].uses)
                return _difference(visit.parent or visit, Kind.GRADIENT, next(uses, None))
            if not has_ended and any(differs(i.value) and differs(i) for i in visit.inputs):
                return _difference(visit, Kind.GRADIENT, self._step_of(visit))
        owner = next((visit for visit, _ in events if visit.weights & set(wrong)), None)
        return _difference(owner, Kind.GRADIENT, self._step_of(owner)) if owner else None

    def _alike(self, value: Value) -> list[Candidate]:
        return self._by_size.get(math.prod(value.shape), [])

    def _slack(self, value: Value) -> float:
        moved = distance(value.sketch, self._twins.get(value, value).sketch)
        return MARGIN * moved + max(value.eps, VALUE_JITTER) * _norm(value.sketch)

    def _is_among_constants(self, value: Value) -> bool:
        slack = max(1e-5, value.eps) * value.moments[1]
        return value.is_constant and any(
            distance(m, value.moments) <= slack for m in self._run.moments
        )

    def _step_of(self, visit: Visit) -> Step | None:
        equals = self._equals[visit.result] if visit.result else []
        return equals[0].step if equals else None


def _holders(recording: Recording) -> Iterator[Value | Input]:
    for visit, has_ended in recording.events:
        if has_ended:
            yield from filter(None, [visit.result])
        else:
            yield from (each for taken in visit.inputs for each in (taken, taken.value))


def _shares(candidate: Candidate, value: Value) -> Iterator[Vector]:
    """Its whole gradient, and what each run of its uses sends back, as one submodule's would."""
    yield _or_zeros(candidate.gradient, value)
    totals = np.cumsum([0 * value.sketch, *(g for _, g in candidate.uses)], axis=0)
    yield from (after - before for before, after in combinations(totals, 2))


def _or_zeros(gradient: Vector | None, value: Value) -> Vector:
    return np.zeros_like(value.sketch) if gradient is None else gradient


def _norm(sketch: Vector) -> float:
    return float(np.linalg.norm(sketch))


def _difference(
    visit: Visit, kind: Kind, step: Step | None, error: float | None = None
) -> Difference:
    op, source = (step.name, step.source(is_library)) if step else (None, None)
    return Difference(visit.path, visit.module, kind, op, source, error)
