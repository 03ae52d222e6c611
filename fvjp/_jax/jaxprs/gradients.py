"""Reverse mode on a jaxpr whose first `count` inputs are differentiated."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import jax
from jax.extend.core import ClosedJaxpr, jaxpr_as_fun


def with_gradient(jaxpr: ClosedJaxpr, count: int) -> ClosedJaxpr:
    """From (floats, others) -> results, to (floats, others, cotangents) -> (results, gradients)."""
    arity = len(jaxpr.in_avals)

    def both(*args: Any) -> list[Any]:
        results, pullback = jax.vjp(partial(_call_with, jaxpr, args[count:arity]), *args[:count])
        return [*results, *pullback(list(args[arity:]))]

    return jax.make_jaxpr(both)(*jaxpr.in_avals, *jaxpr.out_avals)


def _call_with(jaxpr: ClosedJaxpr, fixed: Sequence[Any], *floats: Any) -> list[Any]:
    return list(jaxpr_as_fun(jaxpr)(*floats, *fixed))


def saved_bytes(jaxpr: ClosedJaxpr, count: int) -> int:
    """The size of what a forward pass keeps for the backward pass, inputs included."""

    def pullback(*args: Any) -> Any:
        return jax.vjp(lambda *xs: jaxpr_as_fun(jaxpr)(*xs, *args[count:]), *args[:count])[1]

    saved = jax.make_jaxpr(pullback)(*jaxpr.in_avals).jaxpr.outvars
    return sum(v.aval.size * v.aval.dtype.itemsize for v in {id(v): v for v in saved}.values())
