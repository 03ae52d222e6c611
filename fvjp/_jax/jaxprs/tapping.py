"""The rules that a function calls, with the operands that they get."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import jax
from jax.custom_derivatives import SymbolicZero
from jax.extend.core import ClosedJaxpr, JaxprEqn

from fvjp._jax.jaxprs.interpreter import Interpreter, bind
from fvjp._jax.jaxprs.reading import Rule, avals, call_of, rule_of
from fvjp._jax.tracing import fill, is_float, pick


class Site:
    """One place where a rule is called, and which of its operands need a gradient there."""

    def __init__(self, eqn: JaxprEqn, rule: Rule, active: tuple[bool, ...]) -> None:
        self._eqn, self.rule, self.active = eqn, rule, active
        self.call = call_of(eqn)
        self.key = id(self.call or eqn), active
        """Shared by the layers that call an fvjp op alike."""

    def alone(self) -> ClosedJaxpr:
        """The rule as a function from the active operands, then the others, to its floats."""
        eqn, active = self._eqn, self.active
        idle = [not chosen for chosen in active]

        def call(*args: Any) -> list[Any]:
            inputs = fill(fill([None] * len(args), active, args), idle, args[sum(active) :])
            return [y for y in bind(eqn, inputs, eqn.params) if is_float(y)]

        plain = [jax.ShapeDtypeStruct(aval.shape, aval.dtype) for aval in avals(eqn.invars)]
        return jax.make_jaxpr(call)(*pick(plain, active), *pick(plain, idle))


class Tap(Interpreter):
    """Under differentiation, calls `record(site, *operands)` each time that a rule runs."""

    def __init__(self, record: Callable[..., None]) -> None:
        self.record = record

    def call(self, eqn: JaxprEqn, args: list[Any]) -> Sequence[Any]:
        if (rule := rule_of(eqn)) is None:
            return bind(eqn, args, eqn.params)
        watch = jax.custom_jvp(lambda *xs: xs)

        @partial(watch.defjvp, symbolic_zeros=True)
        def _(xs: tuple[Any, ...], tangents: tuple[Any, ...]) -> tuple[Any, Any]:
            active = tuple(
                is_float(x) and not isinstance(t, SymbolicZero) for x, t in zip(xs, tangents)
            )
            jax.debug.callback(partial(self.record, Site(eqn, rule, active)), *xs)
            return xs, tangents

        # Only the tap's effect is wanted. Its results would make every input look active.
        watch(*args)
        return bind(eqn, args, eqn.params)
