"""Finds chains: a call, and the entrywise equations whose results nothing else reads.

An activation's backward and then a norm's is one. A back end can take it in fewer passes.
"""

from collections import defaultdict
from collections.abc import Callable, Sequence
from functools import cache, partial
from typing import Any

import jax
from jax import Array
from jax.extend.core import ClosedJaxpr, JaxprEqn, Literal

from fvjp._jax.jaxprs.interpreter import as_written, bind
from fvjp._jax.jaxprs.passes import called_by, is_entrywise, is_plain, variables
from fvjp._jax.jaxprs.rules import call_of
from fvjp._jax.jaxprs.sharing import sharing
from fvjp._jax.primitive import Call

Evaluate = Callable[..., Sequence[Array]]
"""`evaluate(operands, jaxpr=, end=, spent=)`: the results of a chain that leads to the call `end`.

`spent` has the places of the operands that nothing else reads.
"""


def _run(eqns: Sequence[JaxprEqn], known: dict[Any, Any]) -> None:
    for eqn in eqns:
        with as_written(eqn):
            args = [x.val if isinstance(x, Literal) else known[x] for x in eqn.invars]
            known.update(zip(eqn.outvars, bind(eqn, args, eqn.params)))


def _results(eqns: Sequence[JaxprEqn], inputs: Sequence[Any], *arrays: Array) -> list[Array]:
    _run(eqns, known := dict(zip(inputs, arrays)))
    return [known[var] for var in eqns[-1].outvars]


def run_chained(
    closed: ClosedJaxpr, is_an_end: Callable[[Call], bool], evaluate: Evaluate, least_size: int
) -> list[Any]:
    """The results of a program, whose chains over `least_size` entries go through `evaluate`."""
    jaxpr, evaluate = closed.jaxpr, sharing(evaluate)

    @cache
    def end_among(program: ClosedJaxpr) -> Call | None:
        return next(filter(None, map(end_in, program.eqns)), None)

    def end_in(eqn: JaxprEqn) -> Call | None:
        if (call := call_of(eqn)) and is_an_end(call):
            return call
        return end_among(inner[0]) if (inner := called_by(eqn, eqn.invars)) else None

    # Each variable's readers, by the last equation of their chain. `None` is the program's caller.
    readers: dict[Any, set[int | None]] = defaultdict(set)
    readers.update({var: {None} for var in variables(jaxpr.outvars)})
    chains: dict[int, list[JaxprEqn]] = {}
    ends: dict[Any, Call] = {}
    for i, eqn in reversed([*enumerate(jaxpr.eqns)]):
        last, avals = i, [var.aval for var in eqn.outvars]
        if (
            all(map(is_plain, avals))
            and any(x.size >= least_size for x in avals)
            and not eqn.effects
        ):
            later = set().union(*(readers[var] for var in eqn.outvars))
            if end := end_in(eqn):
                ends[i] = end
            elif len(later) == 1 and later <= ends.keys() and is_entrywise(eqn):
                (last,) = later
        chains.setdefault(last, []).insert(0, eqn)
        for var in variables(eqn.invars):
            readers[var].add(last)

    known = dict(zip(jaxpr.constvars, closed.consts))
    makers = {var: eqn for eqn in jaxpr.eqns for var in eqn.outvars}
    for last, eqns in sorted(chains.items()):
        if len(eqns) == 1:
            _run(eqns, known)
            continue
        read = dict.fromkeys(var for eqn in eqns for var in variables(eqn.invars))
        inputs = [var for var in read if var in known]
        operands = [known[var] for var in inputs]
        # A sum's backward gives one array to both operands, under two names.
        own = [var for var in inputs if var in makers and not is_entrywise(makers[var])]
        spent = tuple(inputs.index(var) for var in own if readers[var] == {last})
        traced = jax.make_jaxpr(partial(_results, eqns, inputs))(*operands)
        with as_written(eqns[-1]):
            found = evaluate(operands, jaxpr=traced, end=ends[last], spent=spent)
        known.update(zip(eqns[-1].outvars, found))
    return [x.val if isinstance(x, Literal) else known[x] for x in jaxpr.outvars]
