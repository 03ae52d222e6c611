"""Activations, the softmaxes among them."""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax

from benchmarks.ops.calls import LOGITS, ROWS, case, shapes, with_options, workload
from benchmarks.workload import Random, Shape, Workload, label, normal


def activation(name: str, plain: Callable[..., Any], **options: Any) -> Callable[..., Workload]:
    def build(rng: Random, shape: Shape) -> Workload:
        return workload(label(shape), name, with_options(**options), plain, (normal(rng, *shape),))

    return build


_HIDDEN = shapes((2, 512, 3072), (8, 96, 56, 56), (3, 197, 1531))

CASES = {
    "softmax": case(
        "layers",
        activation("softmax", jax.nn.softmax, dim=-1),
        shapes((4, 12, 256, 256), (128, 32000), (3, 12, 197, 197)),
        tiny=(ROWS,),
    ),
    "log_softmax": case(
        "layers", activation("log_softmax", jax.nn.log_softmax, dim=-1), LOGITS, tiny=(ROWS,)
    ),
    "gelu": case(
        "layers", activation("gelu", partial(jax.nn.gelu, approximate=False)), _HIDDEN, tiny=(ROWS,)
    ),
    "silu": case("layers", activation("silu", jax.nn.silu), _HIDDEN, tiny=(ROWS,)),
}
