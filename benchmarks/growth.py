"""How time and memory grow with the batch, the sequence and the vocabulary, and under `vmap`."""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, ShapeDtypeStruct

import fvjp
from benchmarks import steps
from benchmarks.jax_runs import forward_and_backward, to_jax
from benchmarks.libraries import in_fvjp, in_jax
from benchmarks.models.convolutional import digits, resnet
from benchmarks.models.parts import Mode, Model
from benchmarks.models.transformers import DISTILGPT2, TINY, gpt2
from benchmarks.workload import Case, Program, Random, Workload, label

_FLOAT32 = ("float32",)


def tenfold_batch(rng: Random, build: Callable[..., Model], batch: int, *size: Any) -> Workload:
    small, large = (steps.training(build(rng, n, *size)) for n in (batch, 10 * batch))
    contestants = {"before": small.contestants["fvjp"], "after": large.contestants["fvjp"]}
    return Workload(f"{build.__name__}, from {small.size}", contestants, oracle=None)


def grad_of_vmap(rng: Random, build: Callable[..., Model], *size: Any) -> Workload:
    model = build(rng, *size)

    def batched(params: Any, *batch: Array) -> Array:
        params, x, targets = jax.tree.map(fvjp.Tensor, (params, *batch))
        return model.loss(in_fvjp, params, Mode(True, {}), (x,), targets).data

    def mapped(params: Any, *batch: Array) -> Array:
        return jax.vmap(lambda *example: batched(params, *(x[None] for x in example)))(
            *batch
        ).mean()

    def program(loss: Callable[..., Array], dtype: str) -> Program:
        arrays = (model.params,), (*model.inputs, model.targets)
        return forward_and_backward(loss, *to_jax(arrays, dtype))

    contestants = {"before": partial(program, batched), "after": partial(program, mapped)}
    return Workload(f"{build.__name__}, {model.size}", contestants, "before", model.tolerance, 0.01)


def _only_compiled(size: str, functions: dict[str, Any], shapes: Any, fixed: Any = ()) -> Workload:
    """Never run, so that sizes beyond the machine's memory can be shown."""

    def program(function: Callable[..., Array], dtype: str) -> Program:
        return forward_and_backward(function, [ShapeDtypeStruct(s, dtype) for s in shapes], fixed)

    contestants = {name: partial(program, function) for name, function in functions.items()}
    return Workload(size, contestants, oracle=None)


def attention_memory(rng: Random, length: int) -> Workload:
    functions = {
        name: partial(ops.scaled_dot_product_attention, is_causal=True)
        for name, ops in {"fvjp": fvjp, "jax": in_jax}.items()
    }
    return _only_compiled(f"1×12×{length}×64, causal", functions, [(1, 12, length, 64)] * 3)


def linear_cross_entropy_memory(rng: Random, tokens: int, words: int) -> Workload:
    functions = {"fvjp": fvjp.linear_cross_entropy, "jax": in_jax.linear_cross_entropy}
    labels = ShapeDtypeStruct((tokens,), jnp.int32)
    size = f"{label((tokens, 768))} to {words} words"
    return _only_compiled(size, functions, [(tokens, 768), (words, 768)], (labels,))


CASES = {
    "tenfold_batch": Case(
        "growth",
        tenfold_batch,
        {"1": (resnet, 2, 224), "2": (gpt2, 1, 64, DISTILGPT2), "3": (digits, 64)},
        (digits, 1),
        _FLOAT32,
    ),
    # ResNet is missing because its batch norm ties the examples together.
    "grad_of_vmap": Case(
        "growth",
        grad_of_vmap,
        {"1": (digits, 64), "2": (gpt2, 4, 64, DISTILGPT2)},
        (gpt2, 2, 7, TINY),
        _FLOAT32,
    ),
    "attention_memory": Case(
        "memory", attention_memory, {str(n + 1): (1024 << 2 * n,) for n in range(3)}, (8,), _FLOAT32
    ),
    "linear_cross_entropy_memory": Case(
        "memory",
        linear_cross_entropy_memory,
        {str(n + 1): (2048 << n, 25000 << n) for n in range(4)},
        (4, 16),
        _FLOAT32,
    ),
}
