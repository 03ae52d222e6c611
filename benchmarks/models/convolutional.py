"""ResNet-18, MobileNetV2 and the demo's network for digits."""

from collections.abc import Iterator
from functools import partial
from typing import Any

from benchmarks import steps
from benchmarks.models.parts import (
    Mode,
    Model,
    Ops,
    Params,
    X,
    affine,
    norm,
    small,
    weight,
)
from benchmarks.workload import Random, Shape, label, normal


def _tolerance(images: X) -> float:
    """Among many inputs to ReLU, rounding moves a few across 0, which changes the gradient."""
    return 0.05 if images.size > 2000 else Model.tolerance


def _conv_norm(ops: Ops, params: Params, mode: Mode, x: X, name: str, **options: int) -> X:
    x = ops.conv2d(x, params[f"{name}.conv"]["weight"], **options)
    running, affine = mode.statistics[name], params[f"{name}.norm"]
    y = ops.batch_norm(x, running["mean"], running["var"], **affine, training=mode.training)
    if not mode.training:
        return y
    mode.statistics[name] = {"mean": y[1], "var": y[2]}
    return y[0]


def _classifier(
    rng: Random, body: Any, kernels: dict[str, Shape], images: Shape, classes: int
) -> Model:
    """`kernels` has the shape of each convolution before a norm. The last gives the features."""
    params, statistics = {}, {}
    for name, shape in kernels.items():
        width = shape[0]
        params[f"{name}.conv"] = {"weight": weight(rng, *shape)}
        params[f"{name}.norm"] = norm(rng, width)
        statistics[name] = {"mean": small(rng, width), "var": 1 + small(rng, width)}
    params["head"] = affine(rng, classes, width)
    inputs, targets = (normal(rng, *images),), rng.integers(classes, size=images[0])
    tolerance = _tolerance(*inputs)
    return Model(label(images), body, params, inputs, targets, statistics, tolerance=tolerance)


def _resnet(ops: Ops, params: Params, mode: Mode, x: X, *, blocks: list[Any]) -> X:
    conv_norm = partial(_conv_norm, ops, params, mode)
    x = ops.max_pool2d(ops.relu(conv_norm(x, "stem", stride=2, padding=3)), 3, 2, 1)
    for name, stride in blocks:
        y = ops.relu(conv_norm(x, f"{name}.1", stride=stride, padding=1))
        y = conv_norm(y, f"{name}.2", padding=1)
        x = ops.relu(y + (x if stride == 1 else conv_norm(x, f"{name}.shortcut", stride=stride)))
    return ops.flatten(ops.adaptive_avg_pool2d(x, 1), 1)


def resnet(
    rng: Random,
    batch: int,
    side: int,
    widths: Shape = (64, 64, 128, 128, 256, 256, 512, 512),
    classes: int = 1000,
) -> Model:
    kernels: dict[str, Shape] = {"stem": (widths[0], 3, 7, 7)}
    blocks = []
    for place, (before, after) in enumerate(zip((widths[0], *widths), widths)):
        name = f"block{place}"
        kernels |= {f"{name}.1": (after, before, 3, 3), f"{name}.2": (after, after, 3, 3)}
        if before != after:
            kernels[f"{name}.shortcut"] = (after, before, 1, 1)
        blocks.append((name, 1 if before == after else 2))
    body = partial(_resnet, blocks=blocks)
    return _classifier(rng, body, kernels, (batch, 3, side, side), classes)


_MOBILENET_STAGES = (
    (1, 16, 1, 1),
    (6, 24, 2, 2),
    (6, 32, 3, 2),
    (6, 64, 4, 2),
    (6, 96, 3, 1),
    (6, 160, 3, 2),
    (6, 320, 1, 1),
)
"""The expansion, width, blocks and stride of each, from the paper."""


def _inverted_residuals(stages: tuple[Shape, ...], before: int) -> Iterator[Any]:
    for stage, (expansion, after, count, stride) in enumerate(stages):
        for place in range(count):
            yield f"block{stage}.{place}", before, before * expansion, after, 1 if place else stride
            before = after


def _mobilenet(ops: Ops, params: Params, mode: Mode, x: X, *, blocks: list[Any]) -> X:
    conv_norm = partial(_conv_norm, ops, params, mode)
    x = ops.relu6(conv_norm(x, "stem", stride=2, padding=1))
    for name, before, inner, after, stride in blocks:
        y = x if inner == before else ops.relu6(conv_norm(x, f"{name}.expand"))
        y = ops.relu6(conv_norm(y, f"{name}.depthwise", stride=stride, padding=1, groups=inner))
        y = conv_norm(y, f"{name}.project")
        x = x + y if stride == 1 and before == after else y
    return ops.flatten(ops.adaptive_avg_pool2d(ops.relu6(conv_norm(x, "last")), 1), 1)


def mobilenet(
    rng: Random,
    batch: int,
    side: int,
    stages: tuple[Shape, ...] = _MOBILENET_STAGES,
    stem: int = 32,
    classes: int = 1000,
) -> Model:
    kernels: dict[str, Shape] = {"stem": (stem, 3, 3, 3)}
    blocks = list(_inverted_residuals(stages, stem))
    for name, before, inner, after, _ in blocks:
        if inner != before:
            kernels[f"{name}.expand"] = (inner, before, 1, 1)
        kernels[f"{name}.depthwise"] = (inner, 1, 3, 3)
        kernels[f"{name}.project"] = (after, inner, 1, 1)
    kernels["last"] = (4 * after, after, 1, 1)
    body = partial(_mobilenet, blocks=blocks)
    return _classifier(rng, body, kernels, (batch, 3, side, side), classes)


def _digits(ops: Ops, params: Params, mode: Mode, x: X) -> X:
    x = ops.relu(ops.conv2d(x, **params["conv1"], padding=1))
    x = ops.relu(ops.conv2d(x, **params["conv2"], padding=1))
    return ops.flatten(ops.max_pool2d(x, 2, 2), 1)


def digits(rng: Random, batch: int) -> Model:
    shapes = {"conv1": (16, 1, 3, 3), "conv2": (32, 16, 3, 3), "head": (10, 512)}
    params = {name: affine(rng, *shape) for name, shape in shapes.items()}
    images, targets = normal(rng, batch, 1, 8, 8), rng.integers(10, size=batch)
    tolerance = _tolerance(images)
    return Model(label(images.shape), _digits, params, (images,), targets, tolerance=tolerance)


CASES = {
    **steps.cases(
        "resnet18",
        resnet,
        large=(16, 224),
        small=(8, 64),
        single=(1, 224),
        gpu=(128, 224),
        tiny=(2, 16, (4, 8), 5),
    ),
    **steps.cases(
        "mobilenet_v2",
        mobilenet,
        large=(16, 224),
        small=(8, 64),
        single=(1, 224),
        gpu=(128, 224),
        tiny=(2, 8, ((2, 4, 1, 1),), 4, 5),
    ),
    **steps.cases(
        "digits", digits, large=(16384,), small=(64,), single=(1,), gpu=(16384,), tiny=(2,)
    ),
}
