"""Recognises ops that a module spells out, and puts fvjp's whole op in their place.

A pattern replaces only its last node. The others drop out unless something else reads them.
"""

import math
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import torch
from jax import Array

from fvjp import _functions as ops
from fvjp._core.watching import watcher
from fvjp._ops.losses.linear_cross_entropy import head_loss
from fvjp._torch.aten.nodes import node_of, reshaped
from fvjp._torch.aten.schemas import aten
from fvjp._torch.aten.table import REDUCTIONS
from fvjp._torch.graph.arrays import jax_dtype, unrecorded
from fvjp._torch.graph.node import Node, Spec, computed, is_constant, nodes_in, upstream

Readers = Counter[Node]
"""How many ops read each node. The module's caller is not counted."""


def fuse(roots: Sequence[Node]) -> None:
    nodes = upstream(roots)
    readers = Counter(arg for node in nodes for arg in nodes_in(node.args))
    old = set(nodes)
    for node in nodes:
        for pattern in _PATTERNS.get(node.name, ()):
            whole = pattern(node, readers)
            if whole is not None and whole.spec == node.spec:
                for part in upstream([whole], old):
                    part.place = node.place
                node.name, node.args, node.run = whole.name, whole.args, whole.run
                break


def _operands(node: Any, name: str) -> Iterator[tuple[Any, Any]]:
    """Those of a plain sum or product, in both orders."""
    if isinstance(node, Node) and node.name == name and node.args[2:] in ((), (1,)):
        yield node.args[0], node.args[1]
        yield node.args[1], node.args[0]


def _without(node: Any, name: str, number: float) -> Any:
    """`x`, if the node is the sum or the product of `x` and the number."""
    for x, other in _operands(node, name):
        if isinstance(other, int | float) and math.isclose(other, number, rel_tol=1e-15):
            return x
    return None


def _is_power(node: Any, x: Node, exponent: int) -> bool:
    match node:
        case Node("pow", (base, int(found) | float(found))):
            return base is x and found == exponent
        case Node("square", (base,)):
            return base is x and exponent == 2
    return exponent == 2 and any(a is b is x for a, b in _operands(node, "mul"))


def _tanh_gelu(node: Node, readers: Readers) -> Node | None:
    """`0.5·x·(1 + tanh(√(2/π)·(x + 0.044715·x³)))`."""
    for half, gate in _operands(node, "mul"):
        x, tanh = _without(half, "mul", 0.5), _without(gate, "add", 1)
        if x is not None and tanh is not None and tanh.name == "tanh":
            polynomial = _without(tanh.args[0], "mul", math.sqrt(2 / math.pi))
            for linear, cubic in _operands(polynomial, "add"):
                if linear is x and _is_power(_without(cubic, "mul", 0.044715), x, 3):
                    return node_of(aten.gelu.default, x, approximate="tanh", spec=x.spec)
    return None


def _rms_norm(node: Node, readers: Readers) -> Node | None:
    """`x·rsqrt(mean(x²) + eps)`, over the last dim."""
    for x, factor in _operands(node, "mul"):
        match factor:
            case Node("rsqrt", (Node("add", (Node("mean", mean), float(eps), 1)),)):
                rank = len(factor.spec.shape)
                is_last = rank and mean[1:] in (((-1,), True, None), ((rank - 1,), True, None))
                if is_last and _is_power(mean[0], x, 2) and x.spec.dtype.is_floating_point:
                    width = x.spec.shape[-1:]
                    return node_of(aten.rms_norm.default, x, width, None, eps, spec=x.spec)
    return None


def _weighted_rms_norm(node: Node, readers: Readers) -> Node | None:
    for norm, weight in _operands(node, "mul"):
        match norm, weight:
            case Node("rms_norm", (x, width, None, eps)), Node():
                if readers[norm] == 1 and weight.spec == Spec(width, x.spec.dtype):
                    return node_of(aten.rms_norm.default, x, width, weight, eps, spec=x.spec)
    return None


def _unrepeated(heads: Node) -> Node | None:
    """The keys or values before each head was repeated for its group of queries."""
    match heads:
        case Node("reshape", (Node("expand", (few, (b, h, n, s, e), _)), _)):
            if few.spec.shape == (b, h, 1, s, e) and heads.spec.shape == (b, h * n, s, e):
                return reshaped(few, (b, h, s, e))
    return None


def _attended(mask: torch.Tensor) -> torch.Tensor | None:
    """Where a mask lets a query attend, if it adds nothing else to the scores."""
    if mask.dtype == torch.bool:
        return mask
    return mask == 0 if ((mask == 0) | (mask <= torch.finfo(mask.dtype).min)).all() else None


def _attention(node: Node, readers: Readers) -> Node | None:
    """Without repeats of its heads or its mask, and with a flag in place of a causal mask."""
    q, k, v, mask, rate, is_causal, scale, is_grouped, key = node.args
    few_k, few_v = _unrepeated(k), _unrepeated(v)
    if few_k and few_v and q.spec.shape[-3:-2] == k.spec.shape[1:2] == v.spec.shape[1:2]:
        k, v, is_grouped = few_k, few_v, True
    while mask is not None and mask.name == "expand":
        mask = mask.args[0]
    with unrecorded():
        is_known = mask is not None and is_constant(mask) and not is_causal
        if is_known and (attended := _attended(mask.value)) is not None:
            causal = torch.ones(q.spec.shape[-2], k.spec.shape[-2], dtype=torch.bool).tril()
            if attended.all() or (attended == causal).all():
                mask, is_causal = None, not attended.all()
    args = q, k, v, mask, rate, is_causal, scale, is_grouped, key
    return computed(node.name, node.run, args, node.spec)


class _Head(NamedTuple):
    """The arguments of a `linear`."""

    input: Node
    weight: Node
    bias: Node | None


def _head_of(logits: Any, readers: Readers) -> _Head | None:
    """The `linear` that gives these logits, classes last, if nothing else reads them.

    What happens to their rows after it, such as a shift by one token, is done to its input.
    """
    if not isinstance(logits, Node) or not logits.spec or readers[logits] > 1:
        return None
    if logits.name == "linear":
        return _Head(*logits.args) if len(logits.args[1].spec.shape) == 2 else None
    if logits.name not in ("reshape", "slice", "select", "narrow", "add", "_to_copy"):
        return None
    source, (*rows, classes) = logits.args[0], logits.spec.shape or (0,)
    head = _head_of(source, readers)
    if head is None or source.spec.shape[-1] != classes:
        return None
    x = head.input
    spec = Spec((*rows, x.spec.shape[-1]), x.spec.dtype)
    match logits:
        case Node("reshape"):
            return head._replace(input=reshaped(x, spec.shape))
        case Node("add", (_, Node() as bias, 1)) if not head.bias and source.spec == logits.spec:
            is_bias = bias.spec.shape in ((classes,), (1, classes))
            is_bias &= bias.spec.dtype == source.spec.dtype == spec.dtype
            return head._replace(bias=reshaped(bias, (classes,))) if is_bias else None
        case Node("_to_copy") if logits.spec.dtype == torch.float32 != source.spec.dtype:
            return head if source.spec.dtype.itemsize < 4 else None
        case Node("slice") if source.spec == logits.spec:
            return head
        case Node("slice" | "select" | "narrow", (_, dim, *rest)):
            if dim not in (-1, len(source.spec.shape) - 1):
                return head._replace(input=computed(logits.name, logits.run, (x, dim, *rest), spec))
    return None


def _with_classes_last(logits: Node, readers: Readers) -> Node | None:
    """`cross_entropy` has them in dim 1."""
    match len(logits.spec.shape), logits:
        case 2, _:
            return logits
        case 3, Node("transpose" | "permute", (source, *dims)) if readers[logits] == 1:
            return source if dims in ([1, 2], [2, 1], [1, -1], [-1, 1], [(0, 2, 1)]) else None
    return None


def _head_and_loss(node: Node, readers: Readers) -> Node | None:
    """`cross_entropy(linear(x, weight, bias), target)`, which need never hold all the logits."""
    logits, target, class_weights, reduction, ignore_index, smoothing = node.args
    head = _head_of(_with_classes_last(logits, readers), readers)
    if head is None or target.spec.is_inexact:
        return None

    def loss(x: Array, weight: Array, bias: Any, target: Array, class_weights: Any) -> Array:
        options = REDUCTIONS[reduction], ignore_index, smoothing, jax_dtype(node.spec.dtype)
        args = x, weight, target, bias, class_weights, *options
        # As the op itself, but that half-precision logits may give a float32 loss.
        found = watcher.call("linear_cross_entropy", lambda args, _: head_loss(*args), args, {})
        return ops.reshape(found, node.spec.shape) if node.spec.shape else found

    rows = math.prod(target.spec.shape)
    x = reshaped(head.input, (rows, head.input.spec.shape[-1]))
    args = x, head.weight, head.bias, reshaped(target, (rows,)), class_weights
    return computed("linear_cross_entropy", loss, args, node.spec)


_PATTERNS: dict[str, tuple[Callable[[Node, Readers], Node | None], ...]] = {
    "mul": (_tanh_gelu, _rms_norm, _weighted_rms_norm),
    "scaled_dot_product_attention": (_attention,),
    "cross_entropy_loss": (_head_and_loss,),
}
