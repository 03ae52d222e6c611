"""An image's channels as the planes or the columns that the loops take."""

from typing import NamedTuple

from jax import Array

from fvjp._backends.native.images.entrywise import Image
from fvjp._core import Shape
from fvjp._core.kernel import shapes_channels_last


class Channels(NamedTuple):
    """`x` as `[batch, groups, channels of a group, *sizes]`, where each channel has one weight."""

    batch: int
    groups: int
    inner: int
    sizes: Shape
    spans_batch: bool

    @property
    def image(self) -> Image:
        return Image(self.batch, self.groups * self.inner, self.sizes)

    @property
    def lie_last(self) -> bool:
        return (self.batch, self.groups * self.inner, *self.sizes) in shapes_channels_last()

    def as_planes(self, x: Array) -> Array:
        lead = (self.batch, self.groups) if self.spans_batch else (1, self.batch * self.groups)
        return x.reshape(*lead, self.inner, -1)

    def as_columns(self, x: Array) -> Array:
        rows = self.image.as_rows(x)
        return rows.reshape(1 if self.spans_batch else self.batch, -1, rows.shape[1])

    def per_column(self, statistic: Array) -> Array:
        """From a value for each group to `[examples, 1, channels]`."""
        return statistic.reshape(-1, 1, self.groups).repeat(self.inner, 2)


def channels_of(shape: Shape, dims: Shape, affine: Shape) -> Channels | None:
    varying = {dim for dim, size in enumerate(affine) if size != 1}
    rest = tuple(range(2, len(shape)))
    if len(shape) < 2 or dims not in (rest, (0, *rest)) or not varying <= {1, 2}:
        return None
    single = Channels(shape[0], shape[1], 1, shape[2:], 0 in dims)
    if len(shape) == 2:
        return single
    grouped = Channels(shape[0], shape[1], shape[2], shape[3:], 0 in dims)
    # Where the weight does not show whether the third dim counts channels, the layout does.
    is_open = shape[2] == 1 or not varying
    return grouped if 2 in varying or (is_open and grouped.lie_last) else single
