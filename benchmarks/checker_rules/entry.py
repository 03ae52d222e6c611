"""A rule with the kind of example that its author would try it on."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import numpy as np

Function = Callable[..., Any]


class Entry(NamedTuple):
    f: Function
    args: tuple[Any, ...]


def paired(forward: Function, backward: Function) -> Function:
    """A `custom_vjp` whose rule is `backward(g, y, *args)`."""

    def primal(*args: Any) -> Any:
        return forward(*args)  # `custom_vjp` would make arguments of `forward`'s defaults.

    primal.__name__ = forward.__name__
    f = jax.custom_vjp(primal)

    def fwd(*args: Any) -> tuple[Any, Any]:
        y = forward(*args)
        return y, (y, args)

    def bwd(saved: Any, g: Any) -> tuple[Any, ...]:
        gradients = backward(g, saved[0], *saved[1])
        return gradients if len(saved[1]) > 1 else (gradients,)

    f.defvjp(fwd, bwd)
    return f


def entry(forward: Function, backward: Function, *args: Any) -> Entry:
    return Entry(paired(forward, backward), args or (normal(3, 4),))


def normal(*shape: int, seed: int = 0) -> Any:
    return np.asarray(np.random.default_rng(seed).normal(size=shape), np.float32)


def uniform(low: float, high: float, *shape: int, seed: int = 0) -> Any:
    return np.random.default_rng(seed).uniform(low, high, shape).astype(np.float32)


X, Y, SQUARE, POSITIVE = normal(3, 4), normal(3, 4, seed=1), normal(4, 4), uniform(0.5, 2, 3, 4)
