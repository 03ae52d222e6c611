"""Lets layers of one shape share what is traced and lowered for a jaxpr that each made anew."""

from collections.abc import Callable, Hashable
from functools import partial
from typing import Any

import jax
import numpy as np
from jax.extend.core import ClosedJaxpr, Literal


def _structure(closed: ClosedJaxpr) -> Hashable:
    """Equal for jaxprs that differ only in which objects their variables are."""
    jaxpr = closed.jaxpr
    made = [*jaxpr.constvars, *jaxpr.invars, *(var for eqn in jaxpr.eqns for var in eqn.outvars)]
    numbers = {var: number for number, var in enumerate(made)}

    def named(atoms: list[Any]) -> Hashable:
        return tuple(
            (x.aval, np.asarray(x.val).tobytes()) if isinstance(x, Literal) else numbers[x]
            for x in atoms
        )

    eqns = [(eqn.primitive, *eqn.params.items(), named(eqn.invars)) for eqn in jaxpr.eqns]
    return *map(id, closed.consts), *closed.in_avals, *eqns, named(jaxpr.outvars)


def sharing(function: Callable[..., Any]) -> Callable[..., Any]:
    """`function(*operands, jaxpr=..., **static)`, traced once for all equal arguments."""
    traced: dict[Hashable, Callable[..., Any]] = {}

    def shared(*operands: Any, jaxpr: ClosedJaxpr, **static: Hashable) -> Any:
        key = _structure(jaxpr), *static.items()
        if key not in traced:
            traced[key] = jax.jit(partial(function, jaxpr=jaxpr, **static), inline=True)
        return traced[key](*operands)

    return shared
