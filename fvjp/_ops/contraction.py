"""The one rule behind every product: a contraction of two tensors with labelled dims."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import jax
import jax.numpy as jnp
from jax import Array, lax

from fvjp._core import Tuned, rule, widened
from fvjp._ops import sums
from fvjp._ops.reshaping import reshaped

Labels = tuple[int, ...]

_TRANSPOSED_IS_SLOW = jax.__version_info__ < (0, 12)
"""Until then, XLA's fastest CPU kernel takes no transposed left factor, which costs a sixth."""
_FEWEST_COLUMNS = 512
"""With fewer in the result, the product is too cheap to repay a copy of its left factor."""
_LARGEST_COPY = 1 << 24
"""In bytes. A larger copy leaves the cache, and takes as long as the faster kernel saves."""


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


def _general(a: Array, b: Array, *, axes: Axes) -> Array:
    return lax.dot_general(a, b, axes, preferred_element_type=widened(a.dtype))


def _transposing_first(a: Array, b: Array, *, axes: Axes) -> Array:
    """A product that sums over the leading dims of `a`, as a weight's gradient does."""
    (inner, of_b), _ = axes
    last = tuple(range(a.ndim - len(inner), a.ndim))

    def product() -> Array:
        moved = lax.optimization_barrier(jnp.moveaxis(a, inner, last))  # Or XLA folds it back in.
        return _general(moved, b, axes=((last, of_b), ((), ())))

    # XLA moves nothing out of a branch. It would otherwise make the copy in the forward pass, and
    # hold it until here.
    shape = jax.eval_shape(product)
    return lax.cond(lax.optimization_barrier(True), product, lambda: jnp.zeros_like(shape))


def _transposing_pays(a: Array, b: Array, *, axes: Axes) -> bool:
    (inner, _), (batch, _) = axes
    if not _TRANSPOSED_IS_SLOW or batch or not inner or a.ndim - 1 in inner:
        return False
    depth = math.prod(a.shape[dim] for dim in inner)
    return 0 < a.size * a.dtype.itemsize <= _LARGEST_COPY and b.size >= _FEWEST_COLUMNS * depth


def _on_cpu(a: Array, b: Array, *, axes: Axes) -> Array:
    # XLA's bfloat16 kernel takes 1.6 times as long as its float32 one, measured with AVX2.
    a, b = a.astype(widened(a.dtype)), b.astype(widened(b.dtype))
    product = _transposing_first if _transposing_pays(a, b, axes=axes) else _general
    return product(a, b, axes=axes)


def _differs_on_cpu(a: Array, b: Array, *, axes: Axes) -> bool:
    return a.dtype == jnp.bfloat16 or _transposing_pays(a, b, axes=axes)


_product = Tuned(_general, _on_cpu, when=_differs_on_cpu)


def _dot(a: Array, in_a: Labels, b: Array, in_b: Labels, out: Labels) -> Array:
    """The contraction, in float32 for half precision. Each label is in two places or three."""
    batch = [label for label in out if label in in_a and label in in_b]
    inner = [label for label in in_a if label not in out]
    rows = [label for label in in_a if label not in in_b]
    columns = [label for label in in_b if label not in in_a]
    if rows and columns and out.index(columns[0]) < out.index(rows[0]):
        return _dot(b, in_b, a, in_a, out)  # This spares transposing the result.
    axes = [((*map(in_a.index, group),), (*map(in_b.index, group),)) for group in (inner, batch)]
    y = _product(a, b, axes=tuple(axes))
    return y.transpose([*map((batch + rows + columns).index, out)])


def _scaled(x: Array, factor: float) -> Array:
    return x if factor == 1 else x * factor


Signature = Sequence[Labels]
"""The labels of the two factors, of the bias and of the result."""


@rule(widen=False)
def _contract(
    a: Array, b: Array, bias: Array | None, *, labels: Signature, alpha: float, beta: float
) -> Array:
    in_a, in_b, in_bias, out = labels
    y = _scaled(_dot(a, in_a, b, in_b, out), alpha)
    if bias is not None:
        shape = [size if label in in_bias else 1 for label, size in zip(out, y.shape)]
        y += _scaled(bias.reshape(shape).astype(y.dtype), beta)
    return y.astype(a.dtype)


@_contract.backward
def _(
    g: Array,
    y: Array,
    a: Array,
    b: Array,
    bias: Array | None,
    *,
    labels: Signature,
    alpha: float,
    beta: float,
) -> tuple[Array, Array, Array]:
    in_a, in_b, in_bias, out = labels
    spread = [dim for dim, label in enumerate(out) if label not in in_bias]
    return (
        _scaled(_dot(g, out, b, in_b, in_a), alpha),
        _scaled(_dot(g, out, a, in_a, in_b), alpha),
        _scaled(g.sum(spread, dtype=widened(g.dtype)), beta),
    )


@_contract.vmap
def _(
    mapped: Sequence[bool],
    a: Array,
    b: Array,
    bias: Array | None,
    *,
    labels: Signature,
    alpha: float,
    beta: float,
) -> Array | None:
    if not any(mapped[:2]):
        return None
    new = 1 + max((label for group in labels for label in group), default=0)
    extended = [(new, *group) if has else group for has, group in zip([*mapped, True], labels)]
    return _contract(a, b, bias, labels=extended, alpha=alpha, beta=beta)


def contract(
    a: Labelled,
    b: Labelled,
    out: Labels,
    bias: Array | None = None,
    *,
    alpha: float = 1,
    beta: float = 1,
) -> Array:
    """`alpha·a·b`, summed over the labels that `out` lacks, plus `beta·bias`, broadcast."""
    sizes = label_sizes([a, b])
    a, b = a.unstretched(sizes), b.unstretched(sizes)
    a, b = a.summed(b.labels + out), b.summed(a.labels + out)
    in_bias: Labels = ()
    if bias is not None:
        addend = Labelled(bias, out[len(out) - bias.ndim :]).unstretched(sizes)
        bias, in_bias = addend.array, addend.labels
    labels = (a.labels, b.labels, in_bias, out)
    return _contract(a.array, b.array, bias, labels=labels, alpha=alpha, beta=beta)
