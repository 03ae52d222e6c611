"""From PyTorch's `n`, `s`, `dim` and `norm` to a transform of a padded or trimmed signal."""

import math
from collections.abc import Sequence
from typing import Literal

from jax import Array

from fvjp._core import (
    MOST_STEPS,
    Shape,
    canonical_dims,
    complex_dtype,
    converted,
    require_at_most,
)
from fvjp._jax import is_symbolic
from fvjp._ops.complex.parts import conj
from fvjp._ops.elementwise.operands import as_float
from fvjp._ops.fourier.rules import complex_transform, inverse_real_transform, real_transform
from fvjp._ops.shapes.padding import pad

Norm = Literal["backward", "ortho", "forward"] | None
Ints = int | Sequence[int] | None

_POWERS = {None: 0, "backward": 0, "ortho": 0.5, "forward": 1}
"""The power of the signal's size that divides the forward transform."""


def _dims(x: Array, s: Ints, dim: Ints) -> dict[int, int | None]:
    """The transformed dims in the user's order, each with its size if one is asked for."""
    # In a sequence, and only there, -1 stands for the default.
    sizes = [s] if isinstance(s, int) else [None if size == -1 else size for size in s or ()]
    if dim is None:
        if len(sizes) > x.ndim:
            raise ValueError(f"s {s} has more sizes than input of shape {x.shape} has dims")
        dim = range(x.ndim - len(sizes) if s is not None else 0, x.ndim)
    dims = canonical_dims(dim, x.ndim)
    if dims and not x.ndim:
        raise IndexError(f"dim {dim} is out of range: the tensor is 0-d")
    if s is not None and len(sizes) != len(dims):
        raise ValueError(f"s {s} must have one size for each of dim {dim}")
    return dict(zip(dims, sizes or [None] * len(dims)))


def _lengths(x: Array, asked: dict[int, int | None]) -> dict[int, int]:
    lengths = {dim: x.shape[dim] if size is None else size for dim, size in asked.items()}
    for dim, length in lengths.items():
        if is_symbolic(length):
            raise ValueError(f"dim {dim} is transformed, so its size must be known, not {length}")
        if length < 1:
            raise ValueError(
                f"the signal must have at least 1 point along dim {dim}, not {length}; "
                f"input has shape {x.shape}"
            )
        require_at_most(MOST_STEPS, "a signal's length", length)
    return lengths


def _resized(x: Array, sizes: dict[int, int]) -> Array:
    """`x` padded with zeros or trimmed, at the end of each dim."""
    changes = [sizes[dim] - size if dim in sizes else 0 for dim, size in enumerate(x.shape)]
    return pad(x, [n for change in changes[::-1] for n in (0, change)]) if any(changes) else x


def _scale(lengths: dict[int, int], norm: Norm) -> float:
    """The factor of the forward transform. That of the inverse is its reciprocal."""
    return math.prod(lengths.values()) ** -float(_POWERS[norm])


def _halved_last(asked: dict[int, int | None]) -> Shape:
    """The dims, in an order that spares transposes, apart from the halved one."""
    if not asked:
        raise ValueError("there must be at least one dim to transform")
    *others, last = asked
    return (*sorted(others), last)


def of_complex(input: Array, s: Ints, dim: Ints, norm: Norm, *, inverse: bool) -> Array:
    """`fftn`, or `ifftn`."""
    x = as_float(input)
    lengths = _lengths(x, _dims(x, s, dim))
    if not lengths:
        return converted(x, complex_dtype(x.dtype))
    scale = _scale(lengths, norm) ** (-1 if inverse else 1)
    dims = tuple(sorted(lengths))
    return complex_transform(_resized(x, lengths), dims=dims, inverse=inverse, scale=scale)


def of_real(input: Array, s: Ints, dim: Ints, norm: Norm, *, inverse: bool) -> Array:
    """`rfftn`, or `ihfftn`."""
    x = as_float(input)
    asked = _dims(x, s, dim)
    dims, lengths = _halved_last(asked), _lengths(x, asked)
    scale = _scale(lengths, norm)
    if inverse:
        scale = 1 / (scale * math.prod(lengths.values()))
    half = real_transform(_resized(x, lengths), dims=dims, scale=scale)
    return conj(half) if inverse else half


def of_hermitian(input: Array, s: Ints, dim: Ints, norm: Norm, *, inverse: bool) -> Array:
    """`hfftn`, or `irfftn`."""
    z = as_float(input)
    asked = _dims(z, s, dim)
    *_, last = dims = _halved_last(asked)
    if asked[last] is None:
        asked[last] = 2 * (z.shape[last] - 1)
    lengths = _lengths(z, asked)
    z, scale = _resized(z, lengths | {last: lengths[last] // 2 + 1}), _scale(lengths, norm)
    scale = 1 / scale if inverse else scale * math.prod(lengths.values())
    return inverse_real_transform(
        z if inverse else conj(z), dims=dims, length=lengths[last], scale=scale
    )
