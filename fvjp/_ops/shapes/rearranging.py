"""The named cases of flattening, flipping and permuting."""

from collections.abc import Sequence

from jax import Array

from fvjp._core import canonical_dims, op
from fvjp._ops.shapes.diagonals import diag_embed
from fvjp._ops.shapes.permuting import flip, transpose
from fvjp._ops.shapes.reshaping import replaced, reshaped


def _require_dims(x: Array, least: int) -> None:
    if x.ndim < least:
        raise ValueError(f"input must be at least {least}-d, not of shape {x.shape}")


@op(complex=True)
def ravel(input: Array) -> Array:
    """The elements as a vector.

    Backward: that of `reshape`.
    """
    return reshaped(input, (input.size,))


@op(complex=True)
def diagflat(input: Array, offset: int = 0) -> Array:
    """The square matrix with all the elements of `input` on one diagonal.

    Backward: that of `diag_embed`.
    """
    return diag_embed(ravel(input), offset)


@op(complex=True)
def flipud(input: Array) -> Array:
    """Reverse dim 0.

    Backward: `g`, flipped.
    """
    _require_dims(input, 1)
    return flip(input, (0,))


@op(complex=True)
def fliplr(input: Array) -> Array:
    """Reverse dim 1.

    Backward: `g`, flipped.
    """
    _require_dims(input, 2)
    return flip(input, (1,))


@op(complex=True)
def rot90(input: Array, k: int = 1, dims: Sequence[int] = (0, 1)) -> Array:
    """Turn by `k` right angles, from the first of two `dims` towards the second.

    Backward: `g`, turned back.
    """
    _require_dims(input, 2)
    if len(dims) != 2:
        raise ValueError(f"dims must name two dims, not {dims}")
    first, second = canonical_dims(dims, input.ndim, "dims")
    flipped = flip(input, [(), (second,), (first, second), (first,)][k % 4])
    return transpose(flipped, first, second) if k % 2 else flipped


@op(complex=True)
def channel_shuffle(input: Array, groups: int) -> Array:
    """Interleave `groups` groups of the channels in `(N, C, ...)`.

    Backward: `g`, shuffled back.
    """
    _require_dims(input, 3)
    channels = input.shape[1]
    if groups <= 0 or channels % groups:
        raise ValueError(
            f"groups must be positive and divide the {channels} channels, not {groups}"
        )
    grouped = reshaped(input, replaced(input.shape, 1, groups, channels // groups))
    return reshaped(transpose(grouped, 1, 2), input.shape)
