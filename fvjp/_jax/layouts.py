"""Keeps images channels last from one convolution to the next, whatever lies between them.

A body that wants that layout transposes its operands and its results. XLA cancels two transposes
that meet, but seldom moves one through an activation. So each equation that could run in either
layout gets transposes of its own, and then they all meet.
"""

from collections.abc import Sequence
from typing import Any

from jax import Array, lax
from jax.extend.core import JaxprEqn

from fvjp._jax.jaxprs.interpreter import Interpreter, bind
from fvjp._jax.jaxprs.reading import ENTRYWISE, avals

Shapes = set[tuple[int, ...]]

_IN_ANY_LAYOUT = ENTRYWISE | {"concatenate", "split", "slice", "pad", "rev"}
_NAMES_A_DIM = ("dimension", "axis")
_HAS_AN_ENTRY_FOR_EACH_DIM = ("start_indices", "limit_indices", "strides", "padding_config")


def channels_last(x: Array) -> Array:
    return lax.transpose(x, (0, *range(2, x.ndim), 1))


def channels_first(x: Array) -> Array:
    return lax.transpose(x, (0, x.ndim - 1, *range(1, x.ndim - 1)))


class ChannelsLast(Interpreter):
    """Replays with the arrays of these `shapes` channels last, and adds those that follow."""

    def __init__(self, shapes: Shapes) -> None:
        self.shapes = shapes

    def equation(self, eqn: JaxprEqn, args: list[Any]) -> Sequence[Any]:
        image = next((x.shape for x in args if x.shape in self.shapes), None)
        results = avals(eqn.outvars)
        rank = len(image or ())
        if image and eqn.primitive.name == "jit" and all(y.ndim == rank for y in results):
            return self.run(eqn.params["jaxpr"], *args)
        fits = rank and all(x.ndim in (0, rank) for x in (*args, *results))
        if not fits or eqn.primitive.name not in _IN_ANY_LAYOUT:
            return bind(eqn, args, eqn.params)
        order, params = [0, *range(2, rank), 1], dict(eqn.params)
        for name, value in params.items():
            if name in _NAMES_A_DIM:
                params[name] = order.index(value)
            elif name == "dimensions":
                params[name] = tuple(map(order.index, value))
            elif name in _HAS_AN_ENTRY_FOR_EACH_DIM and value:
                params[name] = tuple(value[dim] for dim in order)
        found = bind(eqn, [channels_last(x) if x.ndim else x for x in args], params)
        self.shapes.update(y.shape for y in results if y.ndim)
        return [channels_first(y) if y.ndim else y for y in found]
