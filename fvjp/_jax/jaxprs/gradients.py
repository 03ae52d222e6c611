"""Derivatives and batches of a jaxpr whose first `count` inputs are differentiated."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import jax
from jax.extend.core import ClosedJaxpr, jaxpr_as_fun

from fvjp._jax.primitive import jvp_of


def with_gradient(jaxpr: ClosedJaxpr, count: int) -> ClosedJaxpr:
    """From (floats, others) -> results, to (floats, others, cotangents) -> (results, gradients)."""
    arity = len(jaxpr.in_avals)

    def both(*args: Any) -> list[Any]:
        results, pullback = jax.vjp(partial(_call_with, jaxpr, args[count:arity]), *args[:count])
        return [*results, *pullback(list(args[arity:]))]

    return jax.make_jaxpr(both)(*jaxpr.in_avals, *jaxpr.out_avals)


def _call_with(jaxpr: ClosedJaxpr, fixed: Sequence[Any], *floats: Any) -> list[Any]:
    return list(jaxpr_as_fun(jaxpr)(*floats, *fixed))


def with_tangents(jaxpr: ClosedJaxpr, groups: Sequence[Sequence[int]]) -> ClosedJaxpr:
    """From (inputs, tangents) to the results' tangents, for each group of inputs alone."""
    arity = len(jaxpr.in_avals)

    def pushed(*args: Any) -> list[Any]:
        found: list[Any] = []
        for group in groups:
            tangents = [args[arity + i] if i in group else None for i in range(arity)]
            found += jvp_of(jaxpr_as_fun(jaxpr), args[:arity], tangents)[1]
        return found

    return jax.make_jaxpr(pushed)(*jaxpr.in_avals, *jaxpr.in_avals[: sum(map(len, groups))])


def batched(jaxpr: ClosedJaxpr, axes: Sequence[int | None], size: int) -> ClosedJaxpr:
    def mapped(aval: Any, axis: int | None) -> Any:
        if axis is None:
            return aval
        return jax.ShapeDtypeStruct((*aval.shape[:axis], size, *aval.shape[axis:]), aval.dtype)

    function = jax.vmap(jaxpr_as_fun(jaxpr), tuple(axes))
    return jax.make_jaxpr(function)(*map(mapped, jaxpr.in_avals, axes))


def saved_bytes(jaxpr: ClosedJaxpr, count: int) -> int:
    """The size of what a forward pass keeps for the backward pass, inputs included."""

    def pullback(*args: Any) -> Any:
        return jax.vjp(lambda *xs: jaxpr_as_fun(jaxpr)(*xs, *args[count:]), *args[:count])[1]

    saved = jax.make_jaxpr(pullback)(*jaxpr.in_avals).jaxpr.outvars
    return sum(v.aval.size * v.aval.dtype.itemsize for v in {id(v): v for v in saved}.values())
