"""Replays without the rules, and replays that are safe on any input."""

from collections.abc import Callable, Collection, Sequence
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.extend.core import ClosedJaxpr, JaxprEqn

from fvjp._jax.jaxprs.interpreter import Interpreter, bind, replay
from fvjp._jax.jaxprs.reading import avals, equations
from fvjp._jax.jaxprs.rules import call_of, forward_of, is_foreign, rule_of
from fvjp._jax.primitive import Call, Flat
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
        is_bare = not call_of(eqn) and (rule is not None or self.in_bare_rule)
        inner = type(self)(self.keep, in_bare_rule=is_bare)
        return inner.run(forward_of(eqn), *args)

    def primitive(self, eqn: JaxprEqn, args: list[Any]) -> Sequence[Any]:
        if self.in_bare_rule and eqn.primitive.name == "stop_gradient":
            return args
        return bind(eqn, args, eqn.params)


def strip(jaxpr: ClosedJaxpr, keep: Collection[str] = ()) -> ClosedJaxpr:
    return replay(Strip(keep), jaxpr)


class Undeclared(Interpreter):
    """Drops what is declared to differ from the derivative: `stop_gradient`, and these rules."""

    def __init__(self, names: Collection[str]) -> None:
        self.names = names

    def call(self, eqn: JaxprEqn, args: list[Any]) -> Sequence[Any]:
        rule = rule_of(eqn)
        if rule and rule.name not in self.names:
            return bind(eqn, args, eqn.params)
        return self.run(forward_of(eqn), *args)

    def primitive(self, eqn: JaxprEqn, args: list[Any]) -> Sequence[Any]:
        return args if eqn.primitive.name == "stop_gradient" else bind(eqn, args, eqn.params)


class Expand(Strip):
    """Also replaces Pallas kernels and foreign primitives by plain JAX, where that can be."""

    def primitive(self, eqn: JaxprEqn, args: list[Any]) -> Sequence[Any]:
        plain = _plain_form(eqn) if _may_expand(eqn) else None
        return bind(eqn, args, eqn.params) if plain is None else self.run(plain, *args)


def expand(jaxpr: ClosedJaxpr) -> ClosedJaxpr:
    """A stripped jaxpr, with as many steps as can be in a form that runs in any dtype."""
    return replay(Expand(), jaxpr) if expands(jaxpr) else jaxpr


def expands(jaxpr: ClosedJaxpr) -> bool:
    return any(map(_may_expand, equations(jaxpr)))


def _may_expand(eqn: JaxprEqn) -> bool:
    return eqn.primitive.name == "pallas_call" or is_foreign(eqn)


def _plain_form(eqn: JaxprEqn) -> ClosedJaxpr | None:
    primitive, params, types = eqn.primitive, dict(eqn.params), avals(eqn.invars)
    if primitive.name == "pallas_call":
        from jax._src.pallas.hlo_interpreter import pallas_call_hlo_interpret

        function = pallas_call_hlo_interpret
        del params["interpret"]
    else:
        function = primitive.to_lojax if primitive.is_high(*types, **params) else primitive.impl
    try:
        plain = jax.make_jaxpr(partial(function, **params))(*types)
    except Exception:  # It needs concrete values, as NumPy code does.
        return None
    calls_itself = any(
        inner.primitive is primitive and avals(inner.invars) == types for inner in equations(plain)
    )
    return None if calls_itself else plain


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
        if call_of(eqn):  # Left whole, so that its back end's body is what runs.
            return bind(eqn, args, eqn.params)
        return self.run(forward_of(eqn), *args)


class Substitute(Bounded):
    """Runs `body_of(call)` in place of each fvjp call, or else the call's plain form."""

    def __init__(self, body_of: Callable[[Call], Flat | None]) -> None:
        self.body_of = body_of

    def call(self, eqn: JaxprEqn, args: list[Any]) -> Sequence[Any]:
        call = call_of(eqn)
        body = self.body_of(call) if call else None
        return body(*args) if body else self.run(forward_of(eqn), *args)


class KeepingNaN(Bounded):
    """Lets no `where` discard a NaN, so that one on the way shows in the result."""

    def primitive(self, eqn: JaxprEqn, args: list[Any]) -> Sequence[Any]:
        results = bind(eqn, args, eqn.params)
        if eqn.primitive.name == "select_n" and is_float(results[0]):
            return [jnp.where(jnp.isnan(jnp.stack(args[1:])).any(0), jnp.nan, results[0])]
        return results


class OverflowAsNaN(Bounded):
    """Turns every overflow into NaN, so that one on the way shows in the result."""

    def primitive(self, eqn: JaxprEqn, args: list[Any]) -> Sequence[Any]:
        results = bind(eqn, args, eqn.params)
        return [jnp.where(jnp.isinf(y), jnp.nan, y) if is_float(y) else y for y in results]
