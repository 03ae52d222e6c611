"""A call of a converted module: recorded in PyTorch, then run in JAX."""

from collections.abc import Mapping
from contextlib import suppress
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import torch
from jax import Array

from fvjp._core import Fault, poison
from fvjp._core.dtypes import NA, has_na, is_inexact
from fvjp._core.faults import guarded
from fvjp._jax import eagerly, is_traced
from fvjp._tensor import Tensor
from fvjp._torch.aten.fusion import fuse
from fvjp._torch.graph.arrays import to_array
from fvjp._torch.graph.evaluation import evaluate
from fvjp._torch.graph.node import Node
from fvjp._torch.recording.knowledge import Branches
from fvjp._torch.recording.session import Session
from fvjp._torch.recording.trees import from_pytree
from fvjp._torch.weights import Weights

Call = tuple[tuple[Any, ...], dict[str, Any]]
Examples = dict[bool, Branches]
"""The branches that the example took, by whether the module was training."""


def run(
    module: torch.nn.Module,
    weights: Weights,
    examples: Examples,
    arrays: Mapping[str, Any],
    call: Call,
    key: Array | None,
    train: bool | None,
) -> tuple[Any, dict[str, Tensor]]:
    session = Session(module, weights, arrays, train)
    recording = session.record(call, key, examples.get(session.copy.training))
    roots = recording.roots
    fuse(roots)
    values = dict(zip(roots, evaluate(roots, session.inputs)))
    faults = [
        Fault(partial(jnp.not_equal, values[each.node], each.expected), ValueError(each.failure))
        for each in recording.assumptions
    ]
    failed = _failed(faults) if faults else None

    def result(node: Node) -> Tensor:
        x = jnp.asarray(values[node])
        return Tensor(x if failed is None else _spoiled(x, failed))

    output = jax.tree.map(lambda x: result(x) if isinstance(x, Node) else x, recording.output)
    return output, {name: result(node) for name, node in recording.buffers.items()}


def _failed(faults: list[Fault]) -> Array:
    """Whether there is a fault, which is an error wherever the program can raise one."""
    found = jnp.stack([jnp.any(fault.where()) for fault in faults])
    if not is_traced(found):
        for fault, is_found in zip(faults, found.tolist()):
            if is_found:
                raise fault.error
    return ~guarded(~found.any(), *faults)


def _spoiled(x: Array, failed: Array) -> Array:
    """`x` and its gradient, which now wait for the check, and are NaN where it cannot raise."""
    if is_inexact(x.dtype):
        return poison(x, failed)
    return jnp.where(failed, NA if has_na(x.dtype) else jnp.zeros((), x.dtype), x)


def branches_of(
    module: torch.nn.Module, weights: Weights, arrays: Mapping[str, Any], example: Any
) -> Examples:
    """Which way the module's branches go on the example, in training and in evaluation."""
    if not isinstance(example, Mapping | tuple):
        raise TypeError(
            "from_torch: example must be a dict of keyword arguments or a tuple of positional "
            f"ones, not a {type(example).__name__}"
        )

    def taken(train: bool | None) -> Branches:
        return Session(module, weights, arrays, train).record(call, jax.random.key(0), None).taken

    with eagerly():
        given = ((), dict(example)) if isinstance(example, Mapping) else (example, {})
        call = from_pytree(given, torch.is_tensor, lambda x: to_array(x, "the example"))
        examples = {module.training: taken(None)}
        # The example need not suit the other mode. A call in that mode reports its own errors.
        with suppress(Exception):
            examples[not module.training] = taken(not module.training)
    return examples
