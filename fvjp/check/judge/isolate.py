"""Each rule of a larger function on its own, with the inputs that it gets there."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import jax
import numpy as np

from fvjp._jax import is_differentiable, pick
from fvjp._jax.jaxprs import Rule, Site, Tap, calls_in
from fvjp.check.trace.arguments import from_parts, is_complex, to_parts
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
        self._may_be_inexact = any(
            call.is_inexact for call in calls_in(subject.own, into_rules=False)
        )

    def calls(self, point: Point) -> Iterator[Isolated]:
        for site, operands in self._operands(point):
            chosen, others = (pick(operands, [a == b for a in site.active]) for b in (True, False))
            if subject := self._isolate(site, chosen, others):
                yield Isolated(site.rule, subject, join(to_parts(chosen)), others)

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
        inputs = self._subject.inputs.arrays(point.x)
        try:
            jax.block_until_ready(self._tapped(inputs, [*point.fixed]))
            jax.effects_barrier()
        except (RuntimeError, ValueError):  # A guard in the function refuses this point.
            return
        for site, records in self._seen.items():
            if site.rule.name not in self._subject.trusted and any(site.active):
                for operands in records[:: -(-len(records) // CALLS_PER_SITE)]:
                    yield site, operands

    def _isolate(self, site: Site, chosen: list[Any], others: list[Any]) -> Subject | None:
        if site.key not in self._alone:
            pairs, parts = [*map(is_complex, chosen)], to_parts(chosen)

            def alone(*args: Any) -> list[Any]:
                floats = from_parts(args[: len(parts)], pairs, jax.lax.complex)
                return to_parts(filter(is_differentiable, site(floats, args[len(parts) :])))

            types = [jax.ShapeDtypeStruct(x.shape, x.dtype) for x in (*parts, *others)]
            jaxpr, trusted = jax.make_jaxpr(alone)(*types), self._subject.trusted
            empty = not any(aval.size for aval in jaxpr.out_avals)
            subject = None if empty else Subject(jaxpr, jaxpr, len(parts), trusted=trusted)
            self._alone[site.key] = subject
        return self._alone[site.key]
