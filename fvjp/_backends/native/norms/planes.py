"""Norms of images in PyTorch's layout, where each plane has one weight."""

import numpy as np
from jax import Array

from fvjp._backends.native.functions import RUN, fetch_next
from fvjp._backends.native.norms.channels import Channels
from fvjp._backends.native.norms.moments import add_moments, normalized, record, statistics_for
from fvjp._backends.native.runtime import (
    LANES,
    Buffer,
    Result,
    Task,
    doubles,
    floats,
    like,
    load,
    native,
    prefetch,
    share,
    store,
    tasks_for,
    total,
    viewed,
)
from fvjp._backends.native.sums import added_up
from fvjp._ops.layers.standardize import Statistics


@native(
    x="outer groups inner n",
    weight="kinds inner",
    bias="kinds inner",
    y="outer groups inner n",
    found="groups",
)
def _planes(
    task: Task, x: Buffer, weight: Buffer, bias: Buffer, y: Buffer, found: Statistics, eps: float
) -> None:
    outer, groups, inner, n = x.shape
    for group in range(*share(task, groups)):
        origin, sums, squares = x[0, group, 0, 0], doubles(0), doubles(0)
        for a in range(outer):
            sums, squares = add_moments(viewed(x[a, group]), origin, sums, squares)
        count, kind = outer * inner * n, group % len(weight)
        record(found, group, origin, total(sums) / count, total(squares) / count, eps)
        pivot, rest, scale = found.pivot[group], found.rest[group], found.scale[group]
        for a in range(outer):
            for b in range(inner):
                plane, target, gain, shift = (
                    viewed(x[a, group, b], n),
                    viewed(y[a, group, b], n),
                    weight[kind, b],
                    bias[kind, b],
                )
                for i in range(0, n, LANES):
                    if outer > 1:  # A processor foresees only a group that lies in one piece.
                        prefetch(plane, inner * n + i, 1)
                        fetch_next(target, i)
                    store(target, i, normalized(plane, i, pivot, rest, scale) * gain + shift)


@native(
    g="outer groups inner n",
    x="outer groups inner n",
    found="groups",
    weight="kinds inner",
    dx="outer groups inner n",
    sums="examples two kinds inner",
)
def _planes_backward(
    task: Task, g: Buffer, x: Buffer, found: Statistics, weight: Buffer, dx: Buffer, sums: Buffer
) -> None:
    outer, groups, inner, n = x.shape
    for group in range(*share(task, groups)):
        pivot, rest, scale = found.pivot[group], found.rest[group], found.scale[group]
        example, kind = divmod(group, len(weight))
        gains, mean, along, count = weight[kind], 0.0, 0.0, outer * inner * n
        for b in range(inner):
            dweight, dbias = 0.0, 0.0
            for a in range(outer):
                plane, cotangent = viewed(x[a, group, b], n), viewed(g[a, group, b], n)
                for start in range(0, n, RUN):
                    plain = products = floats(0)
                    for i in range(start, min(start + RUN, n), LANES):
                        plain += load(cotangent, i)
                        products += load(cotangent, i) * normalized(plane, i, pivot, rest, scale)
                    dweight, dbias = dweight + total(products), dbias + total(plain)
            sums[example, 0, kind, b], sums[example, 1, kind, b] = dweight, dbias
            mean, along = mean + gains[b] * dbias, along + gains[b] * dweight
        mean, along = mean / count, along / count
        for a in range(outer):
            for b in range(inner):
                plane, cotangent, target, gain = (
                    viewed(x[a, group, b], n),
                    viewed(g[a, group, b], n),
                    viewed(dx[a, group, b], n),
                    gains[b],
                )
                for i in range(0, n, LANES):
                    if outer > 1:
                        prefetch(plane, inner * n + i, 1)
                        prefetch(cotangent, inner * n + i, 1)
                        fetch_next(target, i)
                    centred = load(cotangent, i) * gain - mean
                    store(
                        target,
                        i,
                        (centred - normalized(plane, i, pivot, rest, scale) * along) * scale,
                    )


def forward(
    x: Array, gain: Array, shift: Array, eps: float, channels: Channels
) -> tuple[Array, list[Array]]:
    planes = channels.as_planes(x)
    statistics, tasks = statistics_for(planes.shape[1]), tasks_for(x.size, planes.shape[1])
    y, *found = _planes(planes, gain, shift, like(planes), statistics, eps, tasks=tasks)
    return y, found


def backward(
    g: Array, x: Array, found: Statistics, gain: Array, channels: Channels
) -> tuple[Array, Array]:
    g, x = channels.as_planes(g), channels.as_planes(x)
    sums, tasks = Result((x.shape[1] // len(gain), 2, *gain.shape)), tasks_for(x.size, x.shape[1])
    dx, sums = _planes_backward(g, x, found, gain, like(x), sums, tasks=tasks)
    return dx, added_up(sums, np.float32)
