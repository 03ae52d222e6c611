"""Replays without the rules, and replays that are safe on any input."""

from collections.abc import Callable, Collection, Sequence
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.extend.core import ClosedJaxpr, JaxprEqn

from fvjp._jax.jaxprs.interpreter import Interpreter, bind
from fvjp._jax.jaxprs.reading import forward_of, rule_of
from fvjp._jax.primitive import call_p
from fvjp._jax.tracing import is_float


class Strip(Interpreter):
    """Replaces each rule by its forward, but for those named in `keep`.

    A `stop_gradient` inside a bare rule is dropped, since it is no part of the function's
    value. In the forward of an `fvjp.rule` it declares what the gradient is meant to be.
    """

    def __init__(self, keep: Collection[str] = (), *, in_bare_rule: bool = False) -> None:
        self.keep, self.in_bare_rule = keep, in_bare_rule

    def call(self, eqn: JaxprEqn, args: list[Any]) -> Sequence[Any]:
        rule = rule_of(eqn)
        if rule and rule.name in self.keep:
            return bind(eqn, args, eqn.params)
        inner = Strip(self.keep, in_bare_rule=eqn.primitive is not call_p)
        return inner.run(forward_of(eqn), *args)

    def primitive(self, eqn: JaxprEqn, args: list[Any]) -> Sequence[Any]:
        if self.in_bare_rule and eqn.primitive.name == "stop_gradient":
            return args
        return bind(eqn, args, eqn.params)


def strip(jaxpr: ClosedJaxpr, keep: Collection[str] = ()) -> ClosedJaxpr:
    return jax.make_jaxpr(partial(Strip(keep).run, jaxpr))(*jaxpr.in_avals)


class Bounded(Interpreter):
    """Ends a `while_loop` that a searched input would keep running for ever, with NaN."""

    def loop(self, go_on: Callable, step: Callable, carry: list[Any]) -> list[Any]:
        limit = int(np.clip(1e8 / max(1, sum(np.size(x) for x in carry)), 1e3, 1e5))
        count, carry = lax.while_loop(
            lambda state: go_on(state[1]) & (state[0] < limit),
            lambda state: (state[0] + 1, step(state[1])),
            (np.int32(0), carry),
        )
        return [jnp.where(count < limit, x, jnp.nan) if is_float(x) else x for x in carry]

    def call(self, eqn: JaxprEqn, args: list[Any]) -> Sequence[Any]:
        if eqn.primitive is call_p:  # Left whole, so that its back end's body is what runs.
            return bind(eqn, args, eqn.params)
        return self.run(forward_of(eqn), *args)


class OverflowAsNaN(Bounded):
    """Turns every overflow into NaN, so that one on the way shows in the result."""

    def primitive(self, eqn: JaxprEqn, args: list[Any]) -> Sequence[Any]:
        results = bind(eqn, args, eqn.params)
        return [jnp.where(jnp.isinf(y), jnp.nan, y) if is_float(y) else y for y in results]
