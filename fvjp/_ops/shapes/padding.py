"""Padding."""

from collections.abc import Sequence
from typing import Literal

import jax.numpy as jnp
from jax import Array, lax

from fvjp._core import (
    MOST_STEPS,
    op,
    require_at_most,
    rule,
)
from fvjp._ops.creation.factories import as_fill, check_fill
from fvjp._ops.shapes.pieces import piece

Widths = Sequence[tuple[int, int]]


@rule(widen=False)
def _surround(x: Array, value: Array, *, widths: Widths) -> Array:
    return lax.pad(x, value, [(before, after, 0) for before, after in widths])


@_surround.backward
def _(g: Array, y: Array, x: Array, value: Array, *, widths: Widths) -> tuple[Array, Array]:
    undone = [(-before, -after, 0) for before, after in widths]
    is_added = lax.pad(jnp.zeros(x.shape, bool), True, [(*pair, 0) for pair in widths])
    return lax.pad(g, jnp.zeros((), g.dtype), undone), jnp.where(is_added, g, 0)


def _sources(size: int, before: int, after: int, mode: str) -> list[tuple[int, int]]:
    """The start and the stop of the entries that each of the two borders copies."""
    if mode == "reflect":
        return [(1, 1 + before), (size - 1 - after, size - 1)]
    if mode == "circular":
        return [(size - before, size), (0, after)]
    return [(0, 1), (size - 1, size)]


@rule
def _extend(x: Array, *, dim: int, before: int, after: int, mode: str) -> Array:
    def border(start: int, stop: int, width: int) -> Array:
        source = lax.slice_in_dim(x, start, stop, axis=dim)
        if mode == "replicate":
            return source.repeat(width, dim)
        return jnp.flip(source, dim) if mode == "reflect" else source

    first, last = _sources(x.shape[dim], before, after, mode)
    return jnp.concatenate([border(*first, before), x, border(*last, after)], dim)


@_extend.backward
def _(g: Array, y: Array, x: Array, *, dim: int, before: int, after: int, mode: str) -> Array:
    size = x.shape[dim]

    def returned(start: int, stop: int, border: Array) -> Array:
        if mode == "replicate":
            border = border.sum(dim, keepdims=True)
        gaps = [(start, size - stop) if d == dim else (0, 0) for d in range(x.ndim)]
        return jnp.pad(jnp.flip(border, dim) if mode == "reflect" else border, gaps)

    first, last = _sources(size, before, after, mode)
    front, middle, back = lax.split(g, (before, size, after), dim)
    return middle + returned(*first, front) + returned(*last, back)


def _pad_with_copies(x: Array, dim: int, before: int, after: int, mode: str) -> Array:
    size = x.shape[dim]
    length = size + before + after
    if size == 0 or length < 1:
        raise ValueError(f"{mode} padding {(before, after)} of dim {dim} of size {size} is empty")
    cut, before, after = max(-before, 0), max(before, 0), max(after, 0)
    if mode == "circular":
        # This mode alone wraps what is left once a negative padding has cut its part off.
        size = max(length - before - after, 0)
        x, cut = piece(x, dim, min(cut, x.shape[dim]), size), 0
    limit = {"reflect": size - 1, "circular": size}.get(mode)
    if limit is not None and max(before, after) > limit:
        raise ValueError(
            f"{mode} padding of dim {dim} of size {size} can be at most {limit}, "
            f"not {max(before, after)}"
        )
    if before or after:
        x = _extend(x, dim=dim, before=before, after=after, mode=mode)
    return piece(x, dim, cut, length)


@op(check=check_fill, complex=True)
def pad(
    input: Array,
    pad: Sequence[int],
    mode: Literal["constant", "reflect", "replicate", "circular"] = "constant",
    value: Array | float | None = None,
) -> Array:
    """Pad the last dim by `pad[0]` and `pad[1]`, the one before by the next pair, and so on.

    A negative padding cuts entries off.

    Backward: the middle of `g`, plus each border added to the entries that it copies.
    """
    if len(pad) % 2 or len(pad) > 2 * input.ndim:
        raise ValueError(f"pad {pad} must hold pairs, at most one a dim of shape {input.shape}")
    require_at_most(MOST_STEPS, "a padding", *pad)
    pairs = list(zip(pad[::2], pad[1::2]))
    widths = [(0, 0)] * (input.ndim - len(pairs)) + pairs[::-1]
    if mode == "constant":
        for size, (before, after) in zip(input.shape, widths):
            if size + min(before, 0) + min(after, 0) < 0:
                raise ValueError(f"pad {pad} cuts off more than shape {input.shape} has")
        fill = as_fill(0 if value is None else value, input.dtype, "value")
        return _surround(input, fill, widths=widths)
    if isinstance(value, Array) or value:
        raise ValueError(f"value is for constant padding only, not for mode {mode!r}")
    if len(pairs) not in (1, 2, 3) or input.ndim - len(pairs) not in (1, 2):
        raise ValueError(
            f"{mode} padding takes one to three dims that follow one or two others, but pad is "
            f"{pad} for shape {input.shape}"
        )
    for dim in range(input.ndim - len(pairs), input.ndim):
        input = _pad_with_copies(input, dim, *widths[dim], mode)
    return input
