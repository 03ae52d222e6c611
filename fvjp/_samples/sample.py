"""A sample call of an op, with recipes where its arrays go."""

import inspect
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import jax
import numpy as np

from fvjp._core import OPS, DType, Shape, complex_dtype

NumPyArray = np.ndarray[Any, Any]


@dataclass(frozen=True)
class Input:
    """How to draw one array."""

    shape: Shape
    draw: Callable[[np.random.Generator], Any]
    bounds: tuple[float, float] | None = None
    differentiated: bool = True
    """False for an array that stays as drawn and gets no gradient, such as an index."""
    prepare: Callable[[Any], Any] = lambda x: x
    """Makes the op's argument of the array, in either library, and is differentiated with it."""

    @property
    def is_complex(self) -> bool:
        return self.differentiated and np.iscomplexobj(self.draw(np.random.default_rng(0)))

    def array(self, rng: np.random.Generator, dtype: DType, ties: bool) -> Any:
        drawn = self.draw(rng)
        if isinstance(drawn, jax.Array):
            return drawn
        if ties and self.differentiated:
            drawn = np.clip(np.round(drawn), *self.bounds) if self.bounds else np.round(drawn)
        drawn = np.asarray(drawn)
        if drawn.dtype.kind == "c":
            return drawn.astype(complex_dtype(dtype))
        return drawn.astype(dtype) if drawn.dtype.kind == "f" else drawn

    def __repr__(self) -> str:
        return f"{'complex' * self.is_complex}[{'x'.join(map(str, self.shape))}]"


def normal(*shape: int) -> Input:
    return Input(shape, lambda rng: rng.standard_normal(shape))


def as_complex(recipe: Input) -> Input:
    """The recipe's numbers, with normal imaginary parts."""
    return replace(
        recipe,
        draw=lambda rng: recipe.draw(rng) + 1j * rng.standard_normal(recipe.shape),
        bounds=None,
    )


def complex_normal(*shape: int) -> Input:
    return as_complex(normal(*shape))


def between(low: float, high: float, *shape: int) -> Input:
    """For an op that is defined on part of the line only."""
    return Input(shape, lambda rng: rng.uniform(low, high, shape), (low, high))


def positive(*shape: int) -> Input:
    return between(0.25, 3, *shape)


def integers(high: int, *shape: int, low: int = 0) -> Input:
    return Input(shape, lambda rng: rng.integers(low, high, shape), differentiated=False)


def mask(*shape: int) -> Input:
    return Input(shape, lambda rng: rng.random(shape) < 0.6, differentiated=False)


def values(items: Any) -> Input:
    """These very numbers. Floats and complex numbers are differentiated."""
    array = np.asarray(items)
    return Input(array.shape, lambda rng: array, differentiated=array.dtype.kind in "fc")


def fixed(recipe: Input) -> Input:
    """A float array that has no gradient, such as a running mean."""
    return replace(recipe, differentiated=False)


KEY = Input((), lambda rng: jax.random.key(rng.integers(1 << 30)), differentiated=False)


class Sample:
    """The call `op(*args, **kwargs)`. An `Input` may stand anywhere in the arguments."""

    def __init__(self, op: str, /, *args: Any, **kwargs: Any) -> None:
        self.op, self.args, self.kwargs = op, args, kwargs
        self._leaves, self._tree = jax.tree.flatten((args, kwargs))

    def __repr__(self) -> str:
        options = [f"{name}={_shown(value)}" for name, value in self.kwargs.items()]
        return f"{self.op}({', '.join([*map(_shown, self.args), *options])})"

    @property
    def is_complex(self) -> bool:
        return any(isinstance(leaf, Input) and leaf.is_complex for leaf in self._leaves)

    def made_complex(self) -> "Sample":
        """The same call, with an imaginary part in each array that is differentiated."""
        leaves = [as_complex(leaf) if _is_differentiated(leaf) else leaf for leaf in self._leaves]
        args, kwargs = jax.tree.unflatten(self._tree, leaves)
        return Sample(self.op, *args, **kwargs)

    def arrays(self, dtype: DType = np.float32, seed: int = 0, ties: bool = False) -> list[Any]:
        """The arrays to differentiate. With `ties` they are rounded onto ties, zeros and bounds."""
        return [
            self._draw(place, dtype, seed, ties)
            for place, leaf in enumerate(self._leaves)
            if _is_differentiated(leaf)
        ]

    def function(
        self,
        dtype: DType = np.float32,
        op: Callable[..., Any] | None = None,
        convert: Callable[[Any], Any] = lambda array: array,
    ) -> Callable[..., Any]:
        """The call as a function of `arrays`. Another library gives its `op` and `convert`."""
        leaves = [
            convert(self._draw(place, dtype, 0, False)) if _is_constant(leaf) else leaf
            for place, leaf in enumerate(self._leaves)
        ]
        leaves = [convert(leaf) if isinstance(leaf, np.dtype) else leaf for leaf in leaves]

        def call(*arrays: Any) -> Any:
            remaining = iter(arrays)
            filled = [x.prepare(next(remaining)) if isinstance(x, Input) else x for x in leaves]
            args, kwargs = jax.tree.unflatten(self._tree, filled)
            return (op or OPS[self.op])(*args, **kwargs)

        call.__name__ = self.op
        return call

    def build(
        self, dtype: DType = np.float32, seed: int = 0
    ) -> tuple[Callable[..., Any], list[NumPyArray]]:
        return self.function(dtype), self.arrays(dtype, seed)

    def _draw(self, place: int, dtype: DType, seed: int, ties: bool) -> Any:
        return self._leaves[place].array(np.random.default_rng([seed, place]), dtype, ties)


def _shown(argument: Any) -> str:
    """The same in every process, which a function's address is not."""
    return argument.__name__ if inspect.isfunction(argument) else repr(argument)


def _is_differentiated(leaf: Any) -> bool:
    return isinstance(leaf, Input) and leaf.differentiated


def _is_constant(leaf: Any) -> bool:
    return isinstance(leaf, Input) and not leaf.differentiated
