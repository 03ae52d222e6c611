"""An optimizer's update as one loop for each parameter, written from the optimizer's own jaxpr.

XLA makes a pass for each result, and does not vectorize one over a convolution's filters.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cache, cached_property
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from fvjp._backends.native import runtime
from fvjp._backends.native.runtime import (
    LANES,
    Buffer,
    Overwritten,
    Result,
    Task,
    native,
    tasks_for,
)
from fvjp._core.kernel import shapes_channels_last
from fvjp._jax import ClosedJaxpr, channels_last
from fvjp._jax.jaxprs.interpreter import Interpreter, bind

_EXPRESSIONS = {
    "add": "{0} + {1}",
    "sub": "{0} - {1}",
    "mul": "{0} * {1}",
    "div": "{0} / {1}",
    "neg": "-{0}",
    "abs": "abs({0})",
    "square": "{0} * {0}",
    "integer_pow": "{0} * {0}",
    "sqrt": "sqrt({0})",
    "rsqrt": "1 / sqrt({0})",
    "select_n": "where({0} != 0, {2}, {1})",
    "broadcast_in_dim": "{0}",
}

_LOOP = """
def update(task, {parameters}):
    for vector in range(*share(task, blocks(size, LANES))):
        i = vector * LANES
        {statements}
"""


@dataclass(eq=False)
class _Term:
    """An entrywise equation that has not been evaluated."""

    eqn: Any
    args: list[Any]

    @cached_property
    def array(self) -> Array:
        return bind(self.eqn, [*map(_evaluated, self.args)], self.eqn.params)[0]

    @cached_property
    def sources(self) -> set[int]:
        """The identities of the arrays that it reads, numbers aside."""
        each = (x.sources if type(x) is _Term else {id(x)} if x.ndim else () for x in self.args)
        return set().union(*each)


def _evaluated(x: Any) -> Any:
    return x.array if type(x) is _Term else x


def _is_entrywise(eqn: Any) -> bool:
    name, operands = eqn.primitive.name, [x.aval for x in eqn.invars]
    if name not in _EXPRESSIONS or len(operands) > 3:
        return False
    result = eqn.outvars[0].aval
    return (
        (result.dtype == np.float32 and result.ndim > 0 and result.size > 0)
        and all(x.shape in ((), result.shape) and x.dtype in (np.float32, bool) for x in operands)
        and eqn.params.get("y", 2) == 2
    )


class _Deferring(Interpreter):
    def equation(self, eqn: Any, args: list[Any]) -> Sequence[Any]:
        if _is_entrywise(eqn):
            return [_Term(eqn, args)]
        if eqn.primitive.name == "jit":
            return self.run(eqn.params["jaxpr"], *args)
        return bind(eqn, [*map(_evaluated, args)], eqn.params)


@dataclass
class _Writer:
    """The text of a loop, and the arguments to call it with."""

    statements: list[str] = field(default_factory=list)
    arguments: dict[str, Any] = field(default_factory=dict)
    names: dict[int, str] = field(default_factory=dict)
    buffers: dict[int, str] = field(default_factory=dict)

    def passed(self, value: Any) -> str:
        name = f"argument{len(self.arguments)}"
        self.arguments[name] = value
        return name

    def vector(self, x: Any) -> str:
        if id(x) not in self.names:
            if type(x) is _Term:
                text = _EXPRESSIONS[x.eqn.primitive.name].format(*map(self.vector, x.args))
            elif x.ndim:
                self.buffers[id(x)] = self.passed(jnp.ravel(x))
                text = f"load({self.buffers[id(x)]}, i)"
            elif isinstance(x, Array):
                text = f"floats({self.passed(jnp.ravel(x))}[0])"
            else:
                text = f"floats({self.passed(float(x))})"
            self.names[id(x)] = f"vector{len(self.names)}"
            self.statements.append(f"{self.names[id(x)]} = {text}")
        return self.names[id(x)]


@cache
def _loop_of(text: str) -> Any:
    names = {**vars(runtime), "__name__": __name__}
    exec(text, names)  # The text holds only this module's own words.
    names["update"].__doc__ = text
    return native()(names["update"])


def _in_one_loop(
    terms: Sequence[_Term], before: Sequence[Array | None], signals: Sequence[Array]
) -> list[Array]:
    """Each result overwrites the array that it is the successor of, if the loop reads that.

    The loop waits for the `signals`.
    """
    aval, writer = terms[0].eqn.outvars[0].aval, _Writer()
    vectors = [*map(writer.vector, terms)]
    targets = []
    for vector, old in zip(vectors, before):
        if (
            target := writer.buffers.get(id(old))
            if old is not None and old.dtype == aval.dtype
            else None
        ):
            writer.arguments[target] = Overwritten((aval.size,), old=old)
        targets.append(target or writer.passed(Result((aval.size,))))
        writer.statements.append(f"store({targets[-1]}, i, {vector})")
    arguments = writer.arguments | {"size": aval.size}
    text = _LOOP.format(parameters=", ".join(arguments), statements="; ".join(writer.statements))
    tasks = tasks_for(aval.size, aval.size // LANES)
    found = _loop_of(text)(*arguments.values(), tasks=tasks, after=signals)
    named = dict(zip([name for name in arguments if name in targets], found))
    return [named[target].reshape(aval.shape) for target in targets]


def evaluate_fused(
    state: Sequence[Array],
    captured: Sequence[Array],
    signals: Sequence[Array | None],
    *,
    jaxpr: Any,
    in_place: bool,
) -> list[Array]:
    results = _Deferring().run(ClosedJaxpr(jaxpr, captured), *state)
    groups: list[tuple[set[int], list[int]]] = []
    for place, y in enumerate(results):
        if type(y) is _Term:
            sources, places = set(y.sources), [place]
            for group in [group for group in groups if group[0] & y.sources]:
                groups.remove(group)
                sources, places = sources | group[0], group[1] + places
            groups.append((sources, places))
    before = dict(enumerate(state if in_place else ()))
    for _, places in groups:
        if len(places) > 1:
            awaited = jax.tree.leaves([signals[i] for i in places])
            found = _in_one_loop([results[i] for i in places], [*map(before.get, places)], awaited)
            for place, y in zip(places, found):
                results[place] = y
    return [*map(_evaluated, results)]


@native()
def _signal(task: Task, signal: Buffer) -> None:
    signal[0] = 0


def signal_after(arrays: Sequence[Array]) -> Array:
    # In the layout that they have, so that XLA has nothing to copy.
    laid = [channels_last(x) if x.shape in shapes_channels_last() else x for x in arrays]
    return _signal(Result((1,), np.int32), tasks=1, after=laid)[0]
