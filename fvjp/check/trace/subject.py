"""The function under test, as a few compiled programs over flat float64 vectors."""

from collections.abc import Callable, Collection, Sequence
from functools import cached_property, partial
from typing import Any

import jax
import numpy as np

from fvjp._jax import ClosedJaxpr, jaxpr_as_fun, jaxprs
from fvjp._jax.jaxprs import (
    NOISE_SITES,
    PRODUCTS,
    Bounded,
    Nudged,
    OverflowAsNaN,
    Prolonged,
    Widen,
    cast,
    resolution,
    strip,
    widest,
    with_gradient,
)
from fvjp.check.trace.points import Layout, Point, Result, Vector, join

NO_NOISE = np.ones(NOISE_SITES)


class Subject:
    """A function whose first `count` inputs are floats to differentiate, and whose results are.

    `own` is its trace in the user's dtypes. `fine` is its trace in at least float32, whose
    constants are precise enough to judge a formula by. `surrogate`, if given, is the function
    whose plain gradient the rules should have. Past `order` 1, the function is a gradient, and
    `rules` are those of the function that it came from.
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
        rules: list[jaxprs.Rule] | None = None,
    ) -> None:
        self.own, self.fine, self.count = own, fine, count
        self.trusted, self.surrogate, self.order = trusted, surrogate, order
        self.inputs, self.outputs = Layout(own.in_avals[:count]), Layout(own.out_avals)
        self.rules = jaxprs.rules_in(own) if rules is None else rules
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
        calls_back = jaxprs.calls_back(self.rule_jaxpr)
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
            return interpreter(noise, eps).run(jaxpr, *(cast(x, widest(x.dtype)) for x in args))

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
    def value_unless_overflow(self) -> Callable[[Point], Vector]:
        """The function's value in the user's dtypes, or NaN if it overflows on the way."""
        return self._narrow(strip(self.own), OverflowAsNaN())

    @cached_property
    def nudged(self) -> Callable[..., Result] | None:
        """`plain`, with a shift added to each matrix product. None if there is none."""
        names = jaxprs.primitive_names(self.stripped)
        if self.plain_jaxpr is None or not names & PRODUCTS:
            return None
        return self._widen(self.plain_jaxpr, Nudged)

    @cached_property
    def prolonged(self) -> Callable[[Point], Result] | None:
        """`rule`, with its loops run for longer. None if it has none."""
        loops = jaxprs.iterates(self.rule_jaxpr)
        return self._widen(self.rule_jaxpr, Prolonged) if loops else None
