"""An error from inside a compiled program."""

from collections.abc import Callable, Sequence
from typing import TypeVar

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.sharding import PartitionSpec

from fvjp._jax.marks import Marks
from fvjp._jax.meshes import automatic_mesh
from fvjp._jax.primitive import BatchDims, Call, Flat, Target
from fvjp._jax.tracing import trimmed

T = TypeVar("T")


def raise_if(bad: Array, error: Exception) -> Array:
    """The 0-d `bad`, which stops the program with `error` if it is true and a result reads it.

    An exported program cannot call back into Python, and goes on.
    """
    # Inside a `shard_map`, all devices must agree to stop.
    if varying := tuple(jax.typeof(bad).manual_axis_type.varying):
        bad = lax.psum(bad.astype(jnp.int32), varying) > 0
    return _Raise(bad, error)(bad)[0]


class _Raise(Call):
    name = "raise_if"

    def __init__(self, bad: Array, error: Exception) -> None:
        self.result_avals, self._error = [jax.typeof(bad)], error

    def plain(self, *args: Array) -> Sequence[Array]:
        def stop() -> None:
            raise self._error

        (bad,) = args
        shape = jax.ShapeDtypeStruct((), bool)
        return [lax.cond(bad, lambda: bad & jax.pure_callback(stop, shape), lambda: bad)]

    def body_for(self, target: Target) -> Flat:
        def on_every_device(bad: Array) -> Sequence[Array]:
            # If one device alone raised, the others would wait for it for ever.
            mesh, whole = automatic_mesh(bad, target.devices), PartitionSpec()
            rest = set(mesh.axis_names) - set(mesh.manual_axes)
            return jax.shard_map(
                self.plain, mesh=mesh, in_specs=whole, out_specs=whole, axis_names=rest
            )(bad)

        if target.platform is None:
            return lambda bad: [bad]
        return self.plain if target.devices == 1 else on_every_device

    def batch(self, args: Sequence[Array], dims: BatchDims) -> Sequence[Array]:
        return [jnp.broadcast_to(raise_if(args[0].any(), self._error), args[0].shape)]


def run_without_raising(function: Callable[[], T]) -> tuple[T, Array | None]:
    """`function()`, and whether a `raise_if` in it would have stopped it, or `None` if it has none.

    One inside a function with a rule of its own still stops the program.
    """
    if jax.config.jax_disable_jit:  # type: ignore[attr-defined]
        return function(), None  # Values are known then, and an op raises by itself.
    # The second call finds this trace in `jit`'s cache, and splices its equations in.
    jitted, marks = jax.jit(function, inline=True), Marks(_Raise)
    jaxpr, shapes = jax.make_jaxpr(lambda: jitted(), return_shape=True)()
    if not marks.places(jaxpr):
        return jitted(), None
    jaxpr, _ = trimmed(jaxpr, [True] * len(jaxpr.out_avals))
    results, found = marks.run(jaxpr, [], [None] * len(marks.places(jaxpr)))
    failed = jnp.array([bad.any() for bad in found], bool).any()
    return jax.tree.unflatten(jax.tree.structure(shapes), results), failed
