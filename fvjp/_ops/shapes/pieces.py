"""Joining tensors, and cutting one into pieces."""

from collections.abc import Sequence
from itertools import pairwise

import jax.numpy as jnp
from jax import Array, lax

from fvjp._core import (
    MOST_PIECES,
    Shape,
    canonical_dim,
    converted,
    op,
    require_at_most,
    result_type,
    rule,
)
from fvjp._ops.indexing.addressing import Layout
from fvjp._ops.indexing.gathering import take
from fvjp._ops.shapes.permuting import movedim
from fvjp._ops.shapes.reshaping import replaced, require_dim, reshaped


def alike(tensors: Sequence[Array]) -> list[Array]:
    """The tensors, promoted to one dtype."""
    if not tensors:
        raise ValueError("tensors must not be empty")
    dtype = result_type(*tensors)
    return [converted(x, dtype) for x in tensors]


@rule(widen=False)
def _cat(xs: Sequence[Array], *, dim: int) -> Array:
    return jnp.concatenate(xs, dim)


@_cat.backward
def _(g: Array, y: Array, xs: Sequence[Array], *, dim: int) -> Sequence[Array]:
    return lax.split(g, [x.shape[dim] for x in xs], dim)


@op(aliases=["concat", "concatenate"], complex=True)
def cat(tensors: Sequence[Array], dim: int = 0) -> Array:
    """Join tensors along an existing dim. As in PyTorch, one of shape `(0,)` fits anywhere.

    Backward: each tensor's slice of `g`.
    """
    xs = alike(tensors)
    if any(x.ndim == 0 for x in xs):
        raise ValueError("a 0-d tensor has no dim to be joined along; use stack")
    xs = [x for x in xs if x.shape != (0,)] or xs[:1]
    first = xs[0]
    if first.shape == (0,):
        return first
    dim = canonical_dim(dim, first.ndim)
    for x in xs:
        if x.ndim != first.ndim or replaced(x.shape, dim) != replaced(first.shape, dim):
            raise ValueError(f"shapes {first.shape} and {x.shape} must agree apart from dim {dim}")
    return _cat(xs, dim=dim)


@rule(widen=False)
def _stack(xs: Sequence[Array], *, dim: int) -> Array:
    return jnp.stack(xs, dim)


@_stack.backward
def _(g: Array, y: Array, xs: Sequence[Array], *, dim: int) -> Sequence[Array]:
    return jnp.unstack(g, axis=dim)


@op(complex=True)
def stack(tensors: Sequence[Array], dim: int = 0) -> Array:
    """Join tensors of one shape along a new dim.

    Backward: each tensor's slice of `g`.
    """
    xs = alike(tensors)
    for x in xs:
        if x.shape != xs[0].shape:
            raise ValueError(f"tensors must have one shape, not {xs[0].shape} and {x.shape}")
    return _stack(xs, dim=canonical_dim(dim, xs[0].ndim + 1))


@rule(widen=False)
def _split(x: Array, *, sizes: Shape, dim: int) -> tuple[Array, ...]:
    return tuple(lax.split(x, sizes, dim))


@_split.backward
def _(g: Sequence[Array], y: Sequence[Array], x: Array, *, sizes: Shape, dim: int) -> Array:
    return jnp.concatenate(g, dim)


@op(method="none", complex=True)
def split(
    tensor: Array, split_size_or_sections: int | Sequence[int], dim: int = 0
) -> tuple[Array, ...]:
    """Cut along `dim` into pieces of the given sizes, or of one size and a shorter last piece.

    Backward: the pieces' `g`, concatenated, with zeros for an unused piece.
    """
    dim, sizes = require_dim(dim, tensor), split_size_or_sections
    length = tensor.shape[dim]
    if isinstance(sizes, int):
        if sizes < 0 or sizes == 0 < length:
            raise ValueError(f"the split size must be positive, not {sizes}")
        require_at_most(MOST_PIECES, "the number of pieces", length // max(sizes, 1))
        sizes = [min(sizes, length - start) for start in range(0, length, sizes or 1)] or [0]
    elif min(sizes, default=0) < 0 or sum(sizes) != length:
        raise ValueError(
            f"the sizes {sizes} must not be negative and must add up to {length}, "
            f"the size of dim {dim} of shape {tensor.shape}"
        )
    return _split(tensor, sizes=tuple(sizes), dim=dim) if sizes else ()


@op(complex=True)
def chunk(input: Array, chunks: int, dim: int = 0) -> tuple[Array, ...]:
    """Cut along `dim` into at most `chunks` pieces of one size, and a shorter last piece.

    Backward: that of `split`.
    """
    if chunks <= 0:
        raise ValueError(f"chunks must be positive, not {chunks}")
    require_at_most(
        MOST_PIECES, "chunks", 0 if input.shape[require_dim(dim, input)] != 0 else chunks
    )
    length = input.shape[dim]
    return split(input, -(-length // chunks) if length else [0] * chunks, dim)


@op(complex=True)
def tensor_split(
    input: Array, indices_or_sections: int | Sequence[int], dim: int = 0
) -> tuple[Array, ...]:
    """Cut along `dim` at the given indices, or into so many pieces of nearly one size.

    Backward: that of `split`.
    """
    dim, cuts = require_dim(dim, input), indices_or_sections
    length = input.shape[dim]
    if isinstance(cuts, int):
        if cuts <= 0:
            raise ValueError(f"the number of sections must be positive, not {cuts}")
        require_at_most(MOST_PIECES, "the number of sections", cuts)
        return split(input, [length // cuts + (i < length % cuts) for i in range(cuts)], dim)
    spans = [range(length)[start:stop] for start, stop in pairwise([0, *cuts, length])]
    if sum(map(len, spans)) == length:
        return split(input, [*map(len, spans)], dim)
    # Indices that go backwards make the pieces overlap.
    return tuple(piece(input, dim, span.start, len(span)) for span in spans)


@rule(widen=False)
def _unbind(x: Array, *, dim: int) -> tuple[Array, ...]:
    return jnp.unstack(x, axis=dim)


@_unbind.backward
def _(g: Sequence[Array], y: Sequence[Array], x: Array, *, dim: int) -> Array:
    return jnp.stack(g, dim)


@op(complex=True)
def unbind(input: Array, dim: int = 0) -> tuple[Array, ...]:
    """All the slices along `dim`, without that dim.

    Backward: the slices' `g`, stacked, with zeros for an unused slice.
    """
    dim = require_dim(dim, input)
    return _unbind(input, dim=dim) if input.shape[dim] else ()


@rule(widen=False)
def _window(x: Array, *, starts: Shape, stops: Shape, steps: Shape) -> Array:
    return lax.slice(x, starts, stops, steps)


@_window.backward
def _(g: Array, y: Array, x: Array, *, starts: Shape, stops: Shape, steps: Shape) -> Array:
    gaps = [
        (start, size - stop, step - 1)
        for size, start, stop, step in zip(x.shape, starts, stops, steps)
    ]
    return lax.pad(g, jnp.zeros((), g.dtype), gaps)


def window(x: Array, starts: Shape, stops: Shape, steps: Shape) -> Array:
    """A slice along every dim. Each stop is just past the last element that is taken."""
    is_whole = stops == x.shape and not any(starts) and set(steps) <= {1}
    return x if is_whole else _window(x, starts=starts, stops=stops, steps=steps)


def piece(x: Array, dim: int, start: int, length: int) -> Array:
    starts, stops = replaced((0,) * x.ndim, dim, start), replaced(x.shape, dim, start + length)
    return window(x, starts, stops, (1,) * x.ndim)


@op(overflow="estimated", complex=True)
def diff(
    input: Array,
    n: int = 1,
    dim: int = -1,
    prepend: Array | None = None,
    append: Array | None = None,
) -> Array:
    """The differences of neighbours along `dim`, taken `n` times.

    Backward: `g` shifted by one, minus `g`, each placed among zeros.
    """
    dim = require_dim(dim, input)
    if n < 0:
        raise ValueError(f"n must not be negative, but it is {n}")
    x = cat([part for part in (prepend, input, append) if part is not None], dim) if n else input
    for _ in range(min(n, x.shape[dim])):
        later, earlier = (piece(x, dim, start, x.shape[dim] - 1) for start in (1, 0))
        x = later ^ earlier if x.dtype == bool else later - earlier
    return x


@op(name="Tensor.unfold", complex=True)
def unfold(input: Array, dimension: int, size: int, step: int) -> Array:
    """The windows of `size` entries, `step` apart along `dimension`, in a new last dim.

    As in PyTorch, this is not `fvjp.unfold`, which cuts images into patches.

    Backward: each window's `g`, added where the window came from.
    """
    dim = canonical_dim(dimension, input.ndim, "dimension")
    length = input.shape[dim] if input.ndim else 1
    if not 0 <= size <= length:
        raise ValueError(f"size must be from 0 to {length}, that of dimension {dim}, not {size}")
    if step <= 0:
        raise ValueError(f"step must be positive, not {step}")
    if input.ndim == 0:
        return piece(reshaped(input, (1,)), 0, 0, size)
    sources = jnp.arange(0, length - size + 1, step)[:, None] + jnp.arange(size)
    return movedim(take(input, sources[..., None], Layout((dim,), dim)), dim + 1, -1)
