"""Runs a graph in JAX."""

import itertools
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from fvjp._core import Box, converted
from fvjp._core.errors import BAD_INPUT
from fvjp._core.watching import watcher
from fvjp._torch.errors import ConversionError
from fvjp._torch.graph.arrays import jax_dtype, to_numpy
from fvjp._torch.graph.node import Node, is_constant, nodes_in, substituted, upstream

_LARGE_CONSTANT = 2**12
"""From this many elements on, a constant is stored without the dims along which it repeats."""


def evaluate(roots: Sequence[Node], given: Mapping[Node, Any]) -> list[Any]:
    """The roots' values, from those of the inputs. What no root needs is left out."""
    return _run(upstream(roots, given), roots, dict(given), depth=0)


def _run(
    nodes: Sequence[Node], roots: Sequence[Node], values: dict[Node, Any], depth: int
) -> list[Any]:
    """`depth` counts the checkpoints that are open."""
    readers = _readers(nodes) + Counter(roots)

    def release(done: Sequence[Node]) -> None:
        for arg, count in _readers(done).items():
            readers[arg] -= count
            if not readers[arg]:
                values.pop(arg, None)

    # Constants stay outside the checkpoints, so that the ops that read them know their values.
    values.update({node: _constant(node) for node in nodes if is_constant(node)})
    steps = [node for node in nodes if not is_constant(node)]
    for region, group in itertools.groupby(steps, lambda n: n.place.checkpoints[depth : depth + 1]):
        members = list(group)
        if region:
            inside = _readers(members)
            kept = [node for node in members if readers[node] > inside[node]]
            values.update(zip(kept, _recomputed(members, kept, values, depth + 1)))
            release(members)
            continue
        for node in members:
            values[node] = _value(node, values)
            release([node])
    return [values[root] for root in roots]


def _readers(nodes: Sequence[Node]) -> Counter[Node]:
    return Counter(arg for node in nodes for arg in nodes_in(node.args))


def _recomputed(
    nodes: Sequence[Node], roots: Sequence[Node], values: dict[Node, Any], depth: int
) -> list[Any]:
    """The roots' values, with nothing in between kept for the backward pass."""
    outer = {arg: values[arg] for arg in _readers(nodes) if arg in values}
    traced = [arg for arg in outer if not is_constant(arg)]

    @jax.checkpoint
    def run(*arrays: Any) -> list[Any]:
        return _run(nodes, roots, outer | dict(zip(traced, arrays)), depth)

    return run(*[outer[arg] for arg in traced])


def _constant(node: Node) -> Any:
    values = to_numpy(node.value, f"a constant that is made\n{node.place}\n")
    if values.size < _LARGE_CONSTANT:
        return values.copy()
    for dim in range(values.ndim):
        first = values.take([0], dim)
        if np.broadcast_to(first, values.shape).tobytes() == values.tobytes():
            values = first
    # Integers and bools stay in NumPy, so that as indices and masks they are known.
    broadcast_to = jnp.broadcast_to if node.spec.is_inexact else np.broadcast_to
    return broadcast_to(values.copy(), node.spec.shape)


def _value(node: Node, values: Mapping[Node, Any]) -> Any:
    assert node.run is not None, f"{node} has no value"
    place = node.place
    token = watcher.source.set(place.file and f"{place.file}:{place.line}, in {place.module}")
    try:
        result = node.run(*substituted(values.__getitem__, node.args))
    except BAD_INPUT as error:
        error.args = (f"{error}\n{node.place}",)
        raise
    finally:
        watcher.source.reset(token)
    if node.spec is None:
        return result
    result = result.data if isinstance(result, Box) else result
    if np.shape(result) != node.spec.shape:
        raise ConversionError(
            f"{node.name} gives the shape {np.shape(result)} in fvjp and {node.spec.shape} in "
            "PyTorch.",
            node.place,
            "Spell it with other ops.",
        )
    dtype = jax_dtype(node.spec.dtype)
    result = jnp.asarray(result)
    return result if result.dtype == dtype and not result.weak_type else converted(result, dtype)
