"""Padded copies of images that lie channels last. XLA's own `pad` is not vectorized."""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from jax import Array

from fvjp._backends.native.functions import fill
from fvjp._backends.native.images.windows import Triple, in_three_dims
from fvjp._backends.native.multiplying import ceiling
from fvjp._backends.native.runtime import (
    LANES,
    Buffer,
    Result,
    Task,
    compiled,
    load_words,
    native,
    share,
    store,
    tasks_for,
    viewed,
)
from fvjp._core import DType
from fvjp._ops.spatial.windows import Window, sizes


@compiled
def _copy_words(upper: Buffer, lower: Buffer, start: int, target: Buffer) -> None:
    for i in range(0, len(target), LANES):
        store(target, i, load_words(target, upper, lower, start + i))


@native(x="batch a b c channels", y="blocks images d e f pixel")
def _pad(task: Task, x: Buffer, y: Buffer, before: Triple) -> None:
    (batch, depth, height, width, channels), pixel = x.shape, y.shape[5]
    for line in range(*share(task, y.shape[1] * y.shape[2] * y.shape[3])):
        rest, row = divmod(line, y.shape[3])
        image, plane = divmod(rest, y.shape[2])
        a, b, other = plane - before[0], row - before[1], image + y.shape[1]
        for block in range(len(y)):
            target = y[block, image, plane, row]
            if not (0 <= a < depth and 0 <= b < height):
                fill(viewed(target), 0)
                continue
            fill(viewed(target[: before[2]]), 0)
            fill(viewed(target[before[2] + width :]), 0)
            inside, upper = target[before[2] : before[2] + width], x[image, a, b]
            lower, kept = x[min(other, batch - 1), a, b], channels * (other < batch)
            if pixel == channels:
                _copy_words(viewed(upper), viewed(lower)[: kept * width], 0, viewed(inside))
            else:
                for i in range(width):
                    _copy_words(upper[i], lower[i][:kept], block * pixel, inside[i])


def padded(
    x: Array, window: Window, pixel: int, dtype: DType, after: Sequence[Array] = ()
) -> tuple[Array, Window]:
    """`[blocks, images, *sizes, pixel]`, and the window on that, which needs no more padding.

    A block has `pixel` of the channels, with zeros past the last. In `uint32`, each word pairs an
    image from the batch's first half with one from its second.
    """
    inner = tuple(replace(s, size=s.before + s.size + max(s.after, 0), before=0) for s in window)
    lead = ceiling(x.shape[-1], pixel), ceiling(len(x), 2) if dtype == np.uint32 else len(x)
    y = Result((*lead, *sizes(in_three_dims(inner)), pixel), dtype)
    found = _pad(
        x.reshape(len(x), *sizes(in_three_dims(window)), -1),
        y,
        tuple(s.before for s in in_three_dims(window)),
        tasks=tasks_for(math.prod(y.shape), math.prod(y.shape[1:4])),
        after=after,
    )
    return found.reshape(*lead, *sizes(inner), pixel), inner
