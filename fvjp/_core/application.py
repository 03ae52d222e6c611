"""A forward and its backward, applied to flat lists of arrays, under every transformation.

A bare `jax.custom_vjp` has no forward mode and loses its conventions at second order. Here the
derivative of an `Application` is a `TangentMap`, whose transpose is the pullback of a
`custom_vjp`. Reverse mode therefore runs the backward as it was written, and forward mode runs
its transpose.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from fvjp._jax import (
    BatchDims,
    Call,
    ChannelsLast,
    ClosedJaxpr,
    Flat,
    Sparse,
    Target,
    Traced,
    fill,
    is_differentiable,
    jaxpr_as_fun,
    jvp_of,
    pick,
    prune,
    zeros_of,
)


@dataclass(frozen=True)
class Pair:
    """A rule for arguments of one set of shapes and dtypes."""

    name: str
    source: str
    forward: ClosedJaxpr
    """From the arguments to the outputs: the results, then the by-products."""
    backward: Callable[[Sequence[Array], Sequence[Array], Sequence[Array]], Sparse]
    """From the float results' cotangents, the outputs and the arguments to the gradients."""
    result_count: int
    fold: Callable[[Sequence[Array], BatchDims], Sequence[Array] | None]
    """The results for a batch of arguments, or `None` to leave that to `vmap`."""
    is_inexact: Callable[..., Array] | None


class _Formula(Traced):
    """One direction of a rule, which runs in the layout that its operands already have."""

    def __init__(self, name: str, jaxpr: ClosedJaxpr, read: Sequence[bool]) -> None:
        super().__init__(name, jaxpr)
        self._read = read

    def operands(self, args: Sequence[Any]) -> Sequence[Any]:
        return pick(args, self._read)

    def body_for(self, target: Target) -> Flat:
        if not target.channels_last:
            return self.plain
        return lambda *xs: ChannelsLast(target.channels_last).run(self.jaxpr, *self.operands(xs))

    def batch(self, args: Sequence[Array], dims: BatchDims) -> Sequence[Array]:
        return jax.vmap(self.plain, tuple(dims))(*args)


class Application(_Formula):
    """The results of a pair's forward, and those of its by-products that are `kept`."""

    def __init__(self, pair: Pair, kept: Sequence[bool] | None = None) -> None:
        self.pair, self.source, self.is_inexact = pair, pair.source, pair.is_inexact
        self.kept = kept or [False] * (len(pair.forward.out_avals) - pair.result_count)
        wanted = [True] * pair.result_count + list(self.kept)
        super().__init__(pair.name, *prune(pair.forward, wanted))

    def jvp(self, args: Sequence[Array], tangents: Sparse) -> tuple[Sequence[Array], Sparse]:
        count = self.pair.result_count
        floats = [is_differentiable(aval) for aval in self.result_avals[:count]]
        needs = [t is not None for t in tangents]
        pushed: list[Array | None] = [None] * len(self.result_avals)
        if not any(floats):
            return self(*args), pushed

        paired = self._custom_vjp(needs, floats)
        results, pullback, outputs = jax.vjp(
            partial(paired, args), *pick(args, needs), has_aux=True
        )
        saved, tree = jax.tree.flatten(pullback)
        tangent_map = TangentMap(
            self.name,
            lambda saved, cotangents: jax.tree.unflatten(tree, saved)(cotangents),
            len(saved),
            [jax.typeof(y) for y in results],
        )
        live = [t for t in tangents if t is not None]
        pushed[:count] = fill(pushed[:count], floats, tangent_map(*saved, *live))
        if any(map(is_differentiable, outputs[count:])):
            # By-products are kept only for a backward, so this is a second derivative. They have
            # no rule of their own.
            pushed[count:] = jvp_of(self.plain, args, tangents)[1][count:]
        return fill(outputs, floats + [False] * len(self.kept), results), pushed

    def _custom_vjp(self, needs: list[bool], floats: list[bool]) -> Callable[..., Any]:
        """The rule as a `custom_vjp` that saves only what the needed gradients read."""
        pair, count = self.pair, self.pair.result_count
        backward, read = _trace_backward(pair, needs, floats)
        g_read, saves = read[: sum(floats)], read[sum(floats) :]
        kept = [asked or saved for asked, saved in zip(self.kept, saves[count:])]

        def fwd(args: Sequence[Array], *live: Array) -> tuple[Any, list[Array]]:
            args = fill(args, needs, live)
            # An application, not the raw forward: a higher order must meet the rule again.
            found = Application(pair, kept)(*args)
            results, by_products = found[:count], fill([None] * len(kept), kept, found[count:])
            outputs = results + pick(by_products, self.kept)
            return (pick(results, floats), outputs), pick([*results, *by_products, *args], saves)

        def bwd(saved: list[Array], cotangents: Any) -> tuple[Array | None, ...]:
            operands = *pick(cotangents[0], g_read), *saved
            whole = _Formula(f"{pair.name}_backward", backward, [True] * len(operands))
            # Only a call can choose a layout when it is lowered, and only an image has one.
            has_image = any(aval.ndim > 2 for aval in backward.in_avals)
            return None, *(whole if has_image else whole.plain)(*operands)

        paired = jax.custom_vjp(lambda *args: fwd(*args)[0])
        paired.defvjp(fwd, bwd)
        return paired

    def batch(self, args: Sequence[Array], dims: BatchDims) -> Sequence[Array]:
        pair = self.pair
        joined = None if any(self.kept) else pair.fold(args, dims)
        if joined is not None:
            return joined

        def backward(g: Sequence[Array], outputs: Sequence[Array], xs: Sequence[Array]) -> Sparse:
            return _unbatch(jax.vmap(pair.backward, (0, 0, tuple(dims)))(g, outputs, (*xs,)), dims)

        forward = jax.make_jaxpr(jax.vmap(jaxpr_as_fun(pair.forward), tuple(dims)))(*args)
        batched = replace(pair, forward=forward, backward=backward, fold=lambda args, dims: None)
        if pair.is_inexact:
            batched = replace(batched, is_inexact=jax.vmap(pair.is_inexact, tuple(dims)))
        return Application(batched, self.kept)(*args)


def _trace_backward(
    pair: Pair, needs: list[bool], floats: list[bool]
) -> tuple[ClosedJaxpr, list[bool]]:
    """The part of the backward that gives the needed gradients, and which inputs it reads."""

    def backward(g: list[Array], outputs: list[Array], args: list[Array]) -> list[Array]:
        grads = pick(zip(pair.backward(g, outputs, args), args), needs)
        return [jnp.zeros_like(x) if grad is None else grad for grad, x in grads]

    output_avals, arg_avals = pair.forward.out_avals, pair.forward.in_avals
    jaxpr = jax.make_jaxpr(backward)(pick(output_avals, floats), output_avals, arg_avals)
    return prune(jaxpr, [True] * sum(needs))


def _unbatch(grads: Sparse, dims: BatchDims) -> Sparse:
    """Move each gradient's batch to where its argument has it, or sum it for a shared one."""
    return [
        grad if grad is None else grad.sum(0) if dim is None else jnp.moveaxis(grad, 0, dim)
        for grad, dim in zip(grads, dims)
    ]


class TangentMap(Call):
    """`(*saved, *tangents)` to the results' tangents: the transpose of `pull(saved, g)`."""

    def __init__(
        self,
        name: str,
        pull: Callable[[Sequence[Array], list[Array]], Sparse],
        saved_count: int,
        result_avals: Sequence[Any],
        push: Flat | None = None,
    ) -> None:
        self.name, self.result_avals = name, result_avals
        self._pull, self._saved_count, self._push = pull, saved_count, push

    def plain(self, *args: Array) -> Sequence[Array]:
        if self._push:
            return self._push(*args)
        saved, tangents = args[: self._saved_count], args[self._saved_count :]
        zeros = [zeros_of(aval) for aval in self.result_avals]
        return jax.vjp(partial(self._pull, saved), zeros)[1](tangents)[0]

    def transpose(self, cotangents: list[Array], args: list[Array], linear: list[bool]) -> Sparse:
        count = self._saved_count
        return pick(self._pull(args[:count], cotangents), linear[count:])

    def batch(self, args: Sequence[Array], dims: BatchDims) -> Sequence[Array]:
        count = self._saved_count

        def pull(saved: Sequence[Array], cotangents: list[Array]) -> Sparse:
            grads = jax.vmap(self._pull, (tuple(dims[:count]), 0))((*saved,), cotangents)
            return _unbatch(grads, dims[count:])

        push = jax.vmap(self.plain, tuple(dims))
        jaxpr = jax.make_jaxpr(push)(*args)
        return TangentMap(self.name, pull, count, jaxpr.out_avals, jaxpr_as_fun(jaxpr))(*args)
