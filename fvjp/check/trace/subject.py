"""The function under test, as a few compiled programs over flat float64 vectors."""

from collections.abc import Collection
from functools import cached_property
from typing import Any

import jax

from fvjp._jax import ClosedJaxpr, jaxpr_as_fun, jaxprs
from fvjp._jax.jaxprs import Rule, strip, with_gradient
from fvjp.check.trace.bodies import Bodies, bodies_in, with_bodies
from fvjp.check.trace.points import Layout, Point, Result, Vector, join
from fvjp.check.trace.programs import NO_NOISE, Compiled, as_traced, in_float64

_MOST_FORCED = 3
"""Rules of a function whose bodies are forced to run. A whole network is judged with those that
run at its size, since each of the others may take seconds to compile."""


class Program:
    """A value at a point, and with it a gradient if the jaxpr takes cotangents."""

    def __init__(self, subject: "Subject", compiled: Compiled, *, pulls: bool, noisy: bool) -> None:
        self._inputs, self._outputs = subject.inputs, subject.outputs
        self._compiled, self._pulls, self._noisy = compiled, pulls, noisy
        self.resolution = compiled.resolution

    def __call__(self, point: Point, noise: Vector = NO_NOISE) -> Result:
        """NaN where a guard in the function refuses the point."""
        results, count = self._compiled(*self._arrays(point, noise)), len(self._outputs.sizes)
        return Result(join(results[:count]), join(results[count:]))

    def error_at(self, point: Point) -> Exception | None:
        try:
            self._compiled.strictly(*self._arrays(point, NO_NOISE))
        except (RuntimeError, ValueError) as error:
            return error
        return None

    def _arrays(self, point: Point, noise: Vector) -> list[Any]:
        cotangents = self._outputs.split(point.cotangent) if self._pulls else []
        return [*[noise] * self._noisy, *self._inputs.split(point.x), *point.fixed, *cotangents]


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
        rules: list[Rule] | None = None,
    ) -> None:
        self.own, self.fine, self.count = own, fine, count
        self.trusted, self.surrogate, self.order = trusted, surrogate, order
        self.inputs, self.outputs = Layout(own.in_avals[:count]), Layout(own.out_avals)
        self.primitives = jaxprs.opaque_rules_in(own, into_rules=False)
        """The rules that autodiff would use too."""
        self.rules = [*jaxprs.rules_in(own), *self.primitives] if rules is None else rules
        self.stripped = strip(fine)
        self.eps = jaxprs.coarsest_eps(own)
        self.fine_eps = jaxprs.coarsest_eps(self.stripped)

    @cached_property
    def resolution(self) -> float:
        """The relative precision of the value in float64, where some step may keep its dtype."""
        if self.rule.resolution < 1e-10:
            return self.rule.resolution
        return self.value.resolution

    @cached_property
    def own_gradient(self) -> ClosedJaxpr:
        """Raises whatever a rule raises."""
        return with_gradient(self.own, self.count)

    @cached_property
    def fine_gradient(self) -> ClosedJaxpr:
        return self.own_gradient if self.fine is self.own else with_gradient(self.fine, self.count)

    @cached_property
    def rule_jaxpr(self) -> ClosedJaxpr:
        """The value and the rules' gradient, with every step in plain JAX that can be."""
        return jaxprs.expand(strip(self.fine_gradient))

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
        return self._differentiated(self.reference)

    @cached_property
    def is_own_reference(self) -> bool:
        """Whether autodiff would only repeat a derivative that is to be checked."""
        untrusted = [rule for rule in self.primitives if rule.name not in self.trusted]
        return self.surrogate is None and bool(untrusted or not self.rules)

    @cached_property
    def declares(self) -> bool:
        """Whether the gradient is meant to differ from the derivative of the value."""
        return self.order == 1 and bool(self.trusted or jaxprs.stops_gradient(self.own))

    @cached_property
    def is_adaptive(self) -> bool:
        """Whether some loop runs until it meets a tolerance."""
        return jaxprs.runs_to_a_tolerance(self.rule_jaxpr)

    @cached_property
    def bodies(self) -> Bodies:
        found = bodies_in(self._own_pair)
        return found if len(self.rules) <= _MOST_FORCED else found._replace(possible=found.running)

    @cached_property
    def has_stand_ins(self) -> bool:
        """Whether the replays in float64 have other code for some step than really runs."""
        return bool(self.bodies.possible) or jaxprs.expands(self.own_gradient)

    @cached_property
    def _own_pair(self) -> ClosedJaxpr:
        """The value as a plain call gives it, and the gradient."""
        arity = len(self.own.in_avals)

        def both(*args: Any) -> list[Any]:
            gradients = jaxpr_as_fun(self.own_gradient)(*args)[-self.count :]
            return [*jaxpr_as_fun(self.own)(*args[:arity]), *gradients]

        return jax.make_jaxpr(both)(*self.own_gradient.in_avals)

    def _differentiated(self, jaxpr: ClosedJaxpr) -> ClosedJaxpr | None:
        try:
            return strip(with_gradient(jaxpr, self.count))
        except Exception:  # Each primitive without a derivative has its own kind of error.
            return None

    def compile_in_float64(
        self, jaxpr: ClosedJaxpr, replay: type[jaxprs.Widen] = jaxprs.Widen
    ) -> Compiled:
        return in_float64(jaxpr, max(self.eps, self.fine_eps, 2.0**-23), replay)

    def _wide(self, jaxpr: ClosedJaxpr, replay: type[jaxprs.Widen] = jaxprs.Widen) -> Program:
        compiled = self.compile_in_float64(jaxpr, replay)
        return Program(self, compiled, pulls=self._pulls(jaxpr), noisy=True)

    def _narrow(self, jaxpr: ClosedJaxpr, replay: jaxprs.Interpreter) -> Program:
        return Program(self, as_traced(jaxpr, replay), pulls=self._pulls(jaxpr), noisy=False)

    def _pulls(self, jaxpr: ClosedJaxpr) -> bool:
        return len(jaxpr.in_avals) > len(self.own.in_avals)

    # Each program is compiled when first needed. A sound, smooth rule needs the first three.

    @cached_property
    def rule(self) -> Program:
        """The rules' value and gradient, in float64."""
        return self._wide(self.rule_jaxpr)

    @cached_property
    def plain(self) -> Program:
        """The function's value and autodiff's gradient, in float64."""
        assert self.plain_jaxpr is not None
        return self._wide(self.plain_jaxpr)

    @cached_property
    def own_rule(self) -> Program:
        """The function's value and the rules' gradient, as the user would get them."""
        return self._narrow(self._own_pair, jaxprs.Bounded())

    def own_rule_with(self, bodies: set[Rule]) -> Program:
        """`own_rule`, with these bodies and no others. Compiled anew on each call."""
        return self._narrow(self._own_pair, with_bodies(bodies))

    @cached_property
    def every_body(self) -> Program:
        """`own_rule`, as it is at sizes that reach each body."""
        if self.bodies.possible == self.bodies.running:
            return self.own_rule
        try:
            return self.own_rule_with(self.bodies.possible)
        except Exception:  # A body relies on its least size, and is left to the larger shapes.
            return self.own_rule

    @cached_property
    def no_body(self) -> Program:
        """`own_rule`, with the formulas that the replays in float64 have."""
        return self._narrow(jaxprs.expand(strip(self._own_pair)), jaxprs.Bounded())

    @cached_property
    def value(self) -> Program:
        """The value that the gradient should be the derivative of, in float64."""
        return self._wide(self.stripped if self.surrogate is None else strip(self.surrogate))

    @cached_property
    def undeclared(self) -> Program | None:
        """`rule`, without what `declares`: finite differences see through all of that."""
        jaxpr = self._differentiated(jaxprs.replay(jaxprs.Undeclared(self.trusted), self.fine))
        return None if jaxpr is None else self._wide(jaxpr)

    @cached_property
    def own_plain(self) -> Program:
        """Autodiff's gradient in the user's dtypes."""
        gradient = with_gradient(strip(self.own, self.trusted), self.count)
        return self._narrow(gradient, jaxprs.Bounded())

    @cached_property
    def value_unless_overflow(self) -> Program:
        """The function's value in the user's dtypes, or NaN if it overflows on the way."""
        return self._narrow(strip(self.own), jaxprs.OverflowAsNaN())

    @cached_property
    def value_unless_nan(self) -> Program:
        """The function's value in the user's dtypes, or NaN if it discards one on the way."""
        return self._narrow(jaxprs.expand(strip(self.own)), jaxprs.KeepingNaN())

    @cached_property
    def nudged(self) -> Program | None:
        """`plain`, with a shift added to each matrix product. None if there is none."""
        if self.plain_jaxpr is None or not jaxprs.primitive_names(self.stripped) & jaxprs.PRODUCTS:
            return None
        return self._wide(self.plain_jaxpr, jaxprs.Nudged)

    @cached_property
    def accumulating(self) -> Program:
        """`rule`, with `.at[i].add` for each `.at[i].set`."""
        return self._wide(self.rule_jaxpr, jaxprs.Accumulating)

    @cached_property
    def prolonged(self) -> Program | None:
        """`rule`, with its loops run for longer. None if it has none."""
        loops = jaxprs.iterates(self.rule_jaxpr)
        return self._wide(self.rule_jaxpr, jaxprs.Prolonged) if loops else None
