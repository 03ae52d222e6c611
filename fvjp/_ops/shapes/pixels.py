"""Trading channels for resolution."""

from jax import Array

from fvjp._core import (
    op,
)
from fvjp._ops.shapes.permuting import movedim
from fvjp._ops.shapes.reshaping import reshaped


def _check(x: Array, factor: int, name: str) -> None:
    if x.ndim < 3:
        raise ValueError(f"input must have shape (..., channels, height, width), not {x.shape}")
    if factor <= 0:
        raise ValueError(f"{name} must be positive, not {factor}")


@op(complex=True)
def pixel_shuffle(input: Array, upscale_factor: int) -> Array:
    """From shape `(..., C·r², H, W)` to `(..., C, H·r, W·r)`, for `r = upscale_factor`.

    Backward: `pixel_unshuffle(g)`.
    """
    _check(input, upscale_factor, "upscale_factor")
    (*batch, channels, height, width), r = input.shape, upscale_factor
    if channels % r**2:
        raise ValueError(f"the {channels} channels must be a multiple of upscale_factor², {r**2}")
    blocks = reshaped(input, (*batch, channels // r**2, r, r, height, width))
    shape = (*batch, channels // r**2, height * r, width * r)
    return reshaped(movedim(blocks, (-4, -3), (-3, -1)), shape)


@op(complex=True)
def pixel_unshuffle(input: Array, downscale_factor: int) -> Array:
    """From shape `(..., C, H·r, W·r)` to `(..., C·r², H, W)`, for `r = downscale_factor`.

    Backward: `pixel_shuffle(g)`.
    """
    _check(input, downscale_factor, "downscale_factor")
    (*batch, channels, height, width), r = input.shape, downscale_factor
    if height % r or width % r:
        raise ValueError(f"height {height} and width {width} must be multiples of the factor, {r}")
    blocks = reshaped(input, (*batch, channels, height // r, r, width // r, r))
    shape = (*batch, channels * r**2, height // r, width // r)
    return reshaped(movedim(blocks, (-3, -1), (-4, -3)), shape)
