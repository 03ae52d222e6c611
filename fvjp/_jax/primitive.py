"""One JAX primitive that hands every transformation to a Python object.

JAX cannot see into a call, so no transformation can strip a rule from its forward, as `scan` does
to a bare `custom_jvp`.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import jax
from jax import Array
from jax.extend.core import ClosedJaxpr, Primitive, jaxpr_as_fun
from jax.interpreters import ad, batching, mlir

from fvjp._jax.tracing import fill, is_differentiable, pick, zeros_of

Flat = Callable[..., Sequence[Array]]
"""A function from arrays to a list of arrays."""
Sparse = Sequence[Array | None]
"""Tangents or cotangents, with `None` for those that are known to be zero."""
BatchDims = Sequence[int | None]
"""For each argument, the dim that `vmap` maps over."""


@dataclass(frozen=True)
class Target:
    """What a program is being compiled for, which is known only when it is lowered."""

    platform: str | None
    """`"cpu"`, `"gpu"` or another of JAX's names. `None` for a program that is being exported."""
    devices: int
    """How many devices XLA will split the call over. Inside a `shard_map` it is already split."""
    channels_last: set[tuple[int, ...]]
    """The shapes of the images that the program's earlier calls have laid out that way."""


class Call:
    """A function of arrays, and what each transformation makes of it.

    The defaults transform `plain`; a subclass overrides those that it knows better.
    """

    name: str
    source: str | None = None
    """Where the backward rule is written, if this call has one."""
    is_inexact: Callable[..., Array] | None = None
    """From the arguments to where that rule departs from the derivative on purpose."""
    result_avals: Sequence[Any]
    effects: frozenset[Any] = frozenset()

    def __call__(self, *args: Array) -> list[Array]:
        return call_p.bind(*args, call=self)

    def __repr__(self) -> str:
        return self.name

    def plain(self, *args: Array) -> Sequence[Array]:
        """The results, by ordinary JAX code."""
        raise NotImplementedError

    def body_for(self, target: Target) -> Flat:
        """The code to compile."""
        return self.plain

    def jvp(self, args: Sequence[Array], tangents: Sparse) -> tuple[Sequence[Array], Sparse]:
        return jvp_of(self.plain, args, tangents)

    def transpose(self, cotangents: list[Array], args: list[Array], linear: list[bool]) -> Sparse:
        """The cotangent of each argument that the call is linear in. Those arrive as zeros."""
        _, pullback = jax.vjp(lambda *xs: self(*fill(args, linear, xs)), *pick(args, linear))
        return pullback(cotangents)

    def batch(self, args: Sequence[Array], dims: BatchDims) -> Sequence[Array]:
        """The results for a batch of arguments, each with the batch in front."""
        raise NotImplementedError


class Traced(Call):
    """A call whose plain form is a jaxpr."""

    def __init__(self, name: str, jaxpr: ClosedJaxpr) -> None:
        self.name, self.jaxpr = name, jaxpr
        self.result_avals, self.effects = jaxpr.out_avals, frozenset(jaxpr.effects)

    def operands(self, args: Sequence[Any]) -> Sequence[Any]:
        """Those of the call's arguments that the jaxpr takes."""
        return args

    def plain(self, *args: Array) -> Sequence[Array]:
        return jaxpr_as_fun(self.jaxpr)(*self.operands(args))


def jvp_of(f: Flat, args: Sequence[Array], tangents: Sparse) -> tuple[Sequence[Array], Sparse]:
    live = [t is not None for t in tangents]
    return jax.jvp(lambda *xs: f(*fill(args, live, xs)), pick(args, live), pick(tangents, live))


def _evaluate(*args: Array, call: Call) -> Sequence[Array]:
    return call.plain(*args)


def _abstract_eval(*_: Any, call: Call) -> tuple[Sequence[Any], frozenset[Any]]:
    return call.result_avals, call.effects


def _target_of(ctx: Any) -> Target:
    module = ctx.module_context
    platform = None if module.lowering_parameters.for_export else module.platforms[0]
    axes = module.axis_context
    if isinstance(axes, mlir.ShardingContext):
        devices = axes.num_devices
    else:
        devices = math.prod(
            n for name, n in axes.mesh.shape.items() if name not in axes.manual_axes
        )
    shapes = module.cached_primitive_lowerings.setdefault(call_p.name, set())
    return Target("gpu" if platform in ("cuda", "rocm") else platform, devices, shapes)


def _lower(ctx: Any, *args: Any, call: Call) -> Any:
    body = call.body_for(_target_of(ctx))
    return mlir.lower_fun(body, multiple_results=True)(_with_a_device(ctx), *args)


def _with_a_device(ctx: Any) -> Any:
    """JAX's cuDNN calls count the program's devices, which JAX lists only if it saw those calls."""
    module, axes = ctx.module_context, ctx.module_context.axis_context
    is_alone = isinstance(axes, mlir.ShardingContext) and axes.num_devices == 1
    if "cuda" not in module.platforms or not is_alone or axes.device_assignment:
        return ctx
    axes = replace(axes, device_assignment=(jax.devices()[0],))
    return ctx.replace(module_context=module.replace(axis_context=axes))


def _jvp(args: Sequence[Array], tangents: Sequence[Any], *, call: Call) -> tuple[Any, Any]:
    given = [t if type(t) is not ad.Zero and is_differentiable(t) else None for t in tangents]
    if any(t is not None for t in given):
        results, pushed = call.jvp(args, given)
    else:
        results, pushed = call(*args), [None] * len(call.result_avals)
    return list(results), [
        t if t is not None and is_differentiable(y) else ad.Zero(jax.typeof(y).to_tangent_aval())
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


def _batch(
    args: Sequence[Array], dims: BatchDims, *, call: Call
) -> tuple[Sequence[Array], list[int]]:
    results = call.batch(args, dims)
    return results, [0] * len(results)


call_p = Primitive("fvjp")
call_p.multiple_results = True
call_p.def_impl(_evaluate)
call_p.def_effectful_abstract_eval(_abstract_eval)
mlir.register_lowering(call_p, _lower)
ad.primitive_jvps[call_p] = _jvp
ad.primitive_transposes[call_p] = _transpose
batching.primitive_batchers[call_p] = _batch
