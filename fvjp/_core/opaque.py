"""One JAX primitive that hands every transformation to a Python object.

This is the only file that leans on JAX's internals. JAX cannot see into a call, so no
transformation can strip a rule from its forward, as `scan` does to a bare `custom_jvp`.
"""

from collections.abc import Callable, Iterable, Sequence
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
from jax import Array
from jax.extend.core import ClosedJaxpr, Primitive, jaxpr_as_fun
from jax.interpreters import ad, batching, mlir
from jax.interpreters import partial_eval as pe

T = TypeVar("T")
Flat = Callable[..., Sequence[Array]]
"""A function from arrays to a list of arrays."""
Sparse = Sequence[Array | None]
"""Tangents or cotangents, with `None` for those that are known to be zero."""
Dims = Sequence[int | None]
"""For each argument, the dim that `vmap` maps over."""


def pick(values: Iterable[T], chosen: Iterable[bool]) -> list[T]:
    return [value for value, is_chosen in zip(values, chosen) if is_chosen]


def fill(values: Iterable[Any], chosen: Iterable[bool], replacements: Iterable[Any]) -> list[Any]:
    """`values`, with the chosen ones replaced in order."""
    remaining = iter(replacements)
    return [next(remaining) if is_chosen else value for value, is_chosen in zip(values, chosen)]


def varying_axes(aval: Any) -> frozenset[str]:
    """The axes of an enclosing `shard_map` along which a value of this type differs."""
    return aval.manual_axis_type.varying


def vary_together(args: Sequence[Array]) -> list[Array]:
    """Cast to the same varying axes. Transposed, this gives a replicated weight its `psum`."""
    each = [varying_axes(jax.typeof(x)) for x in args]
    union = frozenset().union(*each)
    return [jax.lax.pcast(x, tuple(union - axes), to="varying") for x, axes in zip(args, each)]


def zeros_of(aval: Any) -> Array:
    return ad.instantiate_zeros(ad.Zero(aval))


def prune(jaxpr: ClosedJaxpr, wanted: Sequence[bool]) -> tuple[ClosedJaxpr, list[bool]]:
    """The part of `jaxpr` that the wanted results need, and which inputs that part reads."""
    if any(isinstance(const, jax.core.Tracer) for const in jaxpr.consts):
        raise TypeError("a rule closes over a traced array; pass that array as an argument")
    pruned, read = pe.dce_jaxpr(jaxpr.jaxpr, list(wanted))
    return ClosedJaxpr(pruned, jaxpr.consts), read


class Call:
    """A function of arrays, and what each transformation makes of it.

    The defaults transform `plain`; a subclass overrides those that it knows better.
    """

    name: str
    source: str | None = None
    """Where the backward rule is written, if this call has one."""
    result_avals: Sequence[Any]
    effects: frozenset[Any] = frozenset()

    def __call__(self, *args: Array) -> list[Array]:
        return call_p.bind(*args, call=self)

    def __repr__(self) -> str:
        return self.name

    def plain(self, *args: Array) -> Sequence[Array]:
        """The results, by ordinary JAX code."""
        raise NotImplementedError

    def on_cpu(self, sharded: bool) -> Flat | None:
        """Code to compile for the CPU in place of `plain`."""
        return None

    def jvp(self, args: Sequence[Array], tangents: Sparse) -> tuple[Sequence[Array], Sparse]:
        return jvp_of(self.plain, args, tangents)

    def transpose(self, cotangents: list[Array], args: list[Array], linear: list[bool]) -> Sparse:
        """The cotangent of each argument that the call is linear in. Those arrive as zeros."""
        _, pullback = jax.vjp(lambda *xs: self(*fill(args, linear, xs)), *pick(args, linear))
        return pullback(cotangents)

    def batch(self, args: Sequence[Array], dims: Dims) -> Sequence[Array]:
        """The results for a batch of arguments, each with the batch in front."""
        raise NotImplementedError


class Traced(Call):
    """A call whose plain form is a jaxpr."""

    def __init__(self, name: str, jaxpr: ClosedJaxpr) -> None:
        self.name, self.jaxpr = name, jaxpr
        self.result_avals, self.effects = jaxpr.out_avals, frozenset(jaxpr.effects)

    def plain(self, *args: Array) -> Sequence[Array]:
        return jaxpr_as_fun(self.jaxpr)(*args)


def jvp_of(f: Flat, args: Sequence[Array], tangents: Sparse) -> tuple[Sequence[Array], Sparse]:
    live = [t is not None for t in tangents]
    return jax.jvp(lambda *xs: f(*fill(args, live, xs)), pick(args, live), pick(tangents, live))


def is_float(x: Any) -> bool:
    return jnp.issubdtype(x.dtype, jnp.floating)


def _evaluate(*args: Array, call: Call) -> Sequence[Array]:
    return call.plain(*args)


def _abstract_eval(*_: Any, call: Call) -> tuple[Sequence[Any], frozenset[Any]]:
    return call.result_avals, call.effects


_lower = mlir.lower_fun(_evaluate, multiple_results=True)


def _lower_for_cpu(ctx: Any, *args: Any, call: Call) -> Any:
    # Only now is it known whether XLA will split the program over several devices.
    context = ctx.module_context.axis_context
    whole = isinstance(context, mlir.ShardingContext) and context.num_devices == 1
    tuned = call.on_cpu(sharded=not whole)
    if tuned is None:
        return _lower(ctx, *args, call=call)
    return mlir.lower_fun(tuned, multiple_results=True)(ctx, *args)


def _jvp(args: Sequence[Array], tangents: Sequence[Any], *, call: Call) -> tuple[Any, Any]:
    given = [t if type(t) is not ad.Zero and is_float(t) else None for t in tangents]
    if any(t is not None for t in given):
        results, pushed = call.jvp(args, given)
    else:
        results, pushed = call(*args), [None] * len(call.result_avals)
    return list(results), [
        t if t is not None and is_float(y) else ad.Zero(jax.typeof(y).to_tangent_aval())
        for y, t in zip(results, pushed)
    ]


def _transpose(cotangents: Sequence[Any], *args: Any, call: Call) -> Sparse:
    nothing = [None] * len(args)
    if all(type(g) is ad.Zero for g in cotangents):
        return nothing
    linear = [ad.is_undefined_primal(x) for x in args]
    known = fill(args, linear, (zeros_of(x.aval) for x in pick(args, linear)))
    grads = call.transpose([ad.instantiate_zeros(g) for g in cotangents], known, linear)
    return fill(nothing, linear, grads)


def _batch(args: Sequence[Array], dims: Dims, *, call: Call) -> tuple[Sequence[Array], list[int]]:
    results = call.batch(args, dims)
    return results, [0] * len(results)


call_p = Primitive("fvjp")
call_p.multiple_results = True
call_p.def_impl(_evaluate)
call_p.def_effectful_abstract_eval(_abstract_eval)
mlir.register_lowering(call_p, _lower)
mlir.register_lowering(call_p, _lower_for_cpu, platform="cpu")
ad.primitive_jvps[call_p] = _jvp
ad.primitive_transposes[call_p] = _transpose
batching.primitive_batchers[call_p] = _batch
