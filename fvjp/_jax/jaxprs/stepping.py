"""Eager replays, in which every value on the way can be looked at."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax.extend.core import ClosedJaxpr, JaxprEqn

from fvjp._jax.jaxprs.interpreter import Interpreter, bind
from fvjp._jax.jaxprs.reading import equations, holds_floats, inner_jaxprs
from fvjp._jax.jaxprs.rules import forward_of, name_and_source, rule_of

MOVES = {"reshape", "transpose", "squeeze", "broadcast_in_dim", "convert_element_type", "copy"}


class Eager(Interpreter):
    """Runs control flow in Python."""

    def equation(self, eqn: JaxprEqn, args: list[Any]) -> Sequence[Any]:
        match eqn.primitive.name:
            case "cond":
                return self.run(eqn.params["branches"][int(args[0])], *args[1:])
            case "remat2":
                return self.run(eqn.params["jaxpr"], *args)
            case "shard_map":
                return self.primitive(eqn, args)
        return super().equation(eqn, args)

    def call(self, eqn: JaxprEqn, args: list[Any]) -> Sequence[Any]:
        return self.run(forward_of(eqn), *args)

    def loop(self, go_on: Callable, step: Callable, carry: list[Any]) -> list[Any]:
        while go_on(carry):
            carry = step(carry)
        return carry

    def repeat(
        self, step: Callable, carry: list[Any], xs: list[Any], length: int, reverse: bool
    ) -> Any:
        if not length:
            return super().repeat(step, carry, xs, length, reverse)
        order, ys = -1 if reverse else 1, []
        for i in range(length)[::order]:
            carry, y = step(carry, [x[i] for x in xs])
            ys.append(y)
        return carry, [jnp.stack(column) for column in zip(*ys[::order])]


class Step:
    """A primitive, a rule, or a call of a library's function."""

    def __init__(self, eqn: JaxprEqn, outer: "Step | None") -> None:
        self._eqn, self._outer = eqn, outer

    @property
    def name(self) -> str:
        if rule := rule_of(self._eqn):
            return rule.name
        return (
            self._eqn.params["name"]
            if self._eqn.primitive.name == "jit"
            else self._eqn.primitive.name
        )

    @property
    def only_moves(self) -> bool:
        """Whether it computes nothing, and gives its one operand another layout or dtype."""
        inner = (eqn for jaxpr in inner_jaxprs(self._eqn) for eqn in equations(jaxpr))
        leaves = (eqn for eqn in (self._eqn, *inner) if not inner_jaxprs(eqn))
        return len(self._eqn.invars) == 1 and all(eqn.primitive.name in MOVES for eqn in leaves)

    def source(self, is_library: Callable[[str], bool]) -> str | None:
        """The innermost line that called it outside the libraries."""
        traceback: Any = self._eqn.source_info.traceback
        for frame in traceback.frames if traceback else ():
            if not is_library(frame.file_name):
                return f"{frame.file_name}:{frame.line_num}"
        return self._outer.source(is_library) if self._outer else None

    def __call__(self, *args: Any) -> Sequence[Any]:
        return bind(self._eqn, args, self._eqn.params)


class Stepper(Eager):
    """`take(step, args)` runs each step. A `jit` is one step if `is_whole(name, source)`."""

    def __init__(
        self, take: Callable[[Step, list[Any]], Sequence[Any]], is_whole: Callable[[str, str], bool]
    ) -> None:
        self._take, self._is_whole = take, is_whole
        self._outer: Step | None = None

    def equation(self, eqn: JaxprEqn, args: list[Any]) -> Sequence[Any]:
        is_jit = eqn.primitive.name == "jit"
        if rule_of(eqn) or (is_jit and self._is_whole(*name_and_source(eqn.params["jaxpr"]))):
            return self.primitive(eqn, args)
        outer = self._outer
        self._outer = Step(eqn, outer) if is_jit else outer
        results = super().equation(eqn, args)
        self._outer = outer
        return results

    def primitive(self, eqn: JaxprEqn, args: list[Any]) -> Sequence[Any]:
        return self._take(Step(eqn, self._outer), args)


class Origin(NamedTuple):
    """The step that first makes a value that is not finite, from these entries of its operands."""

    primitive: str
    operands: list[float]
    result: float


def _stretches_to(shape: Sequence[int], full: Sequence[int]) -> bool:
    return len(shape) in (0, len(full)) and all(n in (1, m) for n, m in zip(shape, full))


class _Tracking(Eager):
    def __init__(self, is_bad: Callable[[Any], Any]) -> None:
        self._is_bad = is_bad
        self.origins: dict[int, tuple[Any, Origin]] = {}

    def primitive(self, eqn: JaxprEqn, args: list[Any]) -> Sequence[Any]:
        results = bind(eqn, args, eqn.params)
        inherited = [self.origins[id(x)][1] for x in args if id(x) in self.origins]
        for y in results:
            if holds_floats(y) and not jnp.iscomplexobj(y) and (bad := self._is_bad(y)).any():
                at = np.unravel_index(np.argmax(bad), y.shape)
                alike = [x for x in args if holds_floats(x) and _stretches_to(x.shape, y.shape)]
                entries = [float(np.broadcast_to(x, y.shape)[at].real) for x in alike]
                own = Origin(eqn.primitive.name, entries, float(y[at]))
                self.origins[id(y)] = y, inherited[0] if inherited else own
        return results


def origin_of(
    is_bad: Callable[[Any], Any], jaxpr: ClosedJaxpr, args: Sequence[Any], result: int
) -> Origin | None:
    """Where the bad entries of one result come from."""
    tracking = _Tracking(is_bad)
    found = tracking.origins.get(id(tracking.run(jaxpr, *args)[result]))
    return found[1] if found else None
