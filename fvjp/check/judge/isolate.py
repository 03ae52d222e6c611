"""Each rule of a larger function on its own, with the inputs that it gets there."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import jax
import numpy as np

from fvjp._jax import pick
from fvjp._jax.jaxprs import Rule, Site, Tap, has_inexact_rule
from fvjp.check.trace.points import Point, Vector, join
from fvjp.check.trace.subject import Subject

CALLS_PER_SITE = 8
"""How many of a loop's calls of one rule are looked at."""


class Isolated(NamedTuple):
    rule: Rule
    subject: Subject
    x: Vector
    fixed: list[Any]


class Isolator:
    def __init__(self, subject: Subject) -> None:
        self._subject = subject
        self._seen: dict[Site, list[tuple[Any, ...]]] = {}
        self._alone: dict[Any, Subject | None] = {}
        self._tapped = jax.jit(self._forward)
        self._may_be_inexact = has_inexact_rule(subject.own)

    def calls(self, point: Point) -> Iterator[Isolated]:
        for site, operands in self._operands(point):
            if subject := self._isolate(site):
                fixed = pick(operands, [not chosen for chosen in site.active])
                yield Isolated(site.rule, subject, join(pick(operands, site.active)), fixed)

    def inexact_on_purpose(self, point: Point) -> list[Rule]:
        """The rules that say that they depart from the derivative at this point."""
        found = (
            site.rule
            for site, operands in (self._operands(point) if self._may_be_inexact else ())
            if site.call and site.call.is_inexact and np.any(site.call.is_inexact(*operands))
        )
        return list(dict.fromkeys(found))

    def _forward(self, floats: list[Any], fixed: list[Any]) -> Any:
        tap = Tap(lambda site, *operands: self._seen.setdefault(site, []).append(operands))
        return jax.vjp(lambda *xs: tap.run(self._subject.own, *xs, *fixed), *floats)[0]

    def _operands(self, point: Point) -> Iterator[tuple[Site, tuple[Any, ...]]]:
        self._seen = {}
        jax.block_until_ready(self._tapped(self._subject.inputs.arrays(point.x), [*point.fixed]))
        jax.effects_barrier()
        for site, records in self._seen.items():
            if site.rule.name not in self._subject.trusted and any(site.active):
                for operands in records[:: -(-len(records) // CALLS_PER_SITE)]:
                    yield site, operands

    def _isolate(self, site: Site) -> Subject | None:
        if site.key not in self._alone:
            jaxpr, trusted = site.alone(), self._subject.trusted
            empty = not any(aval.size for aval in jaxpr.out_avals)
            subject = None if empty else Subject(jaxpr, jaxpr, sum(site.active), trusted=trusted)
            self._alone[site.key] = subject
        return self._alone[site.key]
