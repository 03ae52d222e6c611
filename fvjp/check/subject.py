"""The function under test, as a few compiled programs over flat float64 vectors."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any, NamedTuple, Self

import jax
import numpy as np
from numpy.typing import NDArray

from fvjp._jax import ClosedJaxpr, jaxpr_as_fun
from fvjp.check import jaxprs
from fvjp.check.rewrite import (
    NOISE_SITES,
    PRODUCTS,
    Bounded,
    Nudged,
    Poisoned,
    Prolonged,
    Widen,
    cast,
    resolution,
    strip,
    widened,
)

Vector = NDArray[Any]
NO_NOISE = np.ones(NOISE_SITES)


class Layout:
    """How a list of arrays lies in one flat vector."""

    def __init__(self, avals: Sequence[Any]) -> None:
        self.shapes = [tuple(aval.shape) for aval in avals]
        self.dtypes = [np.dtype(aval.dtype) for aval in avals]
        self.sizes = [int(np.prod(shape)) for shape in self.shapes]
        self.starts = np.cumsum([0, *self.sizes])
        self.size = int(self.starts[-1])

    def split(self, vector: Vector) -> list[Vector]:
        bounds = zip(self.starts, self.starts[1:], self.shapes)
        return [vector[start:end].reshape(shape) for start, end, shape in bounds]

    def arrays(self, vector: Vector) -> list[Vector]:
        """The arrays in their own dtypes."""
        return [part.astype(dtype) for part, dtype in zip(self.split(vector), self.dtypes)]

    def rounded(self, vector: Vector) -> Vector:
        return join(self.arrays(vector))

    def each(self, statistic: Callable[[Vector], Any], vector: Vector) -> Vector:
        """One number for each array."""
        return np.array([statistic(part) if part.size else 0 for part in self.split(vector)])

    def spread(self, per_array: Any) -> Vector:
        """Each array's number, at every one of its entries."""
        return np.repeat(per_array, self.sizes)

    def locate(self, position: int) -> tuple[int, tuple[int, ...]]:
        """Which array holds this entry of the vector, and where."""
        leaf = int(np.searchsorted(self.starts, position, side="right")) - 1
        index = np.unravel_index(position - self.starts[leaf], self.shapes[leaf])
        return leaf, tuple(map(int, index))


def join(arrays: Sequence[Any]) -> Vector:
    return np.concatenate([np.asarray(a, np.float64).ravel() for a in arrays])


@dataclass(frozen=True)
class Point:
    """The float inputs, the cotangent, and the inputs that have no gradient."""

    x: Vector
    cotangent: Vector
    fixed: Sequence[Any] = ()

    def at(self, x: Vector) -> Self:
        return replace(self, x=x)

    def pulling(self, cotangent: Vector) -> Self:
        return replace(self, cotangent=cotangent)


class Result(NamedTuple):
    value: Vector
    gradient: Vector


def with_gradient(jaxpr: ClosedJaxpr, count: int) -> ClosedJaxpr:
    """From (floats, others) -> results, to (floats, others, cotangents) -> (results, gradients)."""
    arity = len(jaxpr.in_avals)

    def both(*args: Any) -> list[Any]:
        results, pullback = jax.vjp(partial(call_with, jaxpr, args[count:arity]), *args[:count])
        return [*results, *pullback(list(args[arity:]))]

    return jax.make_jaxpr(both)(*jaxpr.in_avals, *jaxpr.out_avals)


def call_with(jaxpr: ClosedJaxpr, fixed: Sequence[Any], *floats: Any) -> list[Any]:
    return list(jaxpr_as_fun(jaxpr)(*floats, *fixed))


class Subject:
    """A function whose first `count` inputs are floats to differentiate, and whose results are.

    `own` is its trace in the user's dtypes. `fine` is its trace in at least float32, whose
    constants are precise enough to judge a formula by. `surrogate`, if given, is the function
    whose plain gradient the rules should have. Past `order` 1, the function is a gradient.
    """

    def __init__(
        self,
        own: ClosedJaxpr,
        fine: ClosedJaxpr,
        count: int,
        *,
        trusted: Collection[str] = (),
        surrogate: ClosedJaxpr | None = None,
        order: int = 1,
    ) -> None:
        self.own, self.fine, self.count = own, fine, count
        self.trusted, self.surrogate, self.order = trusted, surrogate, order
        self.inputs, self.outputs = Layout(own.in_avals[:count]), Layout(own.out_avals)
        self.rules = jaxprs.rules_in(own)
        self.stripped = strip(fine)
        self.eps = jaxprs.coarsest_eps(own)
        self.fine_eps = jaxprs.coarsest_eps(self.stripped)
        self.resolution = resolution(self.stripped)

    @cached_property
    def own_gradient(self) -> ClosedJaxpr:
        """Raises whatever a rule raises."""
        return with_gradient(self.own, self.count)

    @cached_property
    def refusals(self) -> tuple[type[Exception], ...]:
        """What JAX raises when a callback of this function refuses its input."""
        calls_back = any("callback" in eqn.params for eqn in jaxprs.equations(self.rule_jaxpr))
        return (jax.errors.JaxRuntimeError, ValueError) if calls_back else ()

    @cached_property
    def rule_jaxpr(self) -> ClosedJaxpr:
        same = self.fine is self.own
        return strip(self.own_gradient if same else with_gradient(self.fine, self.count))

    @cached_property
    def reference(self) -> ClosedJaxpr:
        """The function that plain autodiff is applied to."""
        if self.surrogate is not None:
            return self.surrogate
        return strip(self.fine, self.trusted) if self.trusted else self.stripped

    @cached_property
    def plain_jaxpr(self) -> ClosedJaxpr | None:
        """None if autodiff cannot go through the forward."""
        if jaxprs.rules_in(self.stripped):  # Inside a primitive that could not be entered.
            return None
        try:
            return strip(with_gradient(self.reference, self.count))
        except Exception:  # Each primitive without a derivative has its own kind of error.
            return None

    def _widen(self, jaxpr: ClosedJaxpr, interpreter: type[Widen] = Widen) -> Callable[..., Any]:
        eps = max(self.eps, self.fine_eps, 2.0**-23)

        @jax.jit
        def compiled(noise: Any, *args: Any) -> list[Any]:
            return interpreter(noise, eps).run(jaxpr, *(cast(x, widened(x.dtype)) for x in args))

        pulls = len(jaxpr.in_avals) > len(self.own.in_avals)

        def run(point: Point, noise: Vector = NO_NOISE) -> Result | Vector:
            cotangents = self.outputs.split(point.cotangent) if pulls else []
            with jax.enable_x64(True):
                results = compiled(noise, *self.inputs.split(point.x), *point.fixed, *cotangents)
            return self._result(results) if pulls else join(results)

        return run

    def _narrow(self, jaxpr: ClosedJaxpr, interpreter: Bounded) -> Callable[[Point], Any]:
        compiled = jax.jit(partial(interpreter.run, jaxpr))
        pulls = len(jaxpr.in_avals) > len(self.own.in_avals)

        def run(point: Point) -> Result | Vector:
            cotangents = self.outputs.arrays(point.cotangent) if pulls else []
            results = compiled(*self.inputs.arrays(point.x), *point.fixed, *cotangents)
            return self._result(results) if pulls else join(results)

        return run

    def _result(self, results: Sequence[Any]) -> Result:
        return Result(join(results[: -self.count]), join(results[-self.count :]))

    # Each program is compiled when first needed. A sound, smooth rule needs the first three.

    @cached_property
    def rule(self) -> Callable[..., Result]:
        """The rules' value and gradient, in float64."""
        return self._widen(self.rule_jaxpr)

    @cached_property
    def plain(self) -> Callable[..., Result]:
        """The function's value and autodiff's gradient, in float64."""
        assert self.plain_jaxpr is not None
        return self._widen(self.plain_jaxpr)

    @cached_property
    def own_rule(self) -> Callable[[Point], Result]:
        """The function's value and the rules' gradient, as the user would get them."""
        arity = len(self.own.in_avals)

        def both(*args: Any) -> list[Any]:
            gradients = jaxpr_as_fun(self.own_gradient)(*args)[-self.count :]
            return [*jaxpr_as_fun(self.own)(*args[:arity]), *gradients]

        return self._narrow(jax.make_jaxpr(both)(*self.own_gradient.in_avals), Bounded())

    @cached_property
    def value(self) -> Callable[..., Vector]:
        """The function's value, in float64."""
        return self._widen(self.stripped)

    @cached_property
    def own_plain(self) -> Callable[[Point], Result]:
        """Autodiff's gradient in the user's dtypes."""
        return self._narrow(with_gradient(strip(self.own, self.trusted), self.count), Bounded())

    @cached_property
    def poisoned(self) -> Callable[[Point], Vector]:
        """The function's value in the user's dtypes, or NaN if it overflows on the way."""
        return self._narrow(strip(self.own), Poisoned())

    @cached_property
    def nudged(self) -> Callable[..., Result] | None:
        """`plain`, with a shift added to each matrix product. None if there is none."""
        names = {eqn.primitive.name for eqn in jaxprs.equations(self.stripped)}
        if self.plain_jaxpr is None or not names & PRODUCTS:
            return None
        return self._widen(self.plain_jaxpr, Nudged)

    @cached_property
    def prolonged(self) -> Callable[[Point], Result] | None:
        """`rule`, with its loops run for longer. None if it has none."""
        loops = jaxprs.iterates(self.rule_jaxpr)
        return self._widen(self.rule_jaxpr, Prolonged) if loops else None
