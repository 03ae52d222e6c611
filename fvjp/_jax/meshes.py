"""Lets code that was written for one device run on a mesh with explicit axes."""

from collections.abc import Callable, Sequence
from typing import Any

import jax
from jax import Array
from jax.sharding import (
    AbstractMesh,
    AxisType,
    NamedSharding,
    PartitionSpec,
    auto_axes,
    use_abstract_mesh,
)


def with_automatic_sharding(function: Callable[..., Any], operands: Sequence[Array]) -> Any:
    """Call `function`, leaving the sharding of all that happens inside it to the compiler.

    Explicit axes refuse a gather or a contraction whose result's sharding is ambiguous, and most
    backward rules have one.
    """
    meshes = [jax.typeof(x).sharding.mesh for x in operands]
    mesh = next((mesh for mesh in meshes if mesh.explicit_axes), None)
    if mesh is None:
        return function(*operands)

    def automatic(shardings: Any) -> Callable[..., Any]:
        return auto_axes(function, axes=mesh.explicit_axes, out_sharding=shardings)

    with use_abstract_mesh(mesh):
        try:
            results = jax.eval_shape(function, *operands)
            specs = jax.tree.map(lambda y: jax.typeof(y).sharding.spec, results)
        except Exception:  # JAX's refusals have no one class; a user's error is raised again.
            results = jax.eval_shape(automatic(PartitionSpec()), *operands)
            specs = jax.tree.map(lambda y: _matching_spec(y.shape, operands), results)
        return automatic(jax.tree.map(lambda spec: NamedSharding(mesh, spec), specs))(*operands)


def _matching_spec(shape: tuple[int, ...], operands: Sequence[Array]) -> PartitionSpec:
    """Shard each dim as an operand's dim of the same size is, counting from either end."""
    spec: list[Any] = [None] * len(shape)
    taken: set[str] = set()
    for x in operands:
        for dim, (size, axes) in enumerate(zip(x.shape, jax.typeof(x).sharding.spec)):
            names = {axes} if isinstance(axes, str) else set(axes or ())
            for place in (dim, dim + len(shape) - x.ndim):
                fits = 0 <= place < len(shape) and shape[place] == size and spec[place] is None
                if fits and names and not names & taken:
                    spec[place] = axes
                    taken |= names
    return PartitionSpec(*spec)


def vary_together(args: Sequence[Array]) -> list[Array]:
    """Cast to the same varying axes of an enclosing `shard_map`.

    Transposed, this gives a replicated weight its `psum`.
    """
    each = [jax.typeof(x).manual_axis_type.varying for x in args]
    union = frozenset().union(*each)
    return [jax.lax.pcast(x, tuple(union - axes), to="varying") for x, axes in zip(args, each)]


def automatic_mesh(x: Array, devices: int) -> AbstractMesh:
    """The mesh that `x` is on, or one of all the devices where only `jit` was told of a mesh."""
    mesh = jax.typeof(x).sharding.mesh
    return AbstractMesh((devices,), ("devices",), (AxisType.Auto,)) if mesh.empty else mesh
