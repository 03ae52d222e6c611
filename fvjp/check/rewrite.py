"""Interpreters that replay a jaxpr with one thing changed: no rules, or wider floats.

Rewriting the traced program, and not the user's code, means that every variant is the same
function: the same constants, thresholds and random bits.
"""

import itertools
from collections.abc import Callable, Collection, Sequence
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.extend.core import ClosedJaxpr, Jaxpr, JaxprEqn, Literal

from fvjp._jax import is_float
from fvjp._jax.primitive import call_p
from fvjp.check.jaxprs import avals, equations, forward_of, is_counted_loop, rule_of

NOISE_SITES = 61
"""How many independent roundings `Widen` simulates; operations take them in turn."""

# These run foreign code or read a float's bits, so their operands keep the traced dtype.
FIXED_WIDTH = {
    *("pure_callback", "io_callback", "debug_callback", "debug_print", "ffi_call", "pallas_call"),
    *("custom_partitioning", "bitcast_convert_type", "nextafter", "check", "rng_uniform"),
}
# These only move or select values, so they add no rounding error.
EXACT = {
    *("abs", "neg", "sign", "floor", "ceil", "round", "max", "min", "clamp", "select_n", "copy"),
    *("reduce_max", "reduce_min", "reduce_window_max", "reduce_window_min", "cummax", "cummin"),
    *("reshape", "squeeze", "transpose", "rev", "broadcast_in_dim", "concatenate", "stack"),
    *("slice", "dynamic_slice", "dynamic_update_slice", "split", "unstack", "pad", "gather"),
    *("sort", "top_k", "tile", "iota", "convert_element_type", "stop_gradient", "scatter"),
    *("reduce_precision", "optimization_barrier", "name", "pvary", "real", "imag"),
}
PRODUCTS = {"dot_general", "conv_general_dilated"}


class Interpreter:
    """Replays a jaxpr, inlining calls and re-entering control flow. Subclasses change a part."""

    def run(self, jaxpr: Any, *args: Any) -> list[Any]:
        consts, jaxpr = getattr(jaxpr, "consts", ()), getattr(jaxpr, "jaxpr", jaxpr)
        env = dict(zip([*jaxpr.constvars, *jaxpr.invars], [*map(self.constant, consts), *args]))

        def read(atom: Any) -> Any:
            if isinstance(atom, Literal):
                return self.constant(np.asarray(atom.val, avals([atom])[0].dtype))
            return env[atom]

        for eqn in jaxpr.eqns:
            env.update(zip(eqn.outvars, self.equation(eqn, [read(v) for v in eqn.invars])))
        return [read(v) for v in jaxpr.outvars]

    def constant(self, value: Any) -> Any:
        return value

    def equation(self, eqn: JaxprEqn, args: list[Any]) -> Sequence[Any]:
        params = eqn.params
        match eqn.primitive.name:
            case "custom_vjp_call" | "custom_jvp_call" | call_p.name:
                return self.call(eqn, args)
            case "jit":
                return self.run(params["jaxpr"], *args)
            case "closed_call":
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

        return self.loop(lambda carry: jnp.any(going(carry)), step, args[tested + used :])

    def loop(self, go_on: Callable, step: Callable, carry: list[Any]) -> list[Any]:
        return lax.while_loop(go_on, step, carry)

    def scan(self, eqn: JaxprEqn, args: list[Any], length: int) -> list[Any]:
        # What is scanned over has one dim more outside the body than inside, in every JAX.
        body = eqn.params["jaxpr"]
        unsliced = sum(a.shape == b.shape for a, b in zip(avals(eqn.invars), body.in_avals))
        carried = sum(a.shape == b.shape for a, b in zip(avals(eqn.outvars), body.out_avals))
        consts, start = args[: unsliced - carried], args[unsliced - carried : unsliced]

        def step(carry: list[Any], xs: list[Any]) -> tuple[list[Any], list[Any]]:
            results = self.run(body, *consts, *carry, *xs)
            return results[:carried], results[carried:]

        end, ys = lax.scan(step, start, args[unsliced:], length, reverse=eqn.params["reverse"])
        return [*end, *ys]


def bind(eqn: JaxprEqn, args: Sequence[Any], params: dict[str, Any]) -> Sequence[Any]:
    with eqn.ctx.manager:
        results = eqn.primitive.bind(*args, **eqn.primitive.get_bind_params(params))
    return results if eqn.primitive.multiple_results else [results]


class Strip(Interpreter):
    """Replaces each rule by its forward, but for those named in `keep`.

    A `stop_gradient` inside a bare rule is dropped, since it is no part of the function's
    value. In the forward of an `fvjp.rule` it declares what the gradient is meant to be.
    """

    def __init__(self, keep: Collection[str] = (), *, in_bare_rule: bool = False) -> None:
        self.keep, self.in_bare_rule = keep, in_bare_rule

    def call(self, eqn: JaxprEqn, args: list[Any]) -> Sequence[Any]:
        rule = rule_of(eqn)
        if rule and rule.name in self.keep:
            return bind(eqn, args, eqn.params)
        inner = Strip(self.keep, in_bare_rule=eqn.primitive is not call_p)
        return inner.run(forward_of(eqn), *args)

    def primitive(self, eqn: JaxprEqn, args: list[Any]) -> Sequence[Any]:
        if self.in_bare_rule and eqn.primitive.name == "stop_gradient":
            return args
        return bind(eqn, args, eqn.params)


def strip(jaxpr: ClosedJaxpr, keep: Collection[str] = ()) -> ClosedJaxpr:
    return jax.make_jaxpr(partial(Strip(keep).run, jaxpr))(*jaxpr.in_avals)


class Bounded(Interpreter):
    """Ends a `while_loop` that a searched input would keep running for ever, with NaN."""

    def loop(self, go_on: Callable, step: Callable, carry: list[Any]) -> list[Any]:
        limit = int(np.clip(1e8 / max(1, sum(np.size(x) for x in carry)), 1e3, 1e5))
        count, carry = lax.while_loop(
            lambda state: go_on(state[1]) & (state[0] < limit),
            lambda state: (state[0] + 1, step(state[1])),
            (np.int32(0), carry),
        )
        return [jnp.where(count < limit, x, jnp.nan) if is_float(x) else x for x in carry]

    def call(self, eqn: JaxprEqn, args: list[Any]) -> Sequence[Any]:
        if eqn.primitive is call_p:  # Left whole, so that its tuned path is what runs.
            return bind(eqn, args, eqn.params)
        return self.run(forward_of(eqn), *args)


class Poisoned(Bounded):
    """Turns every overflow into NaN, so that one on the way shows in the result."""

    def primitive(self, eqn: JaxprEqn, args: list[Any]) -> Sequence[Any]:
        results = bind(eqn, args, eqn.params)
        return [jnp.where(jnp.isinf(y), jnp.nan, y) if is_float(y) else y for y in results]


def widened(dtype: Any) -> Any:
    if jnp.issubdtype(dtype, jnp.floating):
        return np.dtype(np.float64)
    return np.dtype(np.complex128) if jnp.issubdtype(dtype, jnp.complexfloating) else dtype


def cast(x: Any, dtype: Any) -> Any:
    return x if x.dtype == dtype else x.astype(dtype)


class Widen(Bounded):
    """Runs a stripped jaxpr in float64, whatever it was traced in. Needs `jax.enable_x64`.

    Each inexact result is multiplied by one of `noise`. With ones that changes nothing; with
    values near 1 it shows how far rounding can move each entry of the result. A cast to a float
    coarser than `eps` still rounds, since that is a loss that the function itself does not have.
    """

    def __init__(self, noise: Array | None, eps: float) -> None:
        self.noise = None if noise is None else itertools.cycle(jnp.unstack(noise))
        self.eps = eps

    def constant(self, value: Any) -> Any:
        value = value if isinstance(value, Array) else np.asarray(value)
        return cast(value, widened(value.dtype))

    def loop(self, go_on: Callable, step: Callable, carry: list[Any]) -> list[Any]:
        noise, self.noise = self.noise, None  # It could keep a solver from converging.
        results = super().loop(go_on, step, carry)
        self.noise = noise
        return self.jitter(results)

    def primitive(self, eqn: JaxprEqn, args: list[Any]) -> Sequence[Any]:
        name, params = eqn.primitive.name, eqn.params
        if name == "custom_linear_solve":
            sizes = params["const_lengths"]
            consts = args[sizes.matvec + sizes.vecmat :][: sizes.solve]
            return self.run(params["jaxprs"].solve, *consts, *args[sum(sizes) :])
        if name in FIXED_WIDTH:
            narrow = [cast(x, aval.dtype) for x, aval in zip(args, avals(eqn.invars))]
            return self.jitter([cast(y, widened(y.dtype)) for y in bind(eqn, narrow, params)])
        if name == "reduce_precision" and 2.0 ** -params["mantissa_bits"] <= self.eps:
            return args
        if name == "convert_element_type" and self.is_coarse(params["new_dtype"]):
            info = jnp.finfo(params["new_dtype"])
            return [lax.reduce_precision(cast(args[0], np.float64), info.nexp, info.nmant)]
        results = bind(eqn, args, {key: self.parameter(value) for key, value in params.items()})
        return results if name in EXACT else self.jitter(results)

    def is_coarse(self, dtype: Any) -> bool:
        return jnp.issubdtype(dtype, jnp.floating) and float(jnp.finfo(dtype).eps) > self.eps

    def parameter(self, value: Any) -> Any:
        if isinstance(value, np.dtype):
            return widened(value)
        if isinstance(value, Jaxpr | ClosedJaxpr):  # The combiner of a scatter or a reduction.
            inputs = avals(getattr(value, "jaxpr", value).invars)
            operands = [aval.update(dtype=widened(aval.dtype)) for aval in inputs]
            wide = jax.make_jaxpr(partial(Widen(None, self.eps).run, value))(*operands)
            return wide if isinstance(value, ClosedJaxpr) else wide.jaxpr
        return value

    def jitter(self, results: Sequence[Any]) -> list[Any]:
        if self.noise is None:
            return list(results)
        return [y * next(self.noise) if is_float(y) else y for y in results]


class Nudged(Widen):
    """Adds `noise` to each matrix product, which moves a whole layer off its kinks to one side."""

    def primitive(self, eqn: JaxprEqn, args: list[Any]) -> Sequence[Any]:
        results = Widen(None, self.eps).primitive(eqn, args)
        if self.noise is None or eqn.primitive.name not in PRODUCTS:
            return results
        return [y + next(self.noise) if is_float(y) else y for y in results]


def resolution(jaxpr: ClosedJaxpr) -> float:
    """The relative precision of a widened function: float64's, unless a step cannot widen."""
    fixed = [eqn for eqn in equations(jaxpr) if eqn.primitive.name in FIXED_WIDTH and eqn.outvars]
    taken = [a.dtype for eqn in fixed for a in avals(eqn.invars) if is_float(a)]
    given = [a.dtype for eqn in fixed for a in avals(eqn.outvars) if is_float(a)]
    # Reading a sign bit, or making random floats from bits, loses nothing.
    return max(float(jnp.finfo(d).eps) for d in [np.float64, *(taken and given)])


class Prolonged(Widen):
    """Runs each loop for longer. A solver that has converged gives the same result."""

    EXTRA_STEPS = 25

    def loop(self, go_on: Callable, step: Callable, carry: list[Any]) -> list[Any]:
        carry = super().loop(go_on, step, carry)
        return lax.fori_loop(0, self.EXTRA_STEPS, lambda _, carry: step(carry), carry)

    def scan(self, eqn: JaxprEqn, args: list[Any], length: int) -> list[Any]:
        return super().scan(eqn, args, length + self.EXTRA_STEPS * is_counted_loop(eqn))
