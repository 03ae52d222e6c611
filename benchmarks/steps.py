"""Whole steps: the loss of each model in examples/, and every parameter's gradient."""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import numpy as np

from benchmarks import jax_models, torch_models
from benchmarks.workload import Case, Random, Version, Workload, label, normal
from examples import digits, gpt2, resnet
from fvjp import Tensor

RELU_TOLERANCE = 0.03
"""Rounding moves a few of the millions of inputs to ReLU across 0, which changes the gradient."""


def _shapes(make: Callable[[jax.Array], Any]) -> Any:
    tree = jax.eval_shape(make, jax.random.key(0))
    return jax.tree.map(lambda x: x.data, tree, is_leaf=lambda x: isinstance(x, Tensor))


def _draw(rng: Random, shapes: Any) -> Any:
    """Parameters at a trained model's scale. No bias is 0, so that the check would miss none."""

    def draw(path: Any, x: Any) -> Any:
        is_a_scale = x.ndim == 1 and path[-1].key.endswith(("weight", "running_var"))
        return 0.02 * normal(rng, *x.shape) + is_a_scale

    return jax.tree.map_with_path(draw, shapes)


def _on_tensors(loss: Callable[..., Tensor]) -> Callable[..., jax.Array]:
    return lambda *args: loss(*jax.tree.map(Tensor, args)).data


def _channels_last(
    loss: Callable[..., Any], params: Any, images: Any, labels: Any, pooled: tuple[int, int]
) -> Version:
    """The same model in JAX's layout. Its last linear layer reads a `pooled` image, flattened."""

    def to_jax(w: Any) -> Any:
        if w.ndim == 2:
            return w.reshape(len(w), -1, *pooled).transpose(2, 3, 1, 0).reshape(-1, len(w))
        return w.transpose(2, 3, 1, 0) if w.ndim == 4 else w

    def to_pytorch(w: Any) -> Any:
        if w.ndim == 2:
            return w.reshape(*pooled, -1, w.shape[1]).transpose(3, 2, 0, 1).reshape(w.shape[::-1])
        return w.transpose(3, 2, 0, 1) if w.ndim == 4 else w

    batch = images.transpose(0, 2, 3, 1), labels
    return Version(loss, (jax.tree.map(to_jax, params),), batch, partial(jax.tree.map, to_pytorch))


def resnet18(
    rng: Random, batch: int, side: int, config: resnet.Config = resnet.RESNET18
) -> Workload:
    params, stats = _draw(rng, _shapes(partial(resnet.random_params, config=config)))
    data = normal(rng, batch, 3, side, side), rng.integers(config.num_classes, size=batch)
    ours = _on_tensors(lambda p, x, labels, stats: resnet.loss(p, x, labels, stats, config)[0])
    return Workload(
        label(data[0].shape),
        Version(ours, (params,), (*data, stats)),
        _channels_last(partial(jax_models.resnet, layers=config.layers), params, *data, (1, 1)),
        Version(partial(torch_models.resnet, layers=config.layers), (params,), data),
        flops=batch * _resnet_flops(params, side),
        tolerance=RELU_TOLERANCE if config == resnet.RESNET18 else Workload.tolerance,
        has_relus=True,
    )


def _resnet_flops(params: Any, side: int) -> int:
    """For one image. The first convolution takes two products, as the image needs no gradient."""
    total = 4 * params["conv1.weight"].size * (side // 2) ** 2 + 6 * params["fc.weight"].size
    for name, w in params.items():
        if name.startswith("layer") and w.ndim == 4:
            stage = int(name.removeprefix("layer").partition(".")[0])
            total += 6 * w.size * (side // 2 ** (stage + 1)) ** 2
    return total


def distilgpt2(
    rng: Random, batch: int, length: int, config: gpt2.Config = gpt2.DISTILGPT2
) -> Workload:
    params = _draw(rng, _shapes(partial(gpt2.random_params, config=config)))
    arrays = (params,), (rng.integers(config.vocab_size, size=(batch, length)),)
    sizes: dict[str, Any] = {"layers": config.n_layer, "heads": config.n_head}
    # For each token: 12 square matrices a layer, the head, and half of the scores twice.
    products = config.n_embd * (config.n_layer * (12 * config.n_embd + length) + config.vocab_size)
    return Workload(
        f"{label((batch, length))} tokens",
        Version(_on_tensors(partial(gpt2.loss, config=config)), *arrays),
        Version(partial(jax_models.gpt2, **sizes), *arrays),
        Version(partial(torch_models.gpt2, **sizes), *arrays),
        flops=6 * batch * length * products,
    )


def digits_network(rng: Random, batch: int) -> Workload:
    params = _draw(rng, _shapes(digits.random_params))
    data = rng.random((batch, 1, 8, 8), np.float32), rng.integers(10, size=batch)
    conv1, conv2, fc = (params[name]["weight"].size for name in ("conv1", "conv2", "fc"))
    return Workload(
        label(data[0].shape),
        Version(_on_tensors(digits.loss), (params,), data),
        _channels_last(jax_models.digits, params, *data, (4, 4)),
        Version(torch_models.digits, (params,), data),
        flops=batch * (8 * 8 * (4 * conv1 + 6 * conv2) + 6 * fc),
        tolerance=RELU_TOLERANCE if batch >= digits.BATCH_SIZE else Workload.tolerance,
        has_relus=True,
    )


_TINY_RESNET = resnet.Config(layers=(1, 1), width=4, num_classes=5)
_TINY_GPT2 = gpt2.Config(vocab_size=23, n_positions=8, n_embd=12, n_layer=1, n_head=3)

STEPS = {
    "resnet18": Case(resnet18, [(8, 224)], tiny=(2, 16, _TINY_RESNET)),
    "distilgpt2": Case(distilgpt2, [(2, 1024)], tiny=(2, 7, _TINY_GPT2), turns=3),
    "digits": Case(digits_network, [(digits.BATCH_SIZE,)], tiny=(2,)),
}
