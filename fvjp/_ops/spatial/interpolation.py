"""`interpolate`: each of its modes is a stencil for one dim, applied to every spatial dim."""

import math
from collections.abc import Callable, Sequence
from typing import Any, Literal

import jax.numpy as jnp
import numpy as np
from jax import Array

from fvjp._core import (
    MOST_STEPS,
    Shape,
    op,
    require_at_most,
    require_floating,
    require_size,
)
from fvjp._ops.spatial.average_pooling import adaptive_average
from fvjp._ops.spatial.stencils import Stencil, resample
from fvjp._ops.spatial.windows import Sizes, Table, require_entries

Mode = Literal[
    "nearest", "nearest-exact", "area", "linear", "bilinear", "trilinear", "bicubic", "lanczos"
]

CUBIC_SHARPNESS = -0.75
"""Keys' parameter, as OpenCV has it. With `antialias` PyTorch follows Pillow, which has −0.5."""

_RANKS = {"linear": 1, "bilinear": 2, "bicubic": 2, "lanczos": 2, "trilinear": 3}
"""The modes that blend neighbours, and the spatial dims that each takes."""


def cubic_near(d: Any, a: float) -> Any:
    """Keys' cubic filter at a distance `d` of at most 1."""
    return ((a + 2) * d - (a + 3)) * d * d + 1


def cubic_far(d: Any, a: float) -> Any:
    """Keys' cubic filter at a distance `d` from 1 to 2."""
    return a * (d - 1) * (d - 2) ** 2


def _cubic(d: Table, a: float) -> Table:
    return np.where(d < 1, cubic_near(d, a), cubic_far(d, a))


_FILTERS: dict[str, tuple[int, Callable[[Table], Table]]] = {
    "bilinear": (1, lambda d: 1 - d),
    "bicubic": (2, lambda d: _cubic(d, -0.5)),
    "lanczos": (3, lambda d: np.where(d % 1 == 0, d == 0, np.sinc(d) * np.sinc(d / 3))),
}
"""For `antialias`: each filter's radius, and its value at a distance within that."""


def _nearest(size: int, count: int, step: float, exact: bool) -> Stencil:
    if not exact and count in (size, 2 * size):
        step = size / count
    # PyTorch finds the entry in float32 whatever the dtype, and that decides near a boundary.
    places = np.arange(count, dtype=np.float32) + np.float32(0.5 * exact)
    entries = np.minimum((places * np.float32(step)).astype(int), size - 1)
    return Stencil.of(size, entries[:, None], 1)


def _blended(size: int, count: int, step: float, cubic: bool, align_corners: bool) -> Stencil:
    places = np.arange(count, dtype=float)[:, None]
    if align_corners:
        centres = places * (size - 1) / max(count - 1, 1)
    else:
        centres = places if count == size and not cubic else (places + 0.5) * step - 0.5
    entries = np.floor(centres).astype(int) + (np.arange(-1, 3) if cubic else np.arange(2))
    distances = abs(entries - centres)
    weights = _cubic(distances, CUBIC_SHARPNESS) if cubic else 1 - distances
    return Stencil.of(size, entries.clip(0, size - 1), weights)


def _antialiased(size: int, count: int, step: float, mode: str, align_corners: bool) -> Stencil:
    if count == size:
        return Stencil.of(size, np.arange(size)[:, None], 1)
    if align_corners:
        step = (size - 1) / (count - 1) if count > 1 else 0
    radius, weigh = _FILTERS[mode]
    stretch = max(step, 1)
    centres = (np.arange(count)[:, None] + 0.5) * step
    firsts = np.maximum(centres - radius * stretch + 0.5, 0).astype(int)
    entries = firsts + np.arange(2 * math.ceil(radius * stretch) + 1)
    distances = abs(entries + 0.5 - centres) / stretch
    weights = np.where((distances < radius) & (entries < size), weigh(distances), 0)
    totals = weights.sum(1, keepdims=True)
    return Stencil.of(size, entries, weights / np.where(totals == 0, 1, totals))


def _one_for_each(value: Any, sizes: Shape, name: str) -> tuple[Any, ...]:
    values = value if isinstance(value, tuple) else (value,) * len(sizes)
    if len(values) != len(sizes):
        raise ValueError(f"{name} {value} does not match the input's spatial size {sizes}")
    return values


def _counts_and_steps(
    sizes: Shape, size: Sizes | None, scale_factor: float | Sequence[float] | None, recompute: bool
) -> tuple[Shape, list[float]]:
    """The size of the result, and how far apart its entries lie in the input."""
    if (size is None) == (scale_factor is None):
        raise ValueError("give exactly one of size and scale_factor")
    if size is None:
        factors = _one_for_each(scale_factor, sizes, "scale_factor")
        if not all(map(math.isfinite, factors)):
            raise ValueError(f"scale_factor must be finite, not {scale_factor}")
        counts = tuple(math.floor(n * factor) for n, factor in zip(sizes, factors))
    elif recompute:
        raise ValueError("recompute_scale_factor has no meaning together with size")
    else:
        counts = _one_for_each(size, sizes, "size")
    if min(counts) < 1:
        raise ValueError(f"the result's size must be positive, but would be {counts}")
    require_at_most(MOST_STEPS, "a size of the result", *counts)
    if size is None and not recompute:
        return counts, [1 / factor for factor in factors]
    return counts, [n / count for n, count in zip(sizes, counts)]


def _check_mode(shape: Shape, mode: Mode, align_corners: bool | None, antialias: bool) -> None:
    ndims = [_RANKS[mode] + 2] if mode in _RANKS else [3, 4, 5]
    if len(shape) not in ndims:
        wanted = " or ".join(map(str, ndims))
        raise ValueError(f"mode {mode!r} needs input with {wanted} dims, not of shape {shape}")
    require_entries(shape[1:])
    if align_corners is not None and mode not in _RANKS:
        raise ValueError(f"align_corners has no meaning in mode {mode!r}")
    if antialias and mode not in _FILTERS:
        raise ValueError(f"antialias works in the modes {', '.join(_FILTERS)}, not in {mode!r}")
    if mode == "lanczos" and (align_corners or not antialias):
        raise ValueError("mode 'lanczos' needs antialias=True and does not take align_corners=True")


@op
def interpolate(
    input: Array,
    size: Sizes | None = None,
    scale_factor: float | Sequence[float] | None = None,
    mode: Mode = "nearest",
    align_corners: bool | None = None,
    recompute_scale_factor: bool | None = None,
    antialias: bool = False,
) -> Array:
    """Resize the one to three spatial dims of `[batch, channels, *sizes]`.

    A uint8 image is rounded and saturated after each dim, as in PyTorch and Pillow. Their weights
    are in fixed point, so a level can differ by 1 or 2.

    Backward: `g` times each weight, added to the entry that it weighed. An entry of weight 0 takes
    no part, so a NaN there does not spread.
    """
    _check_mode(input.shape, mode, align_corners, antialias)
    sizes = input.shape[2:]
    counts, steps = _counts_and_steps(sizes, size, scale_factor, bool(recompute_scale_factor))
    require_size([*input.shape[:2], *counts])
    if mode == "area":
        return adaptive_average(input, counts)

    def stencil(size: int, count: int, step: float) -> Stencil:
        if mode not in _RANKS:
            return _nearest(size, count, step, mode == "nearest-exact")
        if antialias:
            return _antialiased(size, count, step, mode, bool(align_corners))
        return _blended(size, count, step, mode == "bicubic", bool(align_corners))

    stencils = [*map(stencil, sizes, counts, steps)]
    if input.dtype == jnp.uint8:
        for dim, each in reversed(list(enumerate(stencils, 2))):
            y = each.along(input.astype(jnp.float32), dim)
            input = jnp.floor(y + 0.5).clip(0, 255).astype(jnp.uint8)
        return input
    require_floating(input=input)
    return resample(input, stencils=stencils)
