"""Adds ATen calls to a graph."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import torch

from fvjp._torch.aten import conventions, draws, indexing, layers, shapes  # noqa: F401
from fvjp._torch.aten.schemas import Op, arguments, aten, call, name_of
from fvjp._torch.aten.table import translation
from fvjp._torch.graph.arrays import unrecorded
from fvjp._torch.graph.node import (
    Node,
    Spec,
    computed,
    constant,
    is_constant,
    item,
    nodes_in,
    substituted,
)


def is_foldable(op: Op, args: Sequence[Any]) -> bool:
    """Whether PyTorch can compute the call now, so that Python may branch on its result."""
    is_impure = torch.Tag.nondeterministic_seeded in op.tags or name_of(op) in layers.UPDATED
    return not is_impure and all(map(is_constant, nodes_in(args)))


def is_translated(op: Op, args: Sequence[Any]) -> bool:
    found = translation(op)
    return found is not None and found.accepts(args)


def nodes_of(
    op: Op,
    args: tuple[Any, ...],
    specs: Spec | Sequence[Spec],
    draw: Callable[[], Node | None] = lambda: None,
) -> list[Node]:
    """A node for each result of a call that is foldable or translated. `draw` gives a new key."""
    if is_foldable(op, args):
        with unrecorded():
            results = call(op, substituted(lambda node: node.value, args))
            return [*map(constant, [results] if isinstance(specs, Spec) else results)]
    found = translation(op)
    assert found is not None, op
    run, args = partial(found, specs), (*args, draw()) if found.key else args
    if isinstance(specs, Spec):
        return [computed(name_of(op), run, args, specs)]
    results = computed(name_of(op), run, args, None)
    return [item(results, i, spec) for i, spec in enumerate(specs)]


def node_of(op: Op, *args: Any, spec: Spec, **kwargs: Any) -> Node:
    return nodes_of(op, tuple(arguments(op, args, kwargs).values()), spec)[0]


def reshaped(x: Node, shape: Sequence[int]) -> Node:
    spec = Spec(tuple(shape), x.spec.dtype)
    if x.name == "reshape":
        x = x.args[0]
    return x if x.spec == spec else node_of(aten.reshape.default, x, spec.shape, spec=spec)


def expanded(x: Node, shape: Sequence[int]) -> Node:
    spec = Spec(tuple(shape), x.spec.dtype)
    return x if x.spec == spec else node_of(aten.expand.default, x, spec.shape, spec=spec)


def permuted(x: Node, dims: Sequence[int]) -> Node:
    spec = Spec(tuple(x.spec.shape[dim] for dim in dims), x.spec.dtype)
    is_same = sorted(dims) == list(dims)
    return x if is_same else node_of(aten.permute.default, x, tuple(dims), spec=spec)


def cast(x: Node, dtype: torch.dtype) -> Node:
    spec = Spec(x.spec.shape, dtype)
    return x if x.spec == spec else node_of(aten._to_copy.default, x, spec=spec, dtype=dtype)


_RESHAPES = (
    "view _unsafe_view reshape _reshape_alias view_as reshape_as flatten unflatten ravel squeeze "
    "unsqueeze"
)
_EXPANSIONS = "expand expand_as broadcast_to"
_COPIES = "to _to_copy type_as contiguous clone alias resolve_conj resolve_neg _lazy_clone"
_NORMAL_FORMS: dict[str, Callable[[Node, Spec], Node]] = {
    **dict.fromkeys(_RESHAPES.split(), lambda x, y: reshaped(x, y.shape)),
    **dict.fromkeys(_EXPANSIONS.split(), lambda x, y: expanded(x, y.shape)),
    **dict.fromkeys(_COPIES.split(), lambda x, y: cast(x, y.dtype)),
}


def normal_form(op: Op) -> Callable[[Node, Spec], Node] | None:
    """For an op whose result follows from its first argument and its own shape and dtype."""
    return None if op is aten.view.dtype else _NORMAL_FORMS.get(name_of(op))
