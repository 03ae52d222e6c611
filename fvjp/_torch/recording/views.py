"""How to write through each kind of view. PyTorch's strides say which kind it is."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import torch

from fvjp._torch.aten.nodes import node_of, permuted, reshaped
from fvjp._torch.aten.schemas import Op, aten, name_of
from fvjp._torch.graph.arrays import unrecorded
from fvjp._torch.graph.node import Node, Spec, constant, nodes_in, substituted
from fvjp._torch.graph.places import refusal
from fvjp._torch.recording.cells import Cell, View
from fvjp._torch.recording.layouts import Layout, results_of

_CLONE = "Write to a `.clone()` of it."


def view_by(
    op: Op, args: tuple[Any, ...], base: Node, index: int, compute: Callable[..., Sequence[Node]]
) -> View:
    """Result `index` of `op` as a view of `base`, one of its `args`. `compute(args)` calls it."""

    def read(latest: Node) -> Node:
        return compute(substituted(lambda node: latest if node is base else node, args))[index]

    def write(latest: Node, new: Node) -> Node:
        layouts = substituted(lambda node: Layout.contiguous(node.spec), args)
        found = results_of(op, layouts, lambda i: [*nodes_in(args)][i].value)
        result = found[index] if isinstance(found, list) else found
        if result.base is None or result.is_conjugate or new.spec.dtype != latest.spec.dtype:
            raise refusal(
                f"A write through the view that {name_of(op)} gave is not supported.", _CLONE
            )
        return _written(latest, new, result.layout)

    return View(read, write)


def _written(base: Node, new: Node, window: Layout) -> Node:
    """`base`, with `new` in the `window` of its memory, were that contiguous."""
    shape, whole = base.spec.shape, Layout.contiguous(base.spec)
    if 0 in window.shape:
        return base
    order = _memory_order(window)
    if _is_dense(window) and math.prod(window.shape) == math.prod(shape):
        return reshaped(permuted(new, order), shape)
    for dim, stride in enumerate(whole.strides):
        # A slice along one dim keeps all other dims as they are.
        others = [
            (n, s) for d, (n, s) in enumerate(zip(shape, whole.strides)) if d != dim and n > 1
        ]
        left = [(window.shape[d], window.strides[d]) for d in order if window.shape[d] > 1]
        extra = [pair for pair in left if pair not in others]
        if len(extra) > 1 or len(left) != len(others) + len(extra):
            continue
        count, jump = extra[0] if extra else (1, stride)
        start, step = window.offset // stride, jump // stride
        stop = start + (count - 1) * step + 1
        if step and not window.offset % stride and not jump % stride and stop <= shape[dim]:
            part = reshaped(permuted(new, order), (*shape[:dim], count, *shape[dim + 1 :]))
            scatter = aten.slice_scatter.default
            return node_of(scatter, base, part, dim, start, stop, step, spec=base.spec)
    positions = _positions(window)
    with unrecorded():
        if positions.value.unique().numel() < positions.value.numel():
            raise refusal("This writes to a view in which several entries share memory.", _CLONE)
    flat = reshaped(base, (math.prod(shape),))
    return reshaped(node_of(aten.index_put.default, flat, (positions,), new, spec=flat.spec), shape)


def _memory_order(layout: Layout) -> list[int]:
    return sorted(range(len(layout.shape)), key=lambda dim: -layout.strides[dim])


def _is_dense(layout: Layout) -> bool:
    """Whether it covers a stretch of memory once, in some order of its dims."""
    dims = [dim for dim in _memory_order(layout) if layout.shape[dim] > 1]
    packed = Layout.contiguous(Spec(tuple(layout.shape[dim] for dim in dims), layout.dtype))
    return packed.strides == tuple(layout.strides[dim] for dim in dims)


def _positions(window: Layout) -> Node:
    """Where in memory each entry lies."""
    with unrecorded():
        positions = torch.tensor(window.offset)
        for size, stride in zip(window.shape, window.strides):
            positions = positions[..., None] + stride * torch.arange(size)
        return constant(positions)


def strided(cell: Cell, layout: Layout, window: Layout) -> Cell:
    """`as_strided`, of a tensor with this `layout` whose own entries hold all of the `window`."""
    count, order = math.prod(layout.shape), _memory_order(layout)
    window = window._replace(offset=window.offset - layout.offset)
    last = window.offset + sum(
        (size - 1) * step for size, step in zip(window.shape, window.strides)
    )
    if not _is_dense(layout) or window.offset < 0 or (last >= count and 0 not in window.shape):
        raise refusal(
            "as_strided reads memory that lies outside or between its tensor's entries.",
            "Make the tensor `.contiguous()` first, or use `unfold`.",
        )

    def memory(base: Node) -> Node:
        return reshaped(permuted(base, order), (count,))

    def read(base: Node) -> Node:
        return node_of(aten.index.Tensor, memory(base), (_positions(window),), spec=window.spec)

    def write(base: Node, new: Node) -> Node:
        ordered = reshaped(_written(memory(base), new, window), [layout.shape[d] for d in order])
        return permuted(ordered, [order.index(dim) for dim in range(len(order))])

    return cell.viewed(View(read, write))


def selected(cell: Cell, dim: int, index: Node) -> Cell:
    """`select`, at a traced 0-d `index`."""
    indices = (*[None] * dim, index)

    def read(base: Node) -> Node:
        shape, dtype = base.spec
        spec = Spec(shape[:dim] + shape[dim + 1 :], dtype)
        return node_of(aten.index.Tensor, base, indices, spec=spec)

    def write(base: Node, new: Node) -> Node:
        return node_of(aten.index_put.default, base, indices, new, spec=base.spec)

    return cell.viewed(View(read, write))
