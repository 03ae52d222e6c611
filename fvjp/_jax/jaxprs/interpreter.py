"""Replays a jaxpr, for subclasses that change one thing about it.

Rewriting the traced program, and not the user's code, means that every variant is the same
function: the same constants, thresholds and random bits.
"""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.extend import source_info_util
from jax.extend.core import ClosedJaxpr, JaxprEqn, Literal

from fvjp._jax.jaxprs.reading import avals, is_counting
from fvjp._jax.jaxprs.rules import is_call


class Interpreter:
    """Replays a jaxpr, inlining calls and re-entering control flow. Subclasses change a part."""

    def run(self, jaxpr: Any, *args: Any) -> list[Any]:
        consts, jaxpr = getattr(jaxpr, "consts", ()), getattr(jaxpr, "jaxpr", jaxpr)
        env = dict(zip([*jaxpr.constvars, *jaxpr.invars], [*map(self.constant, consts), *args]))

        def read(atom: Any) -> Any:
            return self.literal(atom) if isinstance(atom, Literal) else env[atom]

        readers = [*(eqn.invars for eqn in jaxpr.eqns), jaxpr.outvars]
        last = {
            v: i for i, atoms in enumerate(readers) for v in atoms if not isinstance(v, Literal)
        }
        for i, eqn in enumerate(jaxpr.eqns):
            env.update(zip(eqn.outvars, self.equation(eqn, [read(v) for v in eqn.invars])))
            for v in eqn.invars:  # An eager replay must not keep every array.
                if not isinstance(v, Literal) and last[v] == i:
                    env.pop(v, None)
        return [read(v) for v in jaxpr.outvars]

    def literal(self, atom: Any) -> Any:
        return self.constant(np.asarray(atom.val, atom.aval.dtype))

    def constant(self, value: Any) -> Any:
        return value

    def equation(self, eqn: JaxprEqn, args: list[Any]) -> Sequence[Any]:
        params = eqn.params
        if is_call(eqn):
            return self.call(eqn, args)
        match eqn.primitive.name:
            case "jit":
                return self.run(params["jaxpr"], *args)
            case "closed_call" | "eval_jaxpr":
                return self.run(params["call_jaxpr"], *args)
            case "custom_vmap_call":
                return self.run(params["call"], *args)
            case "remat2":
                body = partial(self.run, params["jaxpr"])
                return jax.checkpoint(body, policy=params["policy"])(*args)
            case "cond":
                branches = [partial(self.run, branch) for branch in params["branches"]]
                return lax.switch(args[0], branches, *args[1:])
            case "scan":
                return self.scan(eqn, args, params["length"])
            case "while":
                return self._while(params, args)
            case "shard_map":
                return jax.shard_map(
                    lambda *shards: tuple(self.run(params["jaxpr"], *shards)),
                    mesh=params["mesh"],
                    in_specs=params["in_specs"],
                    out_specs=params["out_specs"],
                    axis_names=params["newly_manual_axes"],
                    check_vma=params["check_vma"],
                )(*args)
        return self.primitive(eqn, args)

    def call(self, eqn: JaxprEqn, args: list[Any]) -> Sequence[Any]:
        """A rule, or another call that hides its function."""
        return bind(eqn, args, eqn.params)

    def primitive(self, eqn: JaxprEqn, args: list[Any]) -> Sequence[Any]:
        return bind(eqn, args, eqn.params)

    def _while(self, params: dict[str, Any], args: list[Any]) -> list[Any]:
        tested, used = params["cond_nconsts"], params["body_nconsts"]

        def going(carry: list[Any]) -> Any:
            return self.run(params["cond_jaxpr"], *args[:tested], *carry)[0]

        def step(carry: list[Any]) -> list[Any]:
            stepped = self.run(params["body_jaxpr"], *args[tested:][:used], *carry)
            if not params["cond_jaxpr"].out_avals[0].shape:
                return stepped
            # Under `vmap` each lane has its own condition, and stops by itself.
            lanes = going(carry)
            return [
                lax.select(lax.broadcast_in_dim(lanes, new.shape, range(lanes.ndim)), new, old)
                for new, old in zip(stepped, carry)
            ]

        loop = self.counted_loop if is_counting(params["cond_jaxpr"]) else self.loop
        return loop(lambda carry: jnp.any(going(carry)), step, args[tested + used :])

    def loop(self, go_on: Callable, step: Callable, carry: list[Any]) -> list[Any]:
        return lax.while_loop(go_on, step, carry)

    def counted_loop(self, go_on: Callable, step: Callable, carry: list[Any]) -> list[Any]:
        """A loop whose length no float decides."""
        return self.loop(go_on, step, carry)

    def scan(self, eqn: JaxprEqn, args: list[Any], length: int) -> list[Any]:
        body, (consts, start, rows) = eqn.params["jaxpr"], scan_operands(eqn, args)

        def step(carry: list[Any], xs: list[Any]) -> tuple[list[Any], list[Any]]:
            results = self.run(body, *consts, *carry, *xs)
            return results[: len(carry)], results[len(carry) :]

        end, ys = self.repeat(step, start, rows, length, eqn.params["reverse"])
        return [*end, *ys]

    def repeat(
        self, step: Callable, carry: list[Any], xs: list[Any], length: int, reverse: bool
    ) -> Any:
        return lax.scan(step, carry, xs, length, reverse=reverse)


def replay(interpreter: Interpreter, jaxpr: ClosedJaxpr) -> ClosedJaxpr:
    return jax.make_jaxpr(partial(interpreter.run, jaxpr))(*jaxpr.in_avals)


def scan_operands(eqn: JaxprEqn, args: list[Any]) -> tuple[list[Any], list[Any], list[Any]]:
    """A `scan`'s constants, its first carry, and what it scans over."""
    # What is scanned over has one dim more outside the body than inside, in every JAX.
    body = eqn.params["jaxpr"]
    unsliced = sum(a.shape == b.shape for a, b in zip(avals(eqn.invars), body.in_avals))
    carried = sum(a.shape == b.shape for a, b in zip(avals(eqn.outvars), body.out_avals))
    return args[: unsliced - carried], args[unsliced - carried : unsliced], args[unsliced:]


def as_written(eqn: JaxprEqn) -> AbstractContextManager[Any]:
    """What is traced inside gets the equation's source line and name, for errors and profiles."""
    names = source_info_util.current_name_stack() + eqn.source_info.name_stack
    return source_info_util.user_context(eqn.source_info.traceback, name_stack=names)


def bind(eqn: JaxprEqn, args: Sequence[Any], params: dict[str, Any]) -> Sequence[Any]:
    with eqn.ctx.manager:
        results = eqn.primitive.bind(*args, **eqn.primitive.get_bind_params(params))
    return results if eqn.primitive.multiple_results else [results]
