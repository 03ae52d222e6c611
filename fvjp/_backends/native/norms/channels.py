"""An image's channels as the planes or the columns that the loops take."""

import math
from typing import NamedTuple

from jax import Array

from fvjp._backends.native.runtime import (
    LANES,
)
from fvjp._core import Shape
from fvjp._core.kernel import shapes_channels_last
from fvjp._jax import channels_first, channels_last


class Channels(NamedTuple):
    """`x` as `[batch, groups, channels of a group, *sizes]`, where each channel has one weight."""

    batch: int
    groups: int
    inner: int
    sizes: Shape
    spans_batch: bool

    @property
    def are_columns(self) -> bool:
        shape = self.batch, self.groups * self.inner, *self.sizes
        return shape in shapes_channels_last() or math.prod(self.sizes) < LANES

    def as_planes(self, x: Array) -> Array:
        lead = (self.batch, self.groups) if self.spans_batch else (1, self.batch * self.groups)
        return x.reshape(*lead, self.inner, -1)

    def as_columns(self, x: Array) -> Array:
        images = channels_last(x.reshape(self.batch, -1, *self.sizes))
        return images.reshape(1 if self.spans_batch else self.batch, -1, images.shape[-1])

    def from_columns(self, y: Array, like: Array) -> Array:
        images = y.astype(like.dtype).reshape(self.batch, *self.sizes, -1)
        return channels_first(images).reshape(like.shape)

    def per_column(self, statistic: Array) -> Array:
        """From a value for each group to `[examples, 1, channels]`."""
        return statistic.reshape(-1, 1, self.groups).repeat(self.inner, 2)


def channels_of(shape: Shape, dims: Shape, affine: Shape) -> Channels | None:
    varying = {dim for dim, size in enumerate(affine) if size != 1}
    rest = tuple(range(2, len(shape)))
    if len(shape) < 2 or dims not in (rest, (0, *rest)) or not varying <= {1, 2}:
        return None
    if 2 in varying:
        return Channels(shape[0], shape[1], shape[2], shape[3:], 0 in dims)
    return Channels(shape[0], shape[1], 1, shape[2:], 0 in dims)
