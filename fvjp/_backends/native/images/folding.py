"""Adds up the overlapping windows of each line of an image that lies channels last."""

from jax import Array

from fvjp._backends.native.functions import copy, fill
from fvjp._backends.native.runtime import (
    LANES,
    Buffer,
    Result,
    Scratch,
    Task,
    load,
    native,
    share,
    store,
    tasks_for,
)
from fvjp._core import DType
from fvjp._ops.spatial.windows import Slide


@native(windows="lines count entries", y="lines n")
def _fold(task: Task, windows: Buffer, y: Buffer, sums: Buffer, step: int, before: int) -> None:
    for line in range(*share(task, len(y))):
        fill(sums, 0.0)
        for i in range(windows.shape[1]):
            for j in range(0, windows.shape[2], LANES):
                store(sums, i * step + j, load(sums, i * step + j) + load(windows[line, i], j))
        copy(sums[before:], y[line])


def folded(windows: Array, slide: Slide, dtype: DType) -> Array:
    """From `[lines·count, kernel·channels]` to `[lines, size·channels]`, without dilation."""
    channels = windows.shape[1] // slide.kernel
    windows = windows.reshape(-1, slide.count, windows.shape[1])
    return _fold(
        windows,
        Result((len(windows), slide.size * channels), dtype),
        Scratch(((slide.before + slide.size + max(slide.after, 0)) * channels,)),
        slide.stride * channels,
        slide.before * channels,
        tasks=tasks_for(windows.size, len(windows)),
    )
