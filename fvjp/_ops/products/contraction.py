"""The one rule behind every product: a contraction of two tensors with labelled dims."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from jax import Array, lax

from fvjp._core import (
    DType,
    kernel,
    result_type,
    rule,
    widened,
)
from fvjp._ops.reductions import sums
from fvjp._ops.shapes.reshaping import reshaped

Labels = tuple[int, ...]


@dataclass(frozen=True)
class Labelled:
    """A tensor with a label for each dim. Dims that share a label run along together."""

    array: Array
    labels: Labels

    @property
    def sizes(self) -> dict[int, int]:
        return dict(zip(self.labels, self.array.shape))

    def unstretched(self, sizes: dict[int, int]) -> "Labelled":
        """Without the dims of size 1 that broadcast to `sizes`, so that nothing is copied."""
        kept = {label: size for label, size in self.sizes.items() if size == sizes[label]}
        return Labelled(reshaped(self.array, [*kept.values()]), (*kept,))

    def summed(self, needed: Sequence[int]) -> "Labelled":
        """Summed over the labels that are not `needed`."""
        dims = [dim for dim, label in enumerate(self.labels) if label not in needed]
        if not dims:
            return self
        kept = tuple(label for label in self.labels if label in needed)
        return Labelled(sums.sum(self.array, dims, dtype=self.array.dtype), kept)


def label_sizes(operands: Sequence[Labelled]) -> dict[int, int]:
    """The size of each label, once the operands are broadcast."""
    sizes: dict[int, int] = {}
    for operand in operands:
        sizes |= {label: n for label, n in operand.sizes.items() if sizes.get(label, 1) == 1}
    return sizes


Axes = tuple[tuple[Labels, Labels], tuple[Labels, Labels]]
"""The dims of each factor that are summed, and those that are batch dims."""


@kernel
def dot_product(a: Array, b: Array, bias: Array | None, *, axes: Axes, dtype: DType) -> Array:
    """`lax.dot_general`, summed in at least float32, plus a bias, in `dtype`.

    The bias runs along the last dim, or has the result's shape and dtype.
    """
    y = lax.dot_general(a, b, axes, preferred_element_type=widened(a.dtype))
    return (y if bias is None else y + bias).astype(dtype)


def _dot(
    a: Array,
    in_a: Labels,
    b: Array,
    in_b: Labels,
    out: Labels,
    dtype: DType,
    bias: Array | None = None,
) -> Array:
    """The contraction, with `bias` along `b`'s own dim. Each label is in two places or three."""
    batch = [label for label in out if label in in_a and label in in_b]
    inner = [label for label in in_a if label not in out]
    rows = [label for label in in_a if label not in in_b]
    columns = [label for label in in_b if label not in in_a]
    if rows and columns and out.index(columns[0]) < out.index(rows[0]) and bias is None:
        return _dot(b, in_b, a, in_a, out, dtype)  # This spares transposing the result.
    summed, paired = (((*map(in_a.index, g),), (*map(in_b.index, g),)) for g in (inner, batch))
    y = dot_product(a, b, bias, axes=(summed, paired), dtype=dtype)
    return y.transpose([*map((batch + rows + columns).index, out)])


@kernel
def sum_of_rows(g: Array) -> Array:
    """Over all dims but the last, in at least float32."""
    return g.sum(range(g.ndim - 1), dtype=widened(g.dtype))


def _scaled(x: Array, factor: Array | None) -> Array:
    return x if factor is None else x * factor


Signature = Sequence[Labels]
"""The labels of the two factors, of the bias and of the result."""


@rule(promote=False)
def _contract(
    a: Array,
    b: Array,
    bias: Array | None,
    alpha: Array | None,
    beta: Array | None,
    *,
    labels: Signature,
) -> Array:
    in_a, in_b, in_bias, out = labels
    is_layers = in_bias == tuple(label for label in in_b if label not in in_a) == out[-1:] != ()
    if alpha is None and beta is None and (bias is None or is_layers):
        return _dot(a, in_a, b, in_b, out, a.dtype, bias)
    y = _scaled(_dot(a, in_a, b, in_b, out, widened(a.dtype)), alpha)
    if bias is not None:
        shape = [size if label in in_bias else 1 for label, size in zip(out, y.shape)]
        y += _scaled(bias.reshape(shape).astype(y.dtype), beta)
    return y.astype(a.dtype)


@_contract.backward
def _(
    g: Array, y: Array, a: Array, b: Array, bias: Any, alpha: Any, beta: Any, *, labels: Signature
) -> tuple[Array | None, ...]:
    in_a, in_b, in_bias, out = labels
    dtype = g.dtype if alpha is None else widened(g.dtype)
    to_a = _dot(g, out, b, in_b, in_a, dtype)
    stretched = [dim for dim, label in enumerate(out) if label not in in_bias]
    to_bias = (
        sum_of_rows(g) if in_bias == out[-1:] != () else g.sum(stretched, dtype=widened(g.dtype))
    )
    return (
        _scaled(to_a, alpha),
        _scaled(_dot(g, out, a, in_a, in_b, dtype), alpha),
        _scaled(to_bias, beta),
        None if alpha is None else to_a * a,
        None if beta is None else to_bias * bias,
    )


@_contract.vmap
def _(mapped: Sequence[bool], *args: Any, labels: Signature) -> Array | None:
    if not any(mapped[:2]) or any(mapped[3:]):
        return None
    new = 1 + max((label for group in labels for label in group), default=0)
    extended = [(new, *group) if has else group for has, group in zip([*mapped[:3], True], labels)]
    return _contract(*args, labels=extended)


def contract(
    a: Labelled,
    b: Labelled,
    out: Labels,
    bias: Array | None = None,
    *,
    alpha: Array | None = None,
    beta: Array | None = None,
) -> Array:
    """`alpha·a·b`, summed over the labels that `out` lacks, plus `beta·bias`, broadcast."""
    sizes, dtype = label_sizes([a, b]), result_type(a.array, b.array)
    a, b = a.unstretched(sizes), b.unstretched(sizes)
    a, b = a.summed(b.labels + out), b.summed(a.labels + out)
    in_bias: Labels = ()
    if bias is not None:
        addend = Labelled(bias, out[len(out) - bias.ndim :]).unstretched(sizes)
        bias, in_bias = addend.array, addend.labels
    labels = (a.labels, b.labels, in_bias, out)
    left, right = a.array.astype(dtype), b.array.astype(dtype)
    return _contract(left, right, bias, alpha, None if bias is None else beta, labels=labels)
