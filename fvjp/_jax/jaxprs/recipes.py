"""Finds what a backward pass keeps although it follows, entry by entry, from what else is kept.

A norm's result follows from its input and statistics, and an activation's from its input. Rules
cannot know that, since each saves its operands without seeing what made them.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cache
from typing import Any

import jax
import numpy as np
from jax import Array
from jax.extend.core import ClosedJaxpr, JaxprEqn, Literal

from fvjp._jax.jaxprs.interpreter import Interpreter, as_written, bind
from fvjp._jax.jaxprs.passes import (
    called_by,
    entrywise_steps,
    forward_length,
    is_entrywise,
    is_plain,
    variables,
)
from fvjp._jax.jaxprs.sharing import sharing
from fvjp._jax.tracing import is_float

_MOST_STEPS = 128
"""Primitives in a recipe. With more, computing takes longer than reading the sources."""
_MOST_SOURCES = 2
"""Large arrays that a recipe reads: a branch and its residual, or a gate and what it gates."""
_SMALL_SHARE = 8
"""An operand with this many times fewer entries than the result may be kept for its sake."""
_SPARED_SHARE = 1 / 10
"""Of the entries that could be computed again, the most that are kept for being in small arrays."""

Recall = Callable[..., tuple[Array, Any]]
"""`recall(kept, cotangent, operands, **static)`: the array and the cotangent to go on with."""


@dataclass(eq=False)
class _Value:
    """A result of `eqn`, or without one an input or a `constant`."""

    aval: Any
    eqn: Any = None
    args: Sequence["_Value"] = ()
    place: int = 0
    constant: Any = None
    var: Any = None
    """The outermost program's variable for it, if there is one."""


class _Graph(Interpreter):
    """Follows values into calls. One that is entrywise stays whole, and so keeps its body."""

    def __init__(self) -> None:
        self.steps = cache(entrywise_steps)

    def constant(self, value: Any) -> _Value:
        return _Value(jax.typeof(value), constant=value)

    def equation(self, eqn: JaxprEqn, args: list[Any]) -> Sequence[Any]:
        inner = called_by(eqn, args)
        if inner and (eqn.primitive.name == "jit" or self.steps(eqn) > _MOST_STEPS):
            return self.run(inner[0], *inner[1])
        return [_Value(var.aval, eqn, args, place) for place, var in enumerate(eqn.outvars)]


@dataclass
class _Recipe:
    result: _Value
    operands: list[_Value] = field(default_factory=list)
    between: list[_Value] = field(default_factory=list)
    """In the order in which they are computed."""

    @property
    def skips_an_array(self) -> bool:
        """Whether it stands for more than one of the program's own passes."""
        return any(x.var and x.aval.size == self.result.aval.size for x in self.between[:-1])

    def evaluate(self, *arrays: Array) -> list[Array]:
        known: dict[_Value, Any] = dict(zip(self.operands, arrays))
        for value in self.between:
            args = [known.get(x, x.constant) for x in value.args]
            known[value] = bind(value.eqn, args, value.eqn.params)[value.place]
        return [known[self.result]]


def _recipe(result: _Value, kept: set[_Value], graph: _Graph) -> _Recipe | None:
    recipe, steps = _Recipe(result), 0.0

    def is_small(value: _Value) -> bool:
        return value.aval.size * _SMALL_SHARE <= result.aval.size

    def reach(value: _Value) -> bool:
        nonlocal steps
        if value.constant is not None or value in recipe.operands or value in recipe.between:
            return True
        if value is not result and value.var and (value in kept or is_small(value)):
            recipe.operands.append(value)
            return True
        steps += graph.steps(value.eqn) if value.eqn else np.inf
        if steps > _MOST_STEPS or not all(map(reach, value.args)):
            return False
        recipe.between.append(value)
        return True

    if not reach(result) or not steps:
        return None
    sources = [x for x in recipe.operands if not is_small(x) and is_float(x.aval)]
    return recipe if 0 < len(sources) <= _MOST_SOURCES else None


def _recipes(jaxpr: Any, boundary: int, least_size: int) -> dict[Any, _Recipe]:
    """For variables that the equations before `boundary` hand to the others."""
    forward, inputs = jaxpr.eqns[:boundary], [*jaxpr.constvars, *jaxpr.invars]
    results = [var for eqn in forward for var in eqn.outvars]
    if not all(is_plain(var.aval) for var in (*inputs, *results)):
        return {}
    read = {var for eqn in jaxpr.eqns[boundary:] for var in variables(eqn.invars)}
    large = [var for var in results if var in read and var.aval.size >= least_size]
    if not large:
        return {}
    graph, values = _Graph(), {var: _Value(var.aval, var=var) for var in inputs}
    for eqn in forward:
        args = [graph.literal(v) if isinstance(v, Literal) else values[v] for v in eqn.invars]
        for var, value in zip(eqn.outvars, graph.equation(eqn, args)):
            values[var], value.var = value, value.var or var
    kept, recipes = {values[var] for var in large}, {}
    for var in large:
        if recipe := _recipe(values[var], kept, graph):
            recipes[var] = recipe
            kept.discard(values[var])
    return recipes


def _least_stored(recipes: dict[Any, _Recipe]) -> int:
    """The size down to which arrays give most of the gain. Each small one costs a kernel too."""
    sizes = np.sort([0, *(result.aval.size for result in {r.result for r in recipes.values()})])
    return sizes[np.searchsorted(sizes.cumsum(), sizes.sum() * _SPARED_SHARE)]


def run_recalling(closed: ClosedJaxpr, values: int, recall: Recall, least_size: int) -> list[Any]:
    """The results of a program whose first `values` results are those of its forward pass.

    Each kept array of `least_size` entries or more that has a recipe goes through `recall`.
    """
    jaxpr, recall = closed.jaxpr, sharing(recall)
    boundary = forward_length(jaxpr, values)
    recipes = _recipes(jaxpr, boundary, least_size)
    known, least = dict(zip(jaxpr.constvars, closed.consts)), _least_stored(recipes)
    makers = {var: eqn for eqn in jaxpr.eqns[boundary:] for var in eqn.outvars}
    at_hand: dict[_Value, Array] = {}

    def read(atom: Any) -> Any:
        return atom.val if isinstance(atom, Literal) else known[atom]

    def by_recipe(recipe: _Recipe, kept: Any, g: Array | None, use: str) -> tuple[Array, Any]:
        given = [known[x.var] for x in recipe.operands]
        return recall(kept, g, given, jaxpr=jax.make_jaxpr(recipe.evaluate)(*given), use=use)

    def recalled(var: Any, reader: JaxprEqn) -> Any:
        recipe = recipes[var]
        cotangents = [v for v in variables(reader.invars) if v in makers and is_float(v.aval)]
        g = max(cotangents, key=lambda v: v.aval.size, default=None)
        # An entrywise reader gets a copy of its own, which XLA fuses into it and never stores.
        # That would have a cotangent stored, though, which XLA could have fused too.
        wants_own = g and is_entrywise(reader) and not is_entrywise(makers[g])
        if not (wants_own or (g and recipe.result not in at_hand and var.aval.size >= least)):
            return at_hand.setdefault(recipe.result, known[var])
        use = "stored" if not wants_own else "again" if recipe.result in at_hand else "fused"
        copy, known[g] = by_recipe(recipe, at_hand.get(recipe.result, known[var]), known[g], use)
        if not wants_own:
            at_hand[recipe.result] = copy
        return copy

    for i, eqn in enumerate(jaxpr.eqns):
        with as_written(eqn):
            kept = variables(eqn.invars) if i >= boundary else []
            again = {id(var): recalled(var, eqn) for var in kept if var in recipes}
            args = [again.get(id(atom), read(atom)) for atom in eqn.invars]
            known.update(zip(eqn.outvars, bind(eqn, args, eqn.params)))
            for var in eqn.outvars:
                if var in recipes and is_entrywise(eqn) and recipes[var].skips_an_array:
                    known[var], _ = by_recipe(recipes[var], known[var], None, "first")
    return [*map(read, jaxpr.outvars)]
