"""The geometry of a sliding window, shared by convolutions, pools, `unfold` and `fold`."""

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, TypeAlias

import numpy as np
from jax import Array, lax

from fvjp._core import (
    MOST_STEPS,
    Shape,
    per_dim,
    require_at_most,
    require_size,
)

Sizes: TypeAlias = int | Sequence[int]
Table: TypeAlias = np.ndarray[Any, Any]


@dataclass(frozen=True)
class Slide:
    """`count` windows along one dim of length `size`.

    Tap `t` of window `i` reads entry `i·stride + t·dilation − before`, or padding.
    """

    size: int
    count: int
    kernel: int
    stride: int = 1
    dilation: int = 1
    before: int = 0

    @property
    def span(self) -> int:
        return self.dilation * (self.kernel - 1) + 1

    @property
    def after(self) -> int:
        """The padding that the last window reads. Negative where entries are left over."""
        return (self.count - 1) * self.stride + self.span - self.before - self.size

    def entries(self) -> Table:
        """What each tap reads, as `[window, tap]`. Padding lies outside `[0, size)`."""
        require_at_most(MOST_STEPS, "the number of taps along a dim", self.count * self.kernel)
        starts = np.arange(self.count) * self.stride - self.before
        return starts[:, None] + np.arange(self.kernel) * self.dilation

    def read(self, x: Array, tap: int, dim: int) -> Array:
        """What one tap reads in every window, along the dim `dim` of `x`, counted from the end."""
        shift, reach = tap * self.dilation - self.before, (self.count - 1) * self.stride + 1
        x = pad_spatial(x, [(-shift, reach + shift - self.size)] + [(0, 0)] * (-1 - dim))
        return lax.slice_in_dim(x, 0, reach, self.stride, x.ndim + dim)

    def readers(self, phase: int) -> list[tuple[int, int]]:
        """Each `(tap, shift)` by which window `i + shift` reads entry `i·stride + phase`."""
        offsets = [phase + self.before - tap * self.dilation for tap in range(self.kernel)]
        return [(tap, d // self.stride) for tap, d in enumerate(offsets) if d % self.stride == 0]


Window: TypeAlias = tuple[Slide, ...]


def sizes(window: Window) -> Shape:
    return tuple(slide.size for slide in window)


def counts(window: Window) -> Shape:
    return tuple(slide.count for slide in window)


def kernels(window: Window) -> Shape:
    return tuple(slide.kernel for slide in window)


def at_least(least: int, value: Sizes, rank: int, name: str) -> Shape:
    """An option for each of `rank` dims."""
    values = per_dim(value, rank, name)
    if min(values) < least:
        raise ValueError(f"{name} must be {'positive' if least else 'zero or more'}, not {value}")
    require_at_most(MOST_STEPS, name, *values)
    return values


def as_batch(x: Array, rank: int, name: str = "input") -> Array:
    """`x` as `[batch, channels, *sizes]`, where the batch may have been left out."""
    if x.ndim not in (rank + 1, rank + 2):
        raise ValueError(
            f"{name} must have {rank + 2} dims, or {rank + 1} without a batch, "
            f"but has shape {x.shape}"
        )
    return x if x.ndim == rank + 2 else x[None]


def batched_like(y: Array, x: Array, rank: int) -> Array:
    """Undo `as_batch(x, rank)` on a result."""
    return y if x.ndim == rank + 2 else y[0]


def fit_window(
    sizes: Shape,
    kernel_size: Sizes,
    stride: Sizes,
    padding: Sizes,
    dilation: Sizes,
    ceil_mode: bool = False,
) -> Window:
    """As many windows as fit. With `ceil_mode`, also a partial one that starts in the input."""
    rank = len(sizes)
    kernels = at_least(1, kernel_size, rank, "kernel_size")
    strides = at_least(1, stride, rank, "stride")
    paddings = at_least(0, padding, rank, "padding")
    dilations = at_least(1, dilation, rank, "dilation")
    window = []
    for size, kernel, step, pad, gap in zip(sizes, kernels, strides, paddings, dilations):
        room = size + 2 * pad - gap * (kernel - 1) - 1
        count = (room + (step - 1 if ceil_mode else 0)) // step + 1
        if ceil_mode and (count - 1) * step >= size + pad:
            count -= 1
        if count < 1:
            raise ValueError(
                f"a kernel of size {kernels} with dilation {dilations} does not fit in an input "
                f"of size {sizes} with padding {paddings}"
            )
        window.append(Slide(size, count, kernel, step, gap, pad))
    return tuple(window)


def pool_window(
    x: Array, kernel_size: Sizes, stride: Sizes | None, padding: Sizes, dilation: Sizes, ceil: bool
) -> Window:
    """The window of a pool over the batch `x`."""
    require_entries(x.shape[1:])
    stride = kernel_size if stride is None or stride == () else stride
    window = fit_window(x.shape[2:], kernel_size, stride, padding, dilation, ceil)
    if any(slide.before > slide.kernel // 2 for slide in window):
        raise ValueError(f"padding {padding} must be at most half of kernel_size {kernel_size}")
    return window


def require_entries(sizes: Shape) -> None:
    if 0 in sizes:
        raise ValueError(f"only the batch may be empty, but input ends in the sizes {sizes}")


def adaptive_bounds(size: int, count: int) -> tuple[Table, Table]:
    """Where the windows of an adaptive pool start (at a floor) and end (at a ceiling)."""
    places = np.arange(count)
    return places * size // max(count, 1), -(-(places + 1) * size // max(count, 1))


def adaptive_counts(x: Array, output_size: int | Sequence[int | None]) -> Shape:
    """The output size of an adaptive pool over the batch `x`. `None` keeps the input's."""
    sizes = x.shape[2:]
    require_entries(sizes)
    given = (output_size,) * len(sizes) if isinstance(output_size, int) else output_size
    if len(given) != len(sizes):
        raise ValueError(f"output_size must be one int or {len(sizes)} of them, not {given}")
    counts = [size if count is None else count for size, count in zip(sizes, given)]
    require_size([*x.shape[:2], *counts])
    return at_least(0, counts, len(sizes), "output_size")


def taps(window: Window) -> Iterator[Shape]:
    """The places in a window, in row-major order."""
    return itertools.product(*(range(slide.kernel) for slide in window))


def pad_spatial(x: Array, widths: Sequence[tuple[int, int]], fill: Any = 0) -> Array:
    """Pad the last dims of `x`. A negative width crops."""
    config = [(0, 0, 0)] * (x.ndim - len(widths)) + [(low, high, 0) for low, high in widths]
    return lax.pad(x, np.array(fill, x.dtype), config) if any(map(any, widths)) else x


def padded(x: Array, window: Window, fill: Any = 0) -> tuple[Array, Window]:
    """`x` with its padding written out once for all the taps, and the window over that."""
    x = pad_spatial(x, [(slide.before, slide.after) for slide in window], fill)
    return x, tuple(replace(s, size=s.before + s.size + s.after, before=0) for s in window)


def read_taps(x: Array, window: Window, fill: Any = 0) -> Iterator[Array]:
    """For each tap, what it reads from the last dims of `x` in every window."""
    x, window = padded(x, window, fill)
    for tap in taps(window):
        read = x
        for dim, (slide, place) in enumerate(zip(window, tap), -len(window)):
            read = slide.read(read, place, dim)
        yield read
