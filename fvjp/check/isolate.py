"""Each rule of a larger function on its own, with the inputs that it gets there."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np
from jax.custom_derivatives import SymbolicZero
from jax.extend.core import JaxprEqn

from fvjp._jax import fill, is_float, pick
from fvjp.check.jaxprs import Rule, avals, rule_of
from fvjp.check.rewrite import Interpreter, bind
from fvjp.check.subject import Point, Subject, Vector, join

CLAMPED, PACKAGE = "binary_cross_entropy", str(Path(__file__).parents[1])
CALLS_PER_SITE = 8
"""How many of a loop's calls of one rule are looked at."""


class Call(NamedTuple):
    rule: Rule
    subject: Subject
    x: Vector
    fixed: list[Any]
    operands: Sequence[Any]


def is_clamped_on_purpose(call: Call) -> bool:
    """Whether this is fvjp's `binary_cross_entropy`, where it follows PyTorch's floors."""
    if call.rule.name != CLAMPED or not call.rule.source.startswith(PACKAGE):
        return False
    probabilities = np.asarray(call.operands[0], np.float64)
    return bool((probabilities * (1 - probabilities) < 1e-12).any())


class Tap(Interpreter):
    """Under differentiation, reports each rule's inputs and which of them need a gradient."""

    def __init__(self, record: Callable[..., None]) -> None:
        self.record = record

    def call(self, eqn: JaxprEqn, args: list[Any]) -> Sequence[Any]:
        if rule_of(eqn) is None:
            return bind(eqn, args, eqn.params)
        watch = jax.custom_jvp(lambda *xs: xs)

        @partial(watch.defjvp, symbolic_zeros=True)
        def _(xs: tuple[Any, ...], tangents: tuple[Any, ...]) -> tuple[Any, Any]:
            active = tuple(
                is_float(x) and not isinstance(t, SymbolicZero) for x, t in zip(xs, tangents)
            )
            jax.debug.callback(partial(self.record, eqn, active), *xs)
            return xs, tangents

        # Only the tap's effect is wanted. Its results would make every input look active.
        watch(*args)
        return bind(eqn, args, eqn.params)


class Isolator:
    def __init__(self, subject: Subject) -> None:
        self.subject = subject
        self.seen: dict[tuple[int, tuple[bool, ...]], list[Any]] = {}
        self.alone: dict[Any, Subject | None] = {}
        self.forward = jax.jit(self._forward)

    def _forward(self, floats: list[Any], fixed: list[Any]) -> Any:
        tap = Tap(self._record)
        return jax.vjp(lambda *xs: tap.run(self.subject.own, *xs, *fixed), *floats)[0]

    def _record(self, eqn: JaxprEqn, active: tuple[bool, ...], *args: Any) -> None:
        self.seen.setdefault((id(eqn), active), []).append((eqn, args))

    def calls(self, point: Point) -> Iterator[Call]:
        self.seen = {}
        jax.block_until_ready(self.forward(self.subject.inputs.arrays(point.x), list(point.fixed)))
        jax.effects_barrier()
        for (_, active), records in self.seen.items():
            for eqn, args in records[:: -(-len(records) // CALLS_PER_SITE)]:
                rule = rule_of(eqn)
                if rule is None or rule.name in self.subject.trusted or not any(active):
                    continue
                if subject := self._subject(eqn, active):
                    fixed = pick(args, [not chosen for chosen in active])
                    yield Call(rule, subject, join(pick(args, active)), fixed, args)

    def _subject(self, eqn: JaxprEqn, active: tuple[bool, ...]) -> Subject | None:
        # An fvjp op is one object wherever it is called alike, so its layers share programs.
        key = (id(eqn.params.get("call", eqn)), active)
        if key not in self.alone:
            count, idle = sum(active), [not chosen for chosen in active]

            def alone(*args: Any) -> list[Any]:
                inputs = fill(fill([None] * len(args), active, args), idle, args[count:])
                return [y for y in bind(eqn, inputs, eqn.params) if is_float(y)]

            plain = [jax.ShapeDtypeStruct(aval.shape, aval.dtype) for aval in avals(eqn.invars)]
            jaxpr = jax.make_jaxpr(alone)(*pick(plain, active), *pick(plain, idle))
            empty = not any(np.prod(aval.shape) for aval in jaxpr.out_avals)
            subject = None if empty else Subject(jaxpr, jaxpr, count, trusted=self.subject.trusted)
            self.alone[key] = subject
        return self.alone[key]
