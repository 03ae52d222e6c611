"""Replays in float64."""

import itertools
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.extend.core import ClosedJaxpr, Jaxpr, JaxprEqn

from fvjp._jax.jaxprs.interpreter import bind
from fvjp._jax.jaxprs.reading import (
    avals,
    equations,
    holds_floats,
    is_counted_loop,
)
from fvjp._jax.jaxprs.rules import is_foreign
from fvjp._jax.jaxprs.stripping import Bounded
from fvjp._jax.tracing import is_differentiable, is_float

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


def widest(dtype: Any) -> Any:
    """float64 or complex128 for a dtype of that kind."""
    if jnp.issubdtype(dtype, jnp.floating):
        return np.dtype(np.float64)
    return np.dtype(np.complex128) if jnp.issubdtype(dtype, jnp.complexfloating) else dtype


def _keeps_its_dtype(eqn: JaxprEqn) -> bool:
    return eqn.primitive.name in FIXED_WIDTH or is_foreign(eqn)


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
        if isinstance(value, Array) and not is_differentiable(value):
            return value
        value = np.asarray(value)  # Its own device may have no float64.
        return cast(value, widest(value.dtype))

    def loop(self, go_on: Callable, step: Callable, carry: list[Any]) -> list[Any]:
        noise, self.noise = self.noise, None  # It could keep a solver from converging.
        results = super().loop(go_on, step, carry)
        self.noise = noise
        return self.jitter(results)

    def counted_loop(self, go_on: Callable, step: Callable, carry: list[Any]) -> list[Any]:
        return super().loop(go_on, step, carry)

    def primitive(self, eqn: JaxprEqn, args: list[Any]) -> Sequence[Any]:
        name, params = eqn.primitive.name, eqn.params
        if name == "custom_linear_solve":
            sizes = params["const_lengths"]
            consts = args[sizes.matvec + sizes.vecmat :][: sizes.solve]
            return self.run(params["jaxprs"].solve, *consts, *args[sum(sizes) :])
        if _keeps_its_dtype(eqn):
            narrow = [cast(x, aval.dtype) for x, aval in zip(args, avals(eqn.invars))]
            return self.jitter([cast(y, widest(y.dtype)) for y in bind(eqn, narrow, params)])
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
            return widest(value)
        if isinstance(value, Jaxpr | ClosedJaxpr):  # The combiner of a scatter or a reduction.
            inputs = avals(getattr(value, "jaxpr", value).invars)
            operands = [aval.update(dtype=widest(aval.dtype)) for aval in inputs]
            wide = jax.make_jaxpr(partial(Widen(None, self.eps).run, value))(*operands)
            return wide if isinstance(value, ClosedJaxpr) else wide.jaxpr
        return value

    def jitter(self, results: Sequence[Any]) -> list[Any]:
        if self.noise is None:
            return list(results)
        return [y * next(self.noise) if holds_floats(y) else y for y in results]


class Nudged(Widen):
    """Adds `noise` to each matrix product, which moves a whole layer off its kinks to one side."""

    def primitive(self, eqn: JaxprEqn, args: list[Any]) -> Sequence[Any]:
        results = Widen(None, self.eps).primitive(eqn, args)
        if self.noise is None or eqn.primitive.name not in PRODUCTS:
            return results
        return [y + next(self.noise) if is_float(y) else y for y in results]


class Accumulating(Widen):
    """Makes each scatter that overwrites add instead."""

    def primitive(self, eqn: JaxprEqn, args: list[Any]) -> Sequence[Any]:
        if eqn.primitive.name != "scatter":
            return super().primitive(eqn, args)
        operand, indices, updates = args
        numbers, mode = eqn.params["dimension_numbers"], eqn.params["mode"]
        return [lax.scatter_add(operand, indices, updates, numbers, mode=mode)]


def resolution(jaxpr: ClosedJaxpr) -> float:
    """The relative precision of a widened function: float64's, unless a step cannot widen."""
    taken: list[Any] = []
    given: list[Any] = []
    for eqn in filter(_keeps_its_dtype, equations(jaxpr)):
        ins, outs = (
            [a.dtype for a in avals(v) if holds_floats(a)] for v in (eqn.invars, eqn.outvars)
        )
        if (ins and outs) or eqn.primitive.name == "bitcast_convert_type":
            taken, given = taken + ins, given + outs
    # Reading a sign bit, or making random floats from bits, loses nothing.
    return max(float(jnp.finfo(dtype).eps) for dtype in [np.float64, *(taken and given)])


class Prolonged(Widen):
    """Runs each loop for longer. A solver that has converged gives the same result."""

    EXTRA_STEPS = 25

    def loop(self, go_on: Callable, step: Callable, carry: list[Any]) -> list[Any]:
        carry = super().loop(go_on, step, carry)
        return lax.fori_loop(0, self.EXTRA_STEPS, lambda _, carry: step(carry), carry)

    counted_loop = loop

    def scan(self, eqn: JaxprEqn, args: list[Any], length: int) -> list[Any]:
        return super().scan(eqn, args, length + self.EXTRA_STEPS * is_counted_loop(eqn))
