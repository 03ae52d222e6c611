"""A step's recipes and chains, where their images lie channels last."""

from collections.abc import Sequence
from typing import Any

import jax
from jax import Array

from fvjp._backends.native.images.entrywise import Image, computed
from fvjp._backends.native.norms import bodies
from fvjp._backends.native.terms import Deferring, evaluated
from fvjp._core.kernel import KernelCall
from fvjp._jax import ClosedJaxpr
from fvjp._jax.jaxprs.passes import called_by
from fvjp._jax.jaxprs.rules import call_of


class _NoExpression(Exception):
    """A loop that took the rest would only add passes to XLA's."""


class _OverImages(Deferring):
    def __init__(self, image: Image) -> None:
        self.image = image

    def fits(self, eqn: Any) -> bool:
        atoms = [*eqn.outvars, *(eqn.invars if eqn.primitive.name == "reshape" else ())]
        return all(self.image.describes(x.aval.shape) for x in atoms)

    def other(self, eqn: Any, args: list[Any]) -> Sequence[Any]:
        if all(x.aval.size != self.image.size for x in (*eqn.invars, *eqn.outvars)):
            return super().other(eqn, args)
        if inner := called_by(eqn, args):
            return self.run(inner[0], *inner[1])
        raise _NoExpression


class _UpToANorm(_OverImages):
    def __init__(self, image: Image, end: KernelCall, spent: Sequence[Array]) -> None:
        super().__init__(image)
        self.end, self.spent = end, spent

    def other(self, eqn: Any, args: list[Any]) -> Sequence[Any]:
        call = call_of(eqn)
        if not isinstance(call, KernelCall) or (static := call.static) is None:
            return super().other(eqn, args)
        if call is self.end:
            g, *rest = call.arguments(args)
            rest = jax.tree.map(evaluated, rest)
            return bodies.standardize_backward(g, *rest, **static, spent=self.spent)
        if call.name == "recalled":
            _, g, operands = call.arguments(args)
            return jax.tree.leaves((self.run(static["jaxpr"], *operands), g))
        return super().other(eqn, args)


def from_recipe(
    kept: Array, g: Array | None, operands: Sequence[Array], recipe: ClosedJaxpr
) -> Any:
    """`kept`, computed in one loop that waits for `g`, if a loop can."""
    image = Image(len(kept), kept.shape[1], kept.shape[2:])
    try:
        (term,) = _OverImages(image).run(recipe, *operands)
    except _NoExpression:
        return None
    return computed(term, image, [] if g is None else [g])


def evaluate_chain(
    operands: Sequence[Array], *, jaxpr: ClosedJaxpr, end: KernelCall, spent: Sequence[int]
) -> Any:
    x, static = end.arguments(end.jaxpr.in_avals)[1], end.static or {}
    channels = bodies.columns_of(x.shape, static["dims"], static["affine_shape"], static["centre"])
    if channels is None:
        return NotImplemented
    try:
        found = _UpToANorm(channels.image, end, [operands[i] for i in spent]).run(jaxpr, *operands)
    except _NoExpression:
        return NotImplemented
    return [*map(evaluated, found)]
