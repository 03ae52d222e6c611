"""The rules that a function calls, with the operands that they get."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import jax
from jax.custom_derivatives import SymbolicZero
from jax.extend.core import JaxprEqn

from fvjp._jax.jaxprs.interpreter import Interpreter, bind
from fvjp._jax.jaxprs.reading import holds_floats
from fvjp._jax.jaxprs.rules import Rule, call_of, forward_of, is_foreign, opaque_rule_of, rule_of
from fvjp._jax.tracing import fill


class Site:
    """One place where a rule is called, and which of its operands need a gradient there."""

    def __init__(self, eqn: JaxprEqn, rule: Rule, active: tuple[bool, ...]) -> None:
        self._eqn, self.rule, self.active = eqn, rule, active
        self.call = call_of(eqn)
        self.key = id(self.call or eqn), active
        """Shared by the layers that call an fvjp op alike."""

    def __call__(self, chosen: Sequence[Any], others: Sequence[Any]) -> Sequence[Any]:
        """The rule's results, from its active operands and the others."""
        idle = [not is_active for is_active in self.active]
        operands = fill(fill(idle, self.active, chosen), idle, others)
        return bind(self._eqn, operands, self._eqn.params)


class Tap(Interpreter):
    """Under differentiation, calls `record(site, *operands)` each time that a rule runs."""

    def __init__(self, record: Callable[..., None]) -> None:
        self.record = record

    def call(self, eqn: JaxprEqn, args: list[Any]) -> Sequence[Any]:
        if rule := rule_of(eqn):
            self._watch(eqn, rule, args)
        elif not call_of(eqn):
            return self.run(forward_of(eqn), *args)
        return bind(eqn, args, eqn.params)

    def primitive(self, eqn: JaxprEqn, args: list[Any]) -> Sequence[Any]:
        # JAX's own, such as `cholesky`, are right only with the steps that JAX puts around them.
        if is_foreign(eqn) and (rule := opaque_rule_of(eqn)):
            self._watch(eqn, rule, args)
        return bind(eqn, args, eqn.params)

    def _watch(self, eqn: JaxprEqn, rule: Rule, args: list[Any]) -> None:
        watch = jax.custom_jvp(lambda *xs: xs)

        @partial(watch.defjvp, symbolic_zeros=True)
        def _(xs: tuple[Any, ...], tangents: tuple[Any, ...]) -> tuple[Any, Any]:
            active = tuple(
                holds_floats(x) and not isinstance(t, SymbolicZero) for x, t in zip(xs, tangents)
            )
            jax.debug.callback(partial(self.record, Site(eqn, rule, active)), *xs)
            return xs, tangents

        # Only the tap's effect is wanted. Its results would make every input look active.
        watch(*args)
