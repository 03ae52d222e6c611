"""A user's function as a static argument, with the arrays that it closes over as operands."""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, field
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.extend.core import Literal

from fvjp._jax.tracing import is_differentiable, pick


@dataclass(frozen=True)
class Converted:
    """A traced function. Two are equal if they compute the same, so they share compiled code."""

    jaxpr: Any = field(compare=False)
    structure: Hashable

    def __call__(self, x: Array, floats: Sequence[Array], others: Sequence[Array]) -> Array:
        sources = {True: iter(floats), False: iter(others)}
        avals = [var.aval for var in self.jaxpr.constvars]
        captured = [_as_traced(next(sources[is_differentiable(aval)]), aval) for aval in avals]

        def run(x: Array, *captured: Array) -> Array:
            return jax.core.eval_jaxpr(self.jaxpr, captured, x)[0]

        # An op's body has automatic axes, and the function was traced with the user's.
        shardings = [aval.sharding for aval in (self.jaxpr.invars[0].aval, *avals)]
        if axes := shardings[0].mesh.explicit_axes:
            specs = tuple(sharding.spec for sharding in shardings)
            return jax.sharding.explicit_axes(run, axes=axes, in_sharding=specs)(x, *captured)
        return run(x, *captured)


def _as_traced(x: Array, aval: Any) -> Array:
    """`x`, shared again by the devices of a `shard_map` if a rule has given each its own copy."""
    axes = tuple(jax.typeof(x).manual_axis_type.varying - aval.manual_axis_type.varying)
    if not axes:
        return x
    return lax.psum(jnp.where(lax.axis_index(axes) == 0, x, jnp.zeros_like(x)), axes).astype(
        x.dtype
    )


def closure_converted(
    function: Callable[[Array], Array], x: Array
) -> tuple[Converted, list[Array], list[Array]]:
    """`function` for arguments like `x`, the differentiable arrays it captures, and the others.

    Unlike `jax.closure_convert` it traces on every call, so a variable that has changed is seen.
    """
    closed = jax.make_jaxpr(lambda x: function(x))(x)
    jaxpr = closed.jaxpr
    numbers = {var: i for i, var in enumerate([*jaxpr.constvars, *jaxpr.invars])}

    def operand(atom: Any) -> Hashable:
        is_literal = isinstance(atom, Literal)
        return atom.aval, np.asarray(atom.val).tobytes() if is_literal else numbers[atom]

    steps: list[Hashable] = [*map(operand, numbers)]
    for eqn in jaxpr.eqns:
        steps.append((eqn.primitive, *eqn.params.items(), *map(operand, eqn.invars)))
        numbers.update({var: len(numbers) + i for i, var in enumerate(eqn.outvars)})
    converted = Converted(jaxpr, (*steps, *map(operand, jaxpr.outvars)))
    floats = [is_differentiable(var.aval) for var in jaxpr.constvars]
    return converted, pick(closed.consts, floats), pick(closed.consts, [not f for f in floats])
